"""Helpers that several stores share."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import overload

from threadkeep.core.errors import NewerData
from threadkeep.core.ports import Row

LAYOUT = 1
"""The version of the stores' tables, keys and files. It is separate from the records' version."""

# These sort below and above every character that a key may hold.
_BELOW_KEYS, _ABOVE_KEYS = "!", "\x7f"


def check_layout(found: int, store: str) -> None:
    if found > LAYOUT:
        raise NewerData(
            f"This {store} store has layout version {found}, and this release reads up to "
            f"{LAYOUT}. Upgrade threadkeep."
        )


@overload
def millis(seconds: float) -> int: ...
@overload
def millis(seconds: None) -> None: ...
def millis(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * 1000)


def paged(
    fetch: Callable[[str, str], list[Row]], start: str, reverse: bool, page: int
) -> Iterator[Row]:
    """Scan page by page. `fetch(low, high)` returns the first page of `low <= key < high`."""
    low, high = start, _ABOVE_KEYS
    while True:
        rows = fetch(low, high)
        yield from rows
        if len(rows) < page:
            return
        if reverse:
            high = rows[-1].key
        else:
            low = rows[-1].key + _BELOW_KEYS


def roots_of(first_from: Callable[[str], str | None]) -> set[str]:
    """Return the first part of every partition's name, skipping from one root to the next.

    `first_from(low)` returns the lowest partition that is `>= low`, if there is one.
    """
    roots: set[str] = set()
    low = _BELOW_KEYS
    while (partition := first_from(low)) is not None:
        root, slash, _ = partition.partition("/")
        roots.add(root)
        # "0" follows "/", so one step skips every partition under the root.
        low = root + ("0" if slash else _BELOW_KEYS)
    return roots


def make_folder(folder: Path) -> None:
    """Make the folder and its missing parents, durably and private to the user."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync_folder(folder.parent)


def sync_folder(folder: Path) -> None:
    if os.name == "posix":  # Windows cannot open a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
