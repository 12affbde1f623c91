"""A conversation is a log of records, and its state is what they add up to.

Every change, a checkpoint or an erase as much as an append, claims the next position. So a
write succeeds only if it was decided on the newest state, and no lock or transaction is needed.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from threadkeep.core import limits
from threadkeep.core.entry import Entry
from threadkeep.core.head import Head, Receipt

_CHECKPOINT_OPS = 16
_SPARE_CHECKPOINTS = 64


class Counters(NamedTuple):
    """What appends change. A checkpoint carries it, so that earlier records can go."""

    last_seq: int = 0
    messages: int = 0
    appended_at: float = 0.0
    receipts: tuple[Receipt, ...] = ()
    checkpoint_ops: tuple[str, ...] = ()


class Checkpoint(NamedTuple):
    head: Head
    counters: Counters


class Record(NamedTuple):
    """One step of the log. Its checkpoint, if any, applies before its entries."""

    op: str
    at: float
    checkpoint: Checkpoint | None = None
    entries: tuple[Entry, ...] = ()
    receipt: tuple[str, str] | None = None
    cause: str = ""
    """The id of the request, on a record that wakes the worker."""


class LiveRecord(NamedTuple):
    """A record that still holds live messages."""

    position: int
    op: str
    last_seq: int


class State(NamedTuple):
    position: int = 0
    at: float = 0.0
    head: Head = Head()
    counters: Counters = Counters()
    live: tuple[Entry, ...] = ()
    live_records: tuple[LiveRecord, ...] = ()
    cause: str = ""
    """The request that last woke the worker, if its record is still live."""

    @property
    def expires_at(self) -> float | None:
        ttl: int | None = self.head.policy.get("ttl_seconds")
        return None if ttl is None else self.counters.appended_at + ttl

    @property
    def idle_at(self) -> float | None:
        """When the live messages, if there are any, leave the table for the archive."""
        return self.counters.appended_at + limits.IDLE_SECONDS if self.live_records else None

    @property
    def is_crowded(self) -> bool:
        """Whether edits of the head, which no window counts, have piled up in the log."""
        return self.position - self.head.floor - len(self.live_records) > _SPARE_CHECKPOINTS

    def exists(self, now: float) -> bool:
        deadline = self.expires_at
        return self.head.id is not None and (deadline is None or now < deadline)

    def includes(self, op: str) -> bool:
        """Whether this is a recent checkpoint or an append that is still live."""
        return op in self.counters.checkpoint_ops or any(
            held.op == op for held in self.live_records
        )

    def checkpoint(self, head: Head, counters: Counters | None = None) -> Checkpoint:
        """Make `head` ready to be the next record's, releasing the records it no longer needs."""
        live_records = self.live_records if head.epoch == self.head.epoch and head.id else ()
        needed = (held.position for held in live_records if held.last_seq > head.archived_through)
        floor = next(needed, self.position + 1)
        return Checkpoint(
            replace(head, floor=floor), self.counters if counters is None else counters
        )

    def then(self, records: Iterable[Record]) -> "State":
        """The state after the records at the next positions."""
        position, at, head, counters = self.position, self.at, self.head, self.counters
        live, live_records, cause = list(self.live), list(self.live_records), self.cause
        for record in records:
            position, at, cause = position + 1, record.at, record.cause or cause
            if record.checkpoint:
                head, counters = record.checkpoint
                ops = (*counters.checkpoint_ops, record.op)[-_CHECKPOINT_OPS:]
                counters = counters._replace(checkpoint_ops=ops)
                live_records = [held for held in live_records if held.position >= head.floor]
                live = [
                    entry
                    for entry in (live if live_records else ())
                    if entry.seq > head.archived_through and not head.hides(entry.seq)
                ]
            if record.entries:
                live += record.entries
                live_records.append(LiveRecord(position, record.op, record.entries[-1].seq))
                counters = _counted(counters, record)
        return State(position, at, head, counters, tuple(live), tuple(live_records), cause)


def _counted(counters: Counters, record: Record) -> Counters:
    first, last = record.entries[0].seq, record.entries[-1].seq
    receipts = counters.receipts
    if record.receipt:
        receipts = (*receipts, Receipt(*record.receipt, first, last))[-limits.RECEIPTS :]
    messages = counters.messages + len(record.entries)
    return Counters(last, messages, record.at, receipts, counters.checkpoint_ops)
