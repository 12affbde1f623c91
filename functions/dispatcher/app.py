"""Moves wake-ups from the table's stream to a queue, so that no shard waits for a model."""

import os
from typing import Any

from threadkeep import telemetry
from threadkeep.aws.observing import observed
from threadkeep.aws.wakes import WakeQueue, from_stream

queue = WakeQueue(os.environ["THREADKEEP_QUEUE_URL"])


@observed
def handler(event: dict[str, Any], context: object) -> None:
    wakes = [*from_stream(event["Records"])]
    with telemetry.step("dispatch", items=len(wakes)):
        queue.send(wakes)
