"""Reading and extending a conversation's log.

An append is safe because its position was free. But the worker frees old positions too, so a
writer that stalled could claim one and be read by nobody. Two rules rule that out: a row is
deleted only once GRACE has passed since it was known to be taken, and a writer whose knowledge
is older than half of that looks again before it acknowledges.
"""

import os
import random
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

from threadkeep import telemetry
from threadkeep.concurrency import Cache, Lock
from threadkeep.core import limits
from threadkeep.core.errors import DamagedData, Unavailable
from threadkeep.core.ports import MAX_VALUE_BYTES, Store, Wake
from threadkeep.core.state import Record, State
from threadkeep.log import blobs, codec
from threadkeep.log.blobs import Blobs, MissingBlob
from threadkeep.log.segments import Segments

T = TypeVar("T")

GRACE = 300.0
LONGEST_STALL = 86_400.0
"""No call is assumed to stall for longer than this and then write."""
_TRUST = GRACE / 2
_CONTENTION_SECONDS = 20
_READ_ATTEMPTS = 5
# Holds a default window of appends as short as 30 tokens, and bounds what a cold read pays for
# rows that are released but not yet old enough to delete.
_PAGE = 512
_CACHE_BYTES = 48 * limits.MB
# Where a store can expire keys itself, it also refuses a write after a missing row, so the
# tombstone is needed only until the worker has swept.
_TOMBSTONE_SECONDS = 7 * 86_400


class LogChange(NamedTuple):
    record: Record
    after: State
    wake: bool = False
    """Whether the record leaves work for the worker. The mark is written with it."""


Decide = Callable[[State, float], LogChange | None]


class _Known(NamedTuple):
    state: State = State()
    tail: bytes = b""
    checked_at: float = 0.0
    """The position after the state's was free at this time or later."""
    size: int = 0
    """About how many bytes the state holds."""
    streak: int = 0
    """How many of the newest records this process wrote, since the last wake-up."""


class _Gap(Exception):
    """Rows went while they were read: a scan is no snapshot."""


def new_op() -> str:
    return secrets.token_urlsafe(8)


def key_of(position: int) -> str:
    return f"{position:010}"


def blank_row(at: float, op: str) -> bytes:
    """Keeps a position taken, with no text."""
    return codec.pack({"at": round(at * 1000), "op": op, "blank": True})


class Journal:
    """With `optimistic`, a process that is a conversation's only writer appends without reading.

    A wrong guess costs a billed write and a round trip, so it is for long-lived processes and
    not for functions that take turns at a conversation.
    """

    def __init__(
        self,
        store: Store,
        blobs: Blobs,
        segments: Segments,
        clock: Callable[[], float],
        *,
        optimistic: bool,
    ) -> None:
        self._store, self._blobs, self._segments, self._clock = store, blobs, segments, clock
        self._optimistic = optimistic
        self._cache: Cache[str, _Known] = Cache(_CACHE_BYTES, lambda known: known.size)
        self._writers: WeakValueDictionary[tuple[int, str], threading.RLock] = WeakValueDictionary()
        self._lock = Lock()
        self.on_wake: Callable[[Wake], None] = lambda wake: None
        self.on_spill: Callable[[str], None] = lambda log: None
        """Called before a large record's blob is written, since its row may never be."""

    def read(self, log: str) -> State:
        """The newest state, in one round trip that fetches only what this process has not seen."""
        return self._refresh(log).state

    def using(self, log: str, use: Callable[[State], T]) -> T:
        """Apply `use` to the newest state, again if the archive was rewritten under it."""
        state = self.read(log)
        while True:
            try:
                return use(state)
            except MissingBlob as missing:
                state = self.newer(log, state, missing)

    def newer(self, log: str, state: State, missing: MissingBlob) -> State:
        """The state that has replaced one whose blob is gone."""
        newest = self.read(log)
        if newest.head.generation == state.head.generation:
            raise DamagedData(f"the archive has lost {missing}")
        return newest

    def commit(self, log: str, decide: Decide) -> State:
        """Write the change that `decide` makes of the newest state, and return the state after.

        `decide` runs again whenever another writer came first. It may decline with None.
        """
        with self._lock:
            turn = self._writers.setdefault((os.getpid(), log), threading.RLock())
        with turn:
            deadline = time.monotonic() + _CONTENTION_SECONDS
            known = self._trusted(log)
            if known:
                # A refusal or a no-op stands only when made on a state known to be the newest.
                try:
                    change = decide(known.state, self._now())
                except Exception:
                    change = None
                if change and self._claim(log, known, change):
                    return change.after
            known = self._refresh(log)
            while time.monotonic() < deadline:
                began = time.monotonic()
                try:
                    change = decide(known.state, self._now())
                except MissingBlob as missing:
                    self.newer(log, known.state, missing)
                    known = self._refresh(log)
                    continue
                if change is None:
                    return known.state
                if self._claim(log, known, change):
                    return change.after
                # The pause does not grow with the losses, or a loser would keep losing.
                time.sleep(random.uniform(0, min(2 * (time.monotonic() - began), 0.05)))
                known = self._refresh(log)
        raise Unavailable("too many writers on this conversation; nothing was stored, try again")

    def commit_over_damage(self, log: str, salvage: Callable[[], State], decide: Decide) -> bool:
        """Try once to write to a log that cannot be read, given what `salvage` makes of it.

        The change must be a tombstone, after which no reader needs the older rows. Return False
        if another writer came first.
        """
        began = self._clock()
        known = _Known(salvage(), checked_at=began)
        change = decide(known.state, self._now())
        return change is None or self._claim(log, known, change)

    def last_position(self, log: str) -> int:
        newest = next(self._store.scan(log, reverse=True, page=1), None)
        return int(newest.key) if newest else 0

    def readable_records(self, log: str) -> Iterator[Record]:
        """The records that are neither damaged nor blank, newest first."""
        for key, value in self._store.scan(log, reverse=True):
            with suppress(DamagedData, MissingBlob, _Gap):
                yield self._record(log, int(key), value)[0]

    def may_hold(self, log: str, position: int, spill: str) -> bool:
        """Whether the row at this position points to the blob, or is too damaged to tell."""
        row = self._store.get(log, key_of(position))
        try:
            return row is not None and codec.unpack(row).get("spill") == spill
        except DamagedData:
            return True

    def _now(self) -> float:
        return round(self._clock() * 1000) / 1000  # as it will read back

    def _trusted(self, log: str) -> _Known | None:
        known = self._recall(log)
        alone = self._optimistic and known.streak >= 2
        return known if alone and self._is_recent(known) else None

    def _claim(self, log: str, known: _Known, change: LogChange) -> bool:
        record, after = change.record, change.after
        if change.wake and (cause := telemetry.request_id.get()):
            record, after = record._replace(cause=cause), after._replace(cause=cause)
        row = codec.dump_record(record)
        value = whole = codec.pack(row)
        spill = None
        if len(whole) > MAX_VALUE_BYTES:
            self.on_spill(log)
            spill = self._blobs.write(log, blobs.SPILL, after.position, blobs.PART, whole)
            value = codec.pack({"at": row["at"], "op": record.op, "spill": spill})
        began = self._clock()
        inserted = self._store.insert(
            log,
            key_of(after.position),
            value,
            after=key_of(known.state.position) if known.state.position else None,
            wake_at=record.at if change.wake else None,
            expires_at=after.expires_at if after.head.id else record.at + _TOMBSTONE_SECONDS,
        )
        if inserted and self._is_recent(known):
            size = _resized(known.size + len(whole), known.state, after)
            streak = 0 if change.wake else known.streak + 1
            self._remember(log, _Known(after, value, began, size, streak))
        elif not (landed := self._landed(log, known, change)):
            if inserted:
                self._store.put(log, key_of(after.position), blank_row(record.at, record.op))
            if spill:
                self._blobs.remove(log, [spill])
            if landed is None:
                raise Unavailable("this write stalled for minutes, and its outcome is unknown")
            return False
        if change.wake:
            self.on_wake(Wake(log, key_of(after.position), record.at))
        return True

    def _is_recent(self, known: _Known) -> bool:
        """Whether the position after `known` cannot yet have been both taken and freed."""
        return 0 <= self._clock() - known.checked_at < _TRUST

    def _landed(self, log: str, known: _Known, change: LogChange) -> bool | None:
        """Whether the record is in the log, or None if an erase has removed the evidence.

        Even a refused write may be the driver's retry of one that landed.
        """
        record, after = change.record, change.after
        state = self.read(log)
        if state.includes(record.op):
            return True
        if record.entries and after.position >= state.head.floor:
            return False
        row = self._store.get(log, key_of(after.position))
        if self._is_recent(known):
            return row is not None and codec.unpack(row)["op"] == record.op
        if not record.entries:
            return None

        def is_archived(state: State) -> bool | None:
            head, first, last = state.head, record.entries[0].seq, record.entries[-1].seq
            if any(
                e.append_id == record.op for e in self._segments.entries(log, head, first, last)
            ):
                return True
            untouched = (head.epoch, head.removals) == (after.head.epoch, after.head.removals)
            return False if head.id and untouched else None

        return self.using(log, is_archived)

    def _refresh(self, log: str) -> _Known:
        known, last = self._recall(log), None
        for _ in range(_READ_ATTEMPTS):
            try:
                known = self._read_after(log, known)
            except (_Gap, MissingBlob, DamagedData) as error:
                # Rows go only after a newer record has released them. So if none has been written
                # since the last attempt, this was no race.
                known, earlier, last = _Known(), last, self.last_position(log)
                if last == earlier:
                    if isinstance(error, DamagedData):
                        raise
                    raise codec.damaged(f"the log {log}, which lacks a record,") from None
            else:
                self._remember(log, known)
                return known
        raise Unavailable("the conversation kept changing while it was read; try again")

    def _read_after(self, log: str, known: _Known) -> _Known:
        """Read from the newest row back to `known`, or to the newest checkpoint's floor."""
        began = self._clock()
        records: list[Record] = []
        tail, size, floor = b"", 0, 0
        for position, value in self._rows_back(log, known.state.position):
            tail = tail or value
            if position == known.state.position and value == known.tail:
                if not records:
                    return known._replace(checked_at=began)
                break
            record, weight = self._record(log, position, value)
            records.append(record)
            size += weight
            if not floor and (checkpoint := record.checkpoint):
                floor = checkpoint.head.floor
            if position <= floor:
                known = _Known(State(position - 1))
                break
        else:
            if records or known.state.position:
                raise _Gap
            return _Known(checked_at=began)
        state = known.state.then(reversed(records))
        return _Known(state, tail, began, _resized(known.size + size, known.state, state))

    def _record(self, log: str, position: int, value: bytes) -> tuple[Record, int]:
        """The record that a row holds or points to, and its size in bytes."""
        with codec.decoding(f"record {position} of the log {log}"):
            row = codec.unpack(value)
            if "spill" in row:
                value = self._blobs.read(log, codec.known(row, ("v", "at", "op", "spill"))["spill"])
                row = codec.unpack(value)
            if "blank" in row:
                raise _Gap
            return codec.load_record(row), len(value)

    def _rows_back(self, log: str, start: int) -> Iterator[tuple[int, bytes]]:
        expected = None
        for key, value in self._store.scan(log, start=key_of(start), reverse=True, page=_PAGE):
            if expected not in (None, int(key)):
                raise _Gap
            expected = int(key) - 1
            yield int(key), value

    def _recall(self, log: str) -> _Known:
        return self._cache.get(log) or _Known()

    def _remember(self, log: str, known: _Known) -> None:
        if known.state.position:
            self._cache.put(log, known)
        else:
            self._cache.pop(log)


def _resized(size: int, before: State, after: State) -> int:
    """Scale a state's size by the share of its rows that a new checkpoint has released."""
    if not before.head.floor or after.head.floor == before.head.floor:
        return size
    rows = after.position + 1
    return max(size * (rows - after.head.floor) // (rows - before.head.floor), 4 * limits.KB)
