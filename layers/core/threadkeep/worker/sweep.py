"""Removing the rows and blobs that a conversation no longer needs."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from threadkeep.core.errors import DamagedData
from threadkeep.service import codec
from threadkeep.service.journal import GRACE, blank_row, key_of
from threadkeep.service.service import Conversation

_BATCH = 500


class _Row(NamedTuple):
    position: int
    at: float
    op: str
    is_blank: bool
    spill: str | None


def sweep(chat: Conversation) -> float | None:
    """Delete the released rows that are old enough. Return when the rest will be, if any are left.

    Blobs go before rows, so that for as long as erased text may be left, a row says so.
    """
    service, head = chat.service, chat.head
    has_erased = head.id is None or head.epoch > 1 or head.removals > 0  # else it is only idle
    erasing = waiting = False
    ripe: list[str] = []
    for row, later in pairwise(_rows(chat)):
        scrubbed = row.position < head.scrub_below
        # The later row's writer had seen this position taken, whatever this row's own time says.
        waiting = waiting or chat.now < later.at + GRACE
        if waiting and not scrubbed:
            break
        if scrubbed and has_erased and not erasing:
            erasing = True
            service.segments.collect(chat.log, head)
        if row.spill:
            service.blobs.remove(chat.log, [row.spill])
        if not waiting:
            ripe.append(key_of(row.position))
        elif not row.is_blank:
            service.store.put(chat.log, key_of(row.position), blank_row(row.at, row.op))
        if len(ripe) == _BATCH:
            _free(chat, ripe)
            ripe = []
    if ripe:
        _free(chat, ripe)
    if erasing:
        service.store.purge()
    return chat.now + GRACE if waiting else None


def _free(chat: Conversation, keys: list[str]) -> None:
    """Delete rows. A stalled writer may then take one's position, and die before it notices.

    So the log has to be swept again. A conversation with live messages will be, when it goes idle.
    """
    if not chat.state.spans or int(keys[0]) < chat.head.scrub_below:
        chat.service.sweep_later(chat.log)
    chat.service.store.delete(chat.log, keys)


def _rows(chat: Conversation) -> Iterator[_Row]:
    """The rows below the floor, and the one after them."""
    for key, value in chat.service.store.scan(chat.log, page=32):
        try:
            with codec.decoding(key):
                row = codec.unpack(value)
                found = _Row(
                    int(key), row["at"] / 1000, row["op"], "blank" in row, row.get("spill")
                )
        except DamagedData:
            # It is no newer than the newest record, and may still hold text.
            found = _Row(int(key), chat.state.at, "", is_blank=False, spill=None)
        yield found
        if int(key) >= chat.head.floor:
            return
