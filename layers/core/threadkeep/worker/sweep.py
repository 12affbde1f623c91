"""Removing the rows and blobs that a conversation no longer needs."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from threadkeep.core.errors import DamagedData
from threadkeep.log import codec
from threadkeep.log.journal import GRACE, blank_row, key_of
from threadkeep.log.service import Snapshot

_BATCH = 500


class _Row(NamedTuple):
    position: int
    at: float
    op: str
    is_blank: bool
    spill: str | None


def sweep(snapshot: Snapshot) -> float | None:
    """Delete the released rows that are old enough. Return when the rest will be, if any are left.

    Blobs go before rows, so that for as long as erased text may be left, a row says so.
    """
    service, head = snapshot.service, snapshot.head
    has_erased = head.id is None or head.epoch > 1 or head.removals > 0  # else it is only idle
    erasing = waiting = False
    ripe: list[str] = []
    for row, later in pairwise(_rows(snapshot)):
        scrubbed = row.position < head.scrub_below
        # The later row's writer had seen this position taken, whatever this row's own time says.
        waiting = waiting or snapshot.now < later.at + GRACE
        if waiting and not scrubbed:
            break
        if scrubbed and has_erased and not erasing:
            erasing = True
            service.segments.collect(snapshot.log, head)
        if row.spill:
            service.blobs.remove(snapshot.log, [row.spill])
        if not waiting:
            ripe.append(key_of(row.position))
        elif not row.is_blank:
            service.store.put(snapshot.log, key_of(row.position), blank_row(row.at, row.op))
        if len(ripe) == _BATCH:
            _free(snapshot, ripe)
            ripe = []
    if ripe:
        _free(snapshot, ripe)
    if erasing:
        service.store.purge()
    return snapshot.now + GRACE if waiting else None


def _free(snapshot: Snapshot, keys: list[str]) -> None:
    """Delete rows. A stalled writer may then take one's position, and die before it notices.

    So the log has to be swept again. A conversation with live messages will be, when it goes idle.
    """
    if not snapshot.state.live_records or int(keys[0]) < snapshot.head.scrub_below:
        snapshot.service.sweep_later(snapshot.log)
    snapshot.service.store.delete(snapshot.log, keys)


def _rows(snapshot: Snapshot) -> Iterator[_Row]:
    """The rows below the floor, and the one after them."""
    for key, value in snapshot.service.store.scan(snapshot.log, page=32):
        try:
            with codec.decoding(key):
                row = codec.unpack(value)
                found = _Row(
                    int(key), row["at"] / 1000, row["op"], "blank" in row, row.get("spill")
                )
        except DamagedData:
            # It is no newer than the newest record, and may still hold text.
            found = _Row(int(key), snapshot.state.at, "", is_blank=False, spill=None)
        yield found
        if int(key) >= snapshot.head.floor:
            return
