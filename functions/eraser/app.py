"""Removes erased and expired text, then passes each wake-up on to the compactor.

It calls no model and takes no lease, so an erase never waits for a model call. An error returns the
wake-up to the queue, which tries it again.
"""

import os
from typing import Any

from threadkeep import telemetry
from threadkeep.aws.observing import observed
from threadkeep.aws.wakes import WakeQueue
from threadkeep.core import names
from threadkeep.settings import Settings
from threadkeep.wiring import build_worker, open_service

queue = WakeQueue(os.environ["THREADKEEP_QUEUE_URL"])
compactor_queue = WakeQueue(os.environ["THREADKEEP_NEXT_QUEUE_URL"])
worker = build_worker(open_service(Settings.from_env()))


@observed
def handler(event: dict[str, Any], context: object) -> None:
    for wake in queue.receive(event["Records"]):
        subject = names.subject_of(wake.partition)
        with telemetry.step("erasure", subject=subject):
            worker.erase(subject)
            compactor_queue.send([wake])
