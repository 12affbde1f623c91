"""Carries wake-ups from the table's stream, through an SQS queue, to the worker.

A message names a row and a time, and holds no text. A wake-up may come late or twice, but never
early.
"""

import json
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from threadkeep.core.errors import Unavailable
from threadkeep.core.ports import Wake
from threadkeep.stores.aws_clients import connect

if TYPE_CHECKING:
    from mypy_boto3_sqs import SQSClient

_LONGEST_DELAY = 900
_SENDS_PER_CALL = 10
# DynamoDB's TTL can fire days late, so a timer within this many seconds is requeued until it is
# due. That takes at most 8 rounds. At about 16, Lambda assumes a runaway loop and stops it.
_HORIZON = 2 * 3600


def from_stream(records: Iterable[dict[str, Any]]) -> Iterator[Wake]:
    """Yield the wake-ups to queue, from writes that ask for one and timers that TTL deleted."""
    now = time.time()
    for record in records:
        change = record["dynamodb"]
        partition, key = change["Keys"]["p"]["S"], change["Keys"]["k"]["S"]
        if "#" in partition:
            continue  # A store with a prefix shares the table, and has its own worker.
        # A row's "w" is its wake-up time and "t" its TTL. No new image means that TTL deleted it.
        row = change.get("NewImage")
        if row is None:
            yield Wake(partition, key, now)
        elif (at := float(row["w"]["N"])) <= now + _HORIZON or "t" not in row:
            yield Wake(partition, key, at)


class WakeQueue:
    def __init__(self, url: str) -> None:
        self._url = url
        self._client: SQSClient = connect("sqs")

    def send(self, wakes: Sequence[Wake]) -> None:
        for first in range(0, len(wakes), _SENDS_PER_CALL):
            reply = self._client.send_message_batch(
                QueueUrl=self._url,
                Entries=[
                    {"Id": str(n), "MessageBody": _body(wake), "DelaySeconds": _delay(wake)}
                    for n, wake in enumerate(wakes[first : first + _SENDS_PER_CALL])
                ],
            )
            if failed := reply.get("Failed"):
                raise Unavailable(f"The queue refused a wake-up ({failed[0]['Code']}).")

    def receive(self, records: Iterable[dict[str, Any]]) -> Iterator[Wake]:
        """Yield the wake-ups in these messages that are due, and requeue the rest."""
        for record in records:
            body = json.loads(record["body"])
            wake = Wake(body["partition"], body["key"], body["at"])
            if wake.at <= time.time():
                yield wake
            else:
                self.send([wake])


def _body(wake: Wake) -> str:
    return json.dumps(wake._asdict())


def _delay(wake: Wake) -> int:
    return min(max(math.ceil(wake.at - time.time()), 0), _LONGEST_DELAY)
