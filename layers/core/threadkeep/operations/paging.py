"""Fills one page of a listing, within limits on its count, its bytes and its time."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import inf
from typing import Generic, TypeVar

from threadkeep.core import limits

T = TypeVar("T")


@dataclass(frozen=True)
class FilledPage(Generic[T]):
    items: list[T]
    size: int
    """The bytes of `items`, as `size_of` measured them."""
    continue_after: T | None
    """The last item that was kept or filtered out, or None if no item is left to read."""

    @property
    def has_more(self) -> bool:
        return self.continue_after is not None


def fill_page(
    items: Iterable[T],
    limit: int | None,
    size_of: Callable[[T], int],
    *,
    max_bytes: int = limits.PAGE_BYTES,
    seconds: float = inf,
    wanted: Callable[[T], bool] = lambda item: True,
    keep_overflow: bool = False,
) -> FilledPage[T]:
    """Take the `wanted` items in order until the page reaches `limit`, `max_bytes` or `seconds`.

    Paging always advances: the first wanted item is kept whatever its size, and at least one item
    is read however long that takes. A page says that it has more only after seeing a further item.
    It can be empty and still have more, if `wanted` refused every item until the time ran out.

    The item that takes the page over `max_bytes` is left for the next page, unless `keep_overflow`
    is set. No item may be None.
    """
    deadline = time.monotonic() + seconds
    kept: list[T] = []
    size = 0
    previous: T | None = None
    for item in items:
        if previous is not None and time.monotonic() > deadline:
            return FilledPage(kept, size, previous)
        if wanted(item):
            new_size = size + size_of(item)
            too_large = (size if keep_overflow else new_size) > max_bytes
            if kept and (len(kept) == limit or too_large):
                return FilledPage(kept, size, previous)
            kept.append(item)
            size = new_size
        previous = item
    return FilledPage(kept, size, None)
