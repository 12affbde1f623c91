"""All that the operations and the worker share, and their view of one conversation."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain
from typing import Any, TypeVar

from threadkeep.core import changes, compaction, names
from threadkeep.core.context import TokenCounter, WindowPolicy
from threadkeep.core.entry import Entry
from threadkeep.core.errors import Conflict, Forbidden, NotFound
from threadkeep.core.head import Head
from threadkeep.core.policy import Policy
from threadkeep.core.ports import Archive, Store, Wake
from threadkeep.core.state import Checkpoint, Counters, Record, State
from threadkeep.core.transcript import Transcript
from threadkeep.formats import FORMATS
from threadkeep.llm.client import ModelClient
from threadkeep.log import codec, timers
from threadkeep.log.blobs import Blobs
from threadkeep.log.directory import Directory
from threadkeep.log.journal import GRACE, LONGEST_STALL, Journal, LogChange, new_op
from threadkeep.log.keys import Keys, Principal
from threadkeep.log.segments import LAST, Segments
from threadkeep.settings import Settings

T = TypeVar("T")

DEFAULT_FORMAT = "openai-chat"


class Service:
    def __init__(
        self,
        store: Store,
        archive: Archive,
        settings: Settings,
        model_client: ModelClient,
        *,
        optimistic: bool = False,
        clock: Callable[[], float] = lambda: time.time(),
        counter: TokenCounter | None = None,
        window: WindowPolicy | None = None,
    ) -> None:
        self.store, self.archive, self.settings, self.clock = store, archive, settings, clock
        self.model_client, self.counter, self.window = model_client, counter, window
        self.blobs = Blobs(archive)
        self.segments = Segments(self.blobs)
        self.journal = Journal(store, self.blobs, self.segments, clock, optimistic=optimistic)
        self.journal.on_spill = self.expect_stray_blobs
        self.directory = Directory(store, self.journal)
        self.keys = Keys(store, clock)
        self._parts: dict[Any, Any] = {}

    def policy_of(self, head: Head) -> Policy:
        """The conversation's own fields, over the application's defaults, over the operator's."""
        return _layered(self.settings.policy, *head.default_policy.items(), *head.policy.items())

    def part(self, make: Callable[["Service"], T]) -> T:
        """The one `make(service)`, built on first use so that requests without it start sooner."""
        if make not in self._parts:
            self._parts.setdefault(make, make(self))
        part: T = self._parts[make]
        return part

    def wake_worker(self, subject: str, delay: float = 0) -> None:
        """Durably have the worker look at a log or a user, after this call and the delay."""
        at = round(self.clock() + delay, 3)
        wake = Wake(timers.partition(subject), timers.ASKED + new_op(), at)
        self.store.insert(wake.partition, wake.key, codec.pack({}), wake_at=wake.at)
        if not delay:
            self.journal.on_wake(wake)

    def expect_stray_blobs(self, log: str) -> None:
        """Call this before writing blobs for a record that may never be written."""
        self.wake_worker(log, delay=GRACE)
        self.sweep_later(log)

    def sweep_later(self, log: str) -> None:
        """Have the worker remove what a call leaves behind if it stalls from now on and dies."""
        at = round(self.clock() + LONGEST_STALL, 3)
        self.store.put(timers.partition(log), timers.ASKED + new_op(), codec.pack({}), wake_at=at)

    def read(self, caller: Principal, conversation_id: str, use: Callable[["Snapshot"], T]) -> T:
        log = names.log_name(caller.tenant, conversation_id)
        return self.using(log, lambda snapshot: use(snapshot.checked_for(caller)))

    def write(self, caller: Principal, conversation_id: str, decide: "Decide") -> "Snapshot":
        log = names.log_name(caller.tenant, conversation_id)
        return self.commit(log, lambda snapshot: decide(snapshot.checked_for(caller)))

    def using(self, log: str, use: Callable[["Snapshot"], T]) -> T:
        """Apply `use` to the conversation as it is now. It may be called more than once."""
        return self.journal.using(log, lambda state: use(self._at(log, state, self.clock())))

    def commit(self, log: str, decide: "Decide") -> "Snapshot":
        """Commit what `decide` makes of the conversation. It may be called more than once."""
        state = self.journal.commit(log, lambda state, now: decide(self._at(log, state, now)))
        return self._at(log, state, self.clock())

    def _at(self, log: str, state: State, now: float) -> "Snapshot":
        return Snapshot(self, log, state, now)


@lru_cache(maxsize=256)
def _layered(defaults: Policy, *own: tuple[str, Any]) -> Policy:
    # A deadline is only ever the conversation's own: a new default must not erase old data.
    return defaults.model_copy(update={"ttl_seconds": None, **dict(own)})


@dataclass(slots=True)
class Snapshot:
    """One state of a conversation at one moment. Past its deadline, it reads as empty."""

    service: Service
    log: str
    state: State
    now: float

    @property
    def exists(self) -> bool:
        return self.state.exists(self.now)

    @property
    def head(self) -> Head:
        return self.state.head

    @property
    def policy(self) -> Policy:
        return self.service.policy_of(self.head) if self.exists else self.service.settings.policy

    def checked_for(self, caller: Principal) -> "Snapshot":
        """Refuse a caller who is limited to, or who names, a user other than the owner.

        A call that names a user may reach a conversation with no owner, as a guest who signs in
        needs. A user's key may not, since the user could then read other guests' conversations.
        """
        owner = self.head.user_id
        if caller.user not in (None, owner) and self.exists:
            raise Forbidden("this conversation is not this key's user's", "conversation_id")
        if owner is not None and caller.named_user not in (None, owner) and self.exists:
            raise Conflict("user_id: this conversation belongs to another user", "user_id")
        return self

    def required(self) -> "Snapshot":
        if not self.exists:
            raise NotFound("there is no such conversation", "conversation_id")
        return self

    def check_seq(self, expected: int | None) -> int:
        """Return the last seq, provided that it is the one the caller expects."""
        last_seq = self.state.counters.last_seq if self.exists else 0
        if expected not in (None, last_seq):
            raise Conflict(
                f"expected_seq is {expected}; the last seq is {last_seq}", "expected_seq"
            )
        return last_seq

    def at(self, state: State) -> "Snapshot":
        return Snapshot(self.service, self.log, state, self.now)

    def transcript(self) -> Transcript:
        if not self.exists:
            return Transcript(FORMATS[DEFAULT_FORMAT], ())
        head = self.head
        archived = partial(self.service.segments.entries, self.log, head)
        return Transcript(
            format=FORMATS[head.format],
            live=self.state.live,
            system=head.system,
            prompt_through=head.opening[-1] if head.opening else 0,
            summary=head.summary,
            pins=changes.pinned(head) if head.pins else (),
            request=head.request,
            archived_through=head.archived_through,
            older=partial(archived, reverse=True),
            oldest=archived,
            widened=head.widened,
            revised=head.revised,
        )

    def is_due(self) -> bool:
        """Whether the worker has something to compact."""
        if self.state.is_crowded:
            return True
        return compaction.is_due(self.transcript(), self.policy, self.service.counter)

    def entries(
        self, first: int = 1, last: int = LAST, *, reverse: bool = False
    ) -> Iterator[Entry]:
        """The messages from `first` to `last`, wherever they are, read as needed."""
        if not self.exists:
            return iter(())
        live = [entry for entry in self.state.live if first <= entry.seq <= last]
        archived = self.service.segments.entries(self.log, self.head, first, last, reverse=reverse)
        return chain(reversed(live), archived) if reverse else chain(archived, live)

    def entry(self, seq: int) -> Entry:
        for entry in self.required().entries(seq, seq):
            return entry
        raise NotFound(f"there is no message {seq} in this conversation", "seq")

    def checkpoint(
        self, head: Head, counters: Counters | None = None, *, wake: bool = False
    ) -> LogChange:
        """The change that replaces the head."""
        return self.change(self.state.checkpoint(head, counters), wake=wake)

    def change(
        self,
        checkpoint: Checkpoint | None,
        entries: tuple[Entry, ...] = (),
        receipt: tuple[str, str] | None = None,
        *,
        wake: bool = False,
    ) -> LogChange:
        op = entries[0].append_id if entries else new_op()
        record = Record(op, self.now, checkpoint, entries, receipt)
        return LogChange(record, self.state.then([record]), wake)


Decide = Callable[[Snapshot], LogChange | None]
