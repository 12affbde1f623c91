"""One job at a time for each subject, since a standard queue hands out its wake-ups in parallel."""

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
    """Run the job, or put it off if another is paying a model for the same work."""
    if not worker.calls_a_model:
        worker.run(wake, deadline)
        return
    service, subject = worker.service, names.subject_of(wake.partition)
    lease = Lease(service, subject)
    if lease.take(lambda: worker.has_text_to_erase(subject)):
        with _held(lease):
            worker.run(wake, deadline)
    else:
        # Through the table: Lambda stops a message that has gone round the queue 16 times.
        service.wake_worker(subject, delay=_WAIT_SECONDS)
        timers.done(service.store, wake)


@contextmanager
def _held(lease: Lease) -> Iterator[None]:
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
