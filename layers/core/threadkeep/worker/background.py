"""The embedded worker: threads that take the place of the stream and the queue.

The marks are in the store, so nothing is lost when a process exits with work pending. Any two
jobs may safely overlap: the queues and leases here only share out time and save model calls.
"""

import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from weakref import WeakSet

from threadkeep.core import names
from threadkeep.core.errors import describe
from threadkeep.core.ports import Wake
from threadkeep.log import timers
from threadkeep.telemetry import logger
from threadkeep.worker.lease import Lease
from threadkeep.worker.worker import Worker

_JOBS, _MOST_JOBS = 4, 128
_STUCK_SECONDS = 5.0
_POLL_SECONDS, _TICK_SECONDS = 2.0, 0.25
# A mark is left this long to the process that made it, which has the model and hook meant for it.
_COURTESY_SECONDS = 5.0
_LONGEST_PAUSE_SECONDS = 30.0
_BATCH = 500

Wakes = dict[Wake, bool]
"""One subject's wake-ups, and whether each should retry a failing model now."""


@dataclass(eq=False)
class _Job:
    subject: str
    wakes: Wakes
    lease: Lease
    began: float = field(default_factory=time.monotonic)
    is_stuck: bool = False


@dataclass
class _Lane:
    """Runs a few jobs at a time. Whenever all of them hang, it makes room for as many again."""

    most: float
    queued: dict[str, Wakes] = field(default_factory=dict)
    jobs: set[_Job] = field(default_factory=set)
    moved_at: float = 0.0

    def room(self) -> float:
        if time.monotonic() - self.moved_at > _STUCK_SECONDS:
            for job in self.jobs:
                job.is_stuck = True
        stuck = sum(job.is_stuck for job in self.jobs)
        return min(stuck + max(stuck, _JOBS), self.most) - len(self.jobs)


class _Failure(NamedTuple):
    error: BaseException
    wakes: Wakes
    at: float
    pause: float


class Background:
    """Threads start with `start` or the first wake-up, and never keep the process alive."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._service = worker, worker.service
        self._service.journal.on_wake = self._on_wake
        self._stopped = False
        self._reset()
        _instances.add(self)

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._dispatcher: threading.Thread | None = None
        # Erasure and expiry have their own lane, so that they never queue behind a model.
        self._ordinary, self._erasing = _Lane(_MOST_JOBS), _Lane(math.inf)
        self._unsorted: dict[str, None] = {}
        """The subjects in the ordinary queue that may belong in the other."""
        self._failing: set[str] = set()
        self._failures: dict[str, _Failure] = {}

    def start(self) -> None:
        with self._changed:
            if not self._dispatcher and not self._stopped:
                self._dispatcher = threading.Thread(None, self._dispatch, "threadkeep", daemon=True)
                self._dispatcher.start()

    def drain(self) -> None:
        """Return once all work that is due has been done. Then raises what made a job fail.

        A failing model is no such error: it is asked once more, and shown in the status.
        """
        self.start()
        with self._changed:
            troubled = self._failing | self._failures.keys()
        retries = {Wake(timers.partition(subject), timers.KEY, 0.0) for subject in troubled}
        seen = fresh = retries | self._due(_BATCH)
        while True:
            with self._changed:
                for wake in fresh:
                    self._submit(wake, retry_now=wake in retries)
                self._changed.wait_for(self._is_idle)
                errors = [failure.error for failure in self._failures.values()]
            # A store's list of what is due may lag behind what has been settled.
            if self._stopped or not (fresh := self._due(_BATCH + len(seen)) - seen):
                break
            seen = seen | fresh
        if errors:
            raise errors[0]

    def stop(self, wait: float = 2.0) -> None:
        """Start no more jobs, give those running `wait` seconds, and leave the rest to others."""
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._jobs(), wait)
            jobs = self._jobs()
        with suppress(Exception):  # a lease also runs out by itself
            for job in jobs:
                job.lease.release()
        if self._dispatcher:
            self._dispatcher.join(wait)

    def _jobs(self) -> set[_Job]:
        return self._ordinary.jobs | self._erasing.jobs

    def _is_idle(self) -> bool:
        return self._stopped or not (self._ordinary.queued or self._erasing.queued or self._jobs())

    def _due(self, limit: int) -> set[Wake]:
        return set(self._service.store.due(self._service.clock(), limit))

    def _on_wake(self, wake: Wake) -> None:
        self.start()
        self._submit(wake)

    def _submit(self, wake: Wake, *, retry_now: bool = False) -> None:
        subject = names.subject_of(wake.partition)
        with self._changed:
            if not retry_now and any(wake in job.wakes for job in self._jobs()):
                return
            if (wakes := self._erasing.queued.get(subject)) is None:
                wakes = self._ordinary.queued.setdefault(subject, {})
                self._unsorted[subject] = None
            wakes[wake] = retry_now
            self._changed.notify_all()

    def _dispatch(self) -> None:
        started, poll_at = self._service.clock(), 0.0
        while not self._stopped:
            if poll_at <= (began := time.monotonic()):
                with self._reporting("could not look for due work"):
                    self._poll(started)
                # A store that is slow to answer is asked less often.
                pause = min(10 * (time.monotonic() - began), _LONGEST_PAUSE_SECONDS)
                poll_at = time.monotonic() + max(pause, _POLL_SECONDS)
            with self._changed:
                with self._reporting("could not start a job"):
                    self._start_jobs()
                jobs = self._jobs()
                subject = self._unsorted.popitem()[0] if self._unsorted else None
                if not (subject or self._stopped):
                    self._changed.wait(_TICK_SECONDS if jobs else poll_at - time.monotonic())
            with self._reporting("could not renew a lease"):
                for job in jobs:
                    job.lease.renew()
            if subject and self._has_text_to_erase(subject):
                with self._changed:
                    self._erasing.queued[subject] = self._ordinary.queued.pop(subject)
                    self._unsorted.pop(subject, None)

    def _poll(self, started: float) -> None:
        with self._changed:
            waiting = [*self._ordinary.queued.values(), *self._erasing.queued.values()]
            waiting += (job.wakes for job in self._jobs())
            waiting += (
                f.wakes for f in self._failures.values() if time.monotonic() < f.at + f.pause
            )
            known = {wake for wakes in waiting for wake in wakes}
        before = max(started, self._service.clock() - _COURTESY_SECONDS)
        fresh = sorted(self._due(_BATCH + len(known)) - known, key=lambda wake: wake.at)
        with self._changed:
            for wake in fresh:
                if wake.key == timers.KEY or wake.at < before:
                    self._submit(wake)

    def _start_jobs(self) -> None:
        for lane in (self._erasing, self._ordinary):
            # An erasure waits only briefly for the subject's own job, whose model may hang.
            since = time.monotonic() - _STUCK_SECONDS if lane is self._erasing else -math.inf
            busy = {job.subject for job in self._jobs() if job.began > since}
            while not self._stopped and lane.room() > 0:
                if not (subject := next((s for s in lane.queued if s not in busy), None)):
                    break
                job = _Job(subject, lane.queued.pop(subject), Lease(self._service, subject))
                self._unsorted.pop(subject, None)
                threading.Thread(None, self._work, "threadkeep", (lane, job), daemon=True).start()
                lane.jobs.add(job)
                lane.moved_at = time.monotonic()

    def _has_text_to_erase(self, subject: str) -> bool:
        with suppress(Exception):  # the subject's job will meet it too, and report it
            return self._worker.has_text_to_erase(subject)
        return False

    def _work(self, lane: _Lane, job: _Job) -> None:
        subject, failing, error = job.subject, False, None
        try:
            failing = self._run(job)
        except BaseException as raised:  # even a hook's SystemExit must not strand the job
            error = raised
            self._report(f"background work on {subject} failed and will be tried again", error)
        with self._changed:
            lane.jobs.remove(job)
            lane.moved_at = time.monotonic()
            (self._failing.add if failing else self._failing.discard)(subject)
            last = self._failures.pop(subject, None)
            if error:
                pause = min(2 * last.pause, _LONGEST_PAUSE_SECONDS) if last else _POLL_SECONDS
                self._failures[subject] = _Failure(error, job.wakes, time.monotonic(), pause)
            self._changed.notify_all()

    def _run(self, job: _Job) -> bool:
        """One job answers all of a subject's wake-ups, since it starts after every one of them."""
        while self._worker.calls_a_model and not job.lease.take(
            is_urgent=partial(self._has_text_to_erase, job.subject)
        ):
            time.sleep(min(max(time.monotonic() - job.began, 0.01) / 4, _POLL_SECONDS))
            if self._stopped:
                return False
        try:
            return self._worker.answer([*job.wakes], retry_now=any(job.wakes.values()))
        finally:
            job.lease.release()

    @contextmanager
    def _reporting(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._report(what, error)

    def _report(self, what: str, error: BaseException) -> None:
        if not self._stopped:
            logger.warning("%s: %s", what, describe(error))


_instances: WeakSet[Background] = WeakSet()


def _reset_all() -> None:
    """A forked child has none of the threads, and their locks may be held."""
    for background in _instances:
        background._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
