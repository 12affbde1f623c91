"""Removes the rows and blobs that a conversation no longer needs."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from threadkeep.core.errors import UNREADABLE
from threadkeep.log import codec
from threadkeep.log.journal import GRACE, blank_row, key_of
from threadkeep.log.snapshot import Snapshot

_BATCH = 500


class _Row(NamedTuple):
    position: int
    at: float
    op: str
    is_blank: bool
    spill: str | None


def sweep(snapshot: Snapshot) -> float | None:
    """Delete the rows below the head's floor. Return when to sweep again, if any must wait.

    A row is deleted only after the grace period that `log/journal.py` explains. If it may hold
    erased text, it is overwritten with a blank row in the meantime. Blobs are removed before rows,
    so that after a crash a row is left to make the next sweep finish the work.
    """
    service, head = snapshot.service, snapshot.head
    # Going idle also sets `blank_below`, but leaves no erased text to look for.
    has_erased = head.id is None or head.epoch > 1 or head.removals > 0
    erasing = in_grace = False
    deletable: list[str] = []
    for row, later in pairwise(_rows(snapshot)):
        must_blank = row.position < head.blank_below
        # Grace counts from the next row's time, since its writer saw this position taken.
        in_grace = in_grace or snapshot.now < later.at + GRACE
        if in_grace and not must_blank:
            break
        if must_blank and has_erased and not erasing:
            erasing = True
            service.segments.remove_unreferenced(snapshot.log, head)
        if row.spill:
            service.blobs.remove(snapshot.log, [row.spill])
        if not in_grace:
            deletable.append(key_of(row.position))
        elif not row.is_blank:
            service.store.put(snapshot.log, key_of(row.position), blank_row(row.at, row.op))
        if len(deletable) == _BATCH:
            _delete_rows(snapshot, deletable)
            deletable = []
    if deletable:
        _delete_rows(snapshot, deletable)
    if erasing:
        service.store.purge()
    return snapshot.now + GRACE if in_grace else None


def _delete_rows(snapshot: Snapshot, keys: list[str]) -> None:
    """Delete the rows, and make sure that the log is swept again later.

    A stalled writer may take a freed position and die before it notices, which leaves a stray row.
    A conversation with live messages is swept anyway when it goes idle, which is soon enough unless
    the rows were scrubbed.
    """
    if not snapshot.state.live_records or int(keys[0]) < snapshot.head.blank_below:
        snapshot.service.sweep_later(snapshot.log)
    snapshot.service.store.delete(snapshot.log, keys)


def _rows(snapshot: Snapshot) -> Iterator[_Row]:
    """Yield the rows below the floor, and then the first row that is still needed."""
    for key, value in snapshot.service.store.scan(snapshot.log, page=32):
        try:
            with codec.decoding(key):
                row = codec.unpack(value)
                found = _Row(
                    int(key), row["at"] / 1000, row["op"], "blank" in row, row.get("spill")
                )
        except UNREADABLE:
            # Assume the worst: the row is as new as the newest record, and still holds text.
            found = _Row(int(key), snapshot.state.at, "", is_blank=False, spill=None)
        yield found
        if int(key) >= snapshot.head.floor:
            return
