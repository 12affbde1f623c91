"""One job: bring a conversation up to date, then set its timer.

A wake-up says only where to look, so wake-ups may repeat and come in any order.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from threadkeep import telemetry
from threadkeep.core import names
from threadkeep.core.errors import DamagedData
from threadkeep.core.head import Head
from threadkeep.core.ports import Wake
from threadkeep.log import pending, timers
from threadkeep.log.blobs import MissingBlob
from threadkeep.log.journal import GRACE
from threadkeep.log.service import Service, Snapshot
from threadkeep.worker import steps
from threadkeep.worker.followers import Follower
from threadkeep.worker.summary_writer import SummaryWriter
from threadkeep.worker.sweep import sweep

# Writers can keep a conversation due for good, and its sweep and followers must not starve.
_STEPS_BETWEEN_RESTS = 8
_DAMAGE_PAUSE_SECONDS = 86_400

Step = Callable[[Snapshot], Snapshot]
UserJob = Callable[[str], bool]
"""Takes one bounded step of the work on a user, and says whether there is more."""


class Worker:
    def __init__(
        self,
        service: Service,
        summary_writer: SummaryWriter,
        followers: Sequence[Follower] = (),
        user_job: UserJob = lambda subject: False,
    ) -> None:
        self.service, self._summary_writer = service, summary_writer
        self._followers, self._user_job = followers, user_job
        self._steps: dict[pending.StepName, Step] = {
            "forget": self._forget,
            "forget_keys": steps.drop_erased_keys,
            "expire": steps.expire,
            "scrub": self._scrub,
            "compaction": partial(self._summarise, steps.compact),
            "idle": steps.empty_table,
            "catch_up": partial(self._summarise, steps.catch_up),
        }

    @property
    def calls_a_model(self) -> bool:
        settings = self.service.settings
        return self._summary_writer.default or bool(settings.models or settings.embedding_model)

    def has_text_to_erase(self, subject: str) -> bool:
        """Such a job must not wait for another, whose model may hang."""

        def check(snapshot: Snapshot) -> bool:
            return not snapshot.exists or bool(snapshot.head.cleanups or snapshot.head.hidden)

        return not names.is_user(subject) and self.service.using(subject, check)

    def erase(self, subject: str) -> None:
        """Do only the part of a job that removes text. It calls no model, and needs no lease.

        A whole job must follow, but may be late, so the timer for an expiry is set here too.
        """
        if names.is_user(subject):
            return
        with suppress(DamagedData):  # The whole job meets it too, and reports it.
            self._erase(subject)

    def _erase(self, subject: str) -> None:
        snapshot = None
        while not snapshot:
            snapshot = self.service.using(
                subject, lambda now: self._take(now, pending.next_erasure_step(now))
            )
        if snapshot.head.scrub_below:
            sweep(snapshot)  # An earlier attempt may have died between its commit and its sweep.
        if (expires_at := snapshot.state.expires_at) is not None:
            timers.arm(self.service.store, subject, expires_at, snapshot.now)

    def run(self, wake: Wake, deadline: float | None = None) -> None:
        """Do what is due. No step starts after `deadline`; another job is then asked for."""
        self.answer([wake], deadline)

    def answer(
        self, wakes: Sequence[Wake], deadline: float | None = None, *, retry_now: bool = False
    ) -> bool:
        """Run one job for these wake-ups of one subject. Return whether its model is failing.

        `retry_now` tries such a model once more without waiting out its pause.
        """
        subject, now = names.subject_of(wakes[0].partition), self.service.clock()
        fired = max((wake.at for wake in wakes if wake.key == timers.KEY), default=None)
        # Listing blobs costs money, so it is done only where a process may have died holding some.
        tidy = any(wake.key.startswith(timers.ASKED) or _is_late(wake, now) for wake in wakes)
        try:
            failing = self._work(subject, deadline, fired, tidy=tidy, retry_now=retry_now)
        except DamagedData as error:
            # Trying again at once cannot help, and would fail those who wait for other work.
            telemetry.logger.error("background work on %s is put off: %s", subject, error)
            timers.arm(self.service.store, subject, now + _DAMAGE_PAUSE_SECONDS, now, fired=fired)
            failing = False
        for wake in wakes:
            timers.done(self.service.store, wake)
        return failing

    def _work(
        self,
        subject: str,
        deadline: float | None,
        fired: float | None,
        *,
        tidy: bool,
        retry_now: bool,
    ) -> bool:
        taken = 0
        while self.service.clock() < (deadline or math.inf):
            if names.is_user(subject):
                if not self._user_job(subject):
                    if fired:
                        timers.disarm(self.service.store, subject)
                    return False
                continue
            snapshot = self.service.using(subject, partial(self._step, retry_now=retry_now))
            retry_now, taken = False, taken + 1
            if not snapshot and taken % _STEPS_BETWEEN_RESTS == 0:
                self.service.using(subject, self._follow)
            if snapshot and self._rest(snapshot, fired, tidy=tidy):
                return self._is_failing(snapshot)
        self.service.wake_worker(subject)
        return False

    def _step(self, snapshot: Snapshot, retry_now: bool) -> Snapshot | None:
        can_summarise = self._summary_writer.serves(snapshot)
        name = pending.next_step(snapshot, can_summarise=can_summarise, retry_now=retry_now)
        return self._take(snapshot, name)

    def _take(self, snapshot: Snapshot, name: pending.StepName | None) -> Snapshot | None:
        """Take the step. When there is none, return the state that has none."""
        if name:
            with (
                telemetry.request(snapshot.state.cause),
                telemetry.step(name, subject=snapshot.log) as facts,
            ):
                facts |= _progress(snapshot.head, self._steps[name](snapshot).head)
            return None
        return None if snapshot.head.id is None and steps.bury_strays(snapshot) else snapshot

    def _summarise(
        self, step: Callable[[Snapshot, SummaryWriter], Snapshot], snapshot: Snapshot
    ) -> Snapshot:
        if self._summary_writer.serves(snapshot):
            for follower in self._followers:
                follower.prepare(snapshot)
        return step(snapshot, self._summary_writer)

    def _forget(self, snapshot: Snapshot) -> Snapshot:
        for follower in self._followers:
            for cleanup in snapshot.head.cleanups:
                follower.forget(snapshot, cleanup)
        after = steps.forget(snapshot)
        sweep(after)  # now, so that an erase never waits for a model
        return after

    def _scrub(self, snapshot: Snapshot) -> Snapshot:
        for follower in self._followers:
            follower.scrub(snapshot)
        return steps.empty_table(snapshot)

    def _is_failing(self, snapshot: Snapshot) -> bool:
        return pending.summary_is_failing(snapshot) and self._summary_writer.serves(snapshot)

    def _rest(self, snapshot: Snapshot, fired: float | None, *, tidy: bool) -> bool:
        """Sweep, and set the timer. Return False if the conversation has changed meanwhile."""
        store, log = self.service.store, snapshot.log
        try:
            if tidy:
                self.service.segments.collect(log, snapshot.head)
                if snapshot.head.id is not None and steps.drop_unclaimed_spills(snapshot):
                    return False
            times = self._follow(snapshot)
        except MissingBlob as missing:
            self.service.journal.newer(log, snapshot.state, missing)
            return False
        at = timers.earliest(*times, self._next_step_at(snapshot))
        if at is None:
            timers.disarm(store, log)
        else:
            timers.arm(store, log, at, snapshot.now, fired=fired)
        # Another worker may have set an earlier time from a newer state, which this replaced.
        latest = snapshot.at(self.service.journal.read(log))
        needed = self._next_step_at(latest)
        same_head = latest.state.counters.checkpoint_ops == snapshot.state.counters.checkpoint_ops
        return same_head and timers.earliest(at, needed) == at

    def _follow(self, snapshot: Snapshot) -> list[float | None]:
        return [sweep(snapshot), *(follower.follow(snapshot) for follower in self._followers)]

    def _next_step_at(self, snapshot: Snapshot) -> float | None:
        return pending.next_step_at(snapshot, can_summarise=self._summary_writer.serves(snapshot))


def _is_late(wake: Wake, now: float) -> bool:
    return wake.key != timers.KEY and now - wake.at > GRACE / 2


def _progress(before: Head, after: Head) -> telemetry.Facts:
    facts: telemetry.Facts = {}
    if after.removed_since(before):
        return facts
    if after.archived_through > before.archived_through:
        facts["evicted"] = f"{before.archived_through + 1}-{after.archived_through}"
    if after.summary.through > before.summary.through:
        facts["summarised"] = f"{before.summary.through + 1}-{after.summary.through}"
    if spent := after.summary_status.tokens - before.summary_status.tokens:
        facts["model_tokens"] = spent
    if after.summary_status.failures > before.summary_status.failures:
        facts["model_error"] = after.summary_status.last_error or ""
    return facts
