"""Runs one job at a time for each conversation or user.

A standard SQS queue delivers wake-ups in parallel, so two jobs could pay a model for the same work.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from threadkeep.core import names
from threadkeep.core.errors import Unavailable
from threadkeep.core.ports import Wake
from threadkeep.log import timers
from threadkeep.worker.lease import Lease
from threadkeep.worker.worker import Worker

_WAIT_SECONDS = 10
_TICK_SECONDS = 0.25


def run_alone(worker: Worker, wake: Wake, deadline: float) -> None:
    """Run the job under a lease, or postpone it if another job holds the lease."""
    if not worker.calls_a_model:
        worker.run(wake, deadline)
        return
    service, subject = worker.service, names.subject_of(wake.partition)
    lease = Lease(service, subject)
    if lease.take(lambda: worker.has_text_to_erase(subject)):
        with _renewing(lease):
            worker.run(wake, deadline)
    else:
        # The retry is a new timer in the table, not a message to the queue, because Lambda stops a
        # message that has been requeued 16 times.
        service.wake_worker(subject, delay=_WAIT_SECONDS)
        timers.done(service.store, wake)


@contextmanager
def _renewing(lease: Lease) -> Iterator[None]:
    """Keep renewing the lease while the block runs, then release it."""
    done = threading.Event()

    def renew() -> None:
        while not done.wait(_TICK_SECONDS):
            with suppress(Unavailable):
                lease.renew()

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        done.set()
        lease.release()
