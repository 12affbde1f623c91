"""Publishes evictions to EventBridge. An event says where the segment is, and holds no text."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING

from threadkeep.core.errors import Unavailable
from threadkeep.log.eviction import Eviction
from threadkeep.stores.aws_clients import connect, translated

if TYPE_CHECKING:
    from mypy_boto3_events import EventBridgeClient

_FIELDS = ("tenant", "conversation_id", "user_id", "first_seq", "last_seq", "location")


def publish_to(bus: str) -> Callable[[Eviction], None]:
    """Return an eviction hook that publishes to this event bus."""
    client: EventBridgeClient = connect("events")

    def publish(eviction: Eviction) -> None:
        detail = {name: getattr(eviction, name) for name in _FIELDS}
        with translated(f"EventBridge bus {bus}"):
            reply = client.put_events(
                Entries=[
                    {
                        "EventBusName": bus,
                        "Source": "threadkeep",
                        "DetailType": "Segment Archived",
                        "Detail": json.dumps(detail),
                    }
                ]
            )
        # `put_events` reports a refused event in its reply, and does not raise.
        if reply["FailedEntryCount"]:
            raise Unavailable(f"EventBridge refused an event ({reply['Entries'][0]['ErrorCode']}).")

    return publish
