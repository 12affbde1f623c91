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
from threadkeep.service import timers
from threadkeep.service.blobs import MissingBlob
from threadkeep.service.journal import GRACE
from threadkeep.service.service import Conversation, Service
from threadkeep.worker import steps
from threadkeep.worker.folding import Folder
from threadkeep.worker.followers import Follower
from threadkeep.worker.sweep import sweep

# Writers can keep a conversation due for good, and its sweep and followers must not starve.
_STEPS_BETWEEN_RESTS = 8
_DAMAGE_PAUSE_SECONDS = 86_400

Step = Callable[[Conversation], Conversation]
UserJob = Callable[[str], bool]
"""Takes one bounded step of the work on a user, and says whether there is more."""


class Worker:
    def __init__(
        self,
        service: Service,
        folder: Folder,
        followers: Sequence[Follower] = (),
        user_job: UserJob = lambda subject: False,
    ) -> None:
        self.service, self._folder = service, folder
        self._followers, self._user_job = followers, user_job

    @property
    def calls_a_model(self) -> bool:
        settings = self.service.settings
        return self._folder.default or bool(settings.models or settings.embedding_model)

    def has_text_to_erase(self, subject: str) -> bool:
        """Such a job must not wait for another, whose model may hang."""

        def check(chat: Conversation) -> bool:
            return not chat.exists or bool(chat.head.remains or chat.head.hidden)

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
        chat = None
        while not chat:
            chat = self.service.using(subject, lambda now: self._take(now, self._erasure(now)))
        if chat.head.scrub_below:
            sweep(chat)  # An earlier attempt may have died between its commit and its sweep.
        if (expires_at := chat.state.expires_at) is not None:
            timers.arm(self.service.store, subject, expires_at, chat.now)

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
            chat = self.service.using(subject, partial(self._step, retry_now=retry_now))
            retry_now, taken = False, taken + 1
            if not chat and taken % _STEPS_BETWEEN_RESTS == 0:
                self.service.using(subject, self._follow)
            if chat and self._rest(chat, fired, tidy=tidy):
                return self._is_failing(chat)
        self.service.ask_worker(subject)
        return False

    def _step(self, chat: Conversation, retry_now: bool) -> Conversation | None:
        return self._take(chat, self._erasure(chat) or self._compaction(chat, retry_now))

    def _take(self, chat: Conversation, step: tuple[str, Step] | None) -> Conversation | None:
        """Take the step. When there is none, return the state that has none."""
        if step:
            name, take = step
            with (
                telemetry.request(chat.state.cause),
                telemetry.step(name, subject=chat.log) as facts,
            ):
                facts |= _progress(chat.head, take(chat).head)
            return None
        return None if chat.head.id is None and steps.bury_strays(chat) else chat

    def _erasure(self, chat: Conversation) -> tuple[str, Step] | None:
        """The next step that removes text. None of these may call a model."""
        head = chat.head
        if head.remains:
            return "forget", self._forget
        if any(keys.until <= chat.now for keys in head.erased_keys):
            return "forget_keys", steps.drop_erased_keys
        if not chat.exists:
            return None if head.id is None else ("expire", steps.expire)
        return ("scrub", self._scrub) if head.hidden else None

    def _compaction(self, chat: Conversation, retry_now: bool) -> tuple[str, Step] | None:
        """The next step that archives or summarises."""
        if not chat.exists:
            return None
        head, idle_at = chat.head, chat.state.idle_at
        if head.compact_now or chat.is_due():
            return "compaction", partial(self._summarise, steps.compact)
        if idle_at is not None and idle_at <= chat.now:
            return "idle", steps.empty_table
        retry_at = 0.0 if retry_now and self._is_failing(chat) else self._folder.retry_at(chat)
        if retry_at is not None and retry_at <= chat.now:
            return "catch_up", partial(self._summarise, steps.catch_up)
        return None

    def _summarise(
        self, step: Callable[[Conversation, Folder], Conversation], chat: Conversation
    ) -> Conversation:
        if self._folder.serves(chat):
            for follower in self._followers:
                follower.prepare(chat)
        return step(chat, self._folder)

    def _forget(self, chat: Conversation) -> Conversation:
        for follower in self._followers:
            for remains in chat.head.remains:
                follower.forget(chat, remains)
        after = steps.forget(chat)
        sweep(after)  # now, so that an erase never waits for a model
        return after

    def _scrub(self, chat: Conversation) -> Conversation:
        for follower in self._followers:
            follower.scrub(chat)
        return steps.empty_table(chat)

    def _is_failing(self, chat: Conversation) -> bool:
        return chat.exists and chat.head.summarising.failures > 0 and self._folder.serves(chat)

    def _rest(self, chat: Conversation, fired: float | None, *, tidy: bool) -> bool:
        """Sweep, and set the timer. Return False if the conversation has changed meanwhile."""
        store, log = self.service.store, chat.log
        try:
            if tidy:
                self.service.segments.collect(log, chat.head)
                if chat.head.id is not None and steps.drop_unclaimed_spills(chat):
                    return False
            times = self._follow(chat)
        except MissingBlob as missing:
            self.service.journal.newer(log, chat.state, missing)
            return False
        at = _earliest(*times, self._next_step_at(chat))
        if at is None:
            timers.disarm(store, log)
        else:
            timers.arm(store, log, at, chat.now, fired=fired)
        # Another worker may have set an earlier time from a newer state, which this replaced.
        latest = chat.at(self.service.journal.read(log))
        needed = self._next_step_at(latest)
        same_head = latest.state.tally.checkpoint_ops == chat.state.tally.checkpoint_ops
        return same_head and _earliest(at, needed) == at

    def _follow(self, chat: Conversation) -> list[float | None]:
        return [sweep(chat), *(follower.follow(chat) for follower in self._followers)]

    def _next_step_at(self, chat: Conversation) -> float | None:
        state = chat.state
        return _earliest(state.expires_at, state.idle_at, self._folder.retry_at(chat))


def _is_late(wake: Wake, now: float) -> bool:
    return wake.key != timers.KEY and now - wake.at > GRACE / 2


def _earliest(*times: float | None) -> float | None:
    return min((time for time in times if time is not None), default=None)


def _progress(before: Head, after: Head) -> telemetry.Facts:
    facts: telemetry.Facts = {}
    if after.removed_since(before):
        return facts
    if after.archived_through > before.archived_through:
        facts["evicted"] = f"{before.archived_through + 1}-{after.archived_through}"
    if after.summary.through > before.summary.through:
        facts["summarised"] = f"{before.summary.through + 1}-{after.summary.through}"
    if spent := after.summarising.tokens - before.summarising.tokens:
        facts["model_tokens"] = spent
    if after.summarising.failures > before.summarising.failures:
        facts["model_error"] = after.summarising.last_error or ""
    return facts
