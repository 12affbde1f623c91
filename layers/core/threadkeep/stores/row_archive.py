"""An archive made of any store's rows."""

import secrets
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from itertools import groupby

from threadkeep.core.ports import DAMAGED, MAX_VALUE_BYTES, Row, Store

# As much as fits in a value once it is base64 in quotes.
_CHUNK_BYTES = (MAX_VALUE_BYTES - 2) // 4 * 3


class RowArchive:
    """Each write adds an edition of the blob, in chunks, and the newest whole edition counts.

    A chunk's key is `generation-writer.count.index`. The name is listed before the first chunk is
    written, so that whoever empties the folder also finds what a crashed write left. Until its
    first write has finished, a listed blob therefore reads as None.
    """

    def __init__(self, store: Store) -> None:
        self._store = store

    def write(self, folder: str, name: str, data: bytes) -> None:
        chunks = _chunks(folder, name)
        newest = next(self._store.scan(chunks, reverse=True, page=1), None)
        generation = int(newest.key.partition("-")[0]) + 1 if newest else 0
        offsets = range(0, max(len(data), 1), _CHUNK_BYTES)
        copy = f"{generation:010}-{secrets.token_hex(8)}.{len(offsets)}"
        self._store.put(_listing(folder), name, b"1")
        for index, offset in enumerate(offsets):
            value = b'"%s"' % b64encode(data[offset : offset + _CHUNK_BYTES])
            self._store.put(chunks, f"{copy}.{index:06}", value)
        # A remove that ran meanwhile took the name away.
        self._store.insert(_listing(folder), name, b"1")

        superseded = False
        for rows in self._copies(chunks):
            if superseded:
                self._store.delete(chunks, [row.key for row in rows])
            superseded = superseded or _whole(rows)

    def read(self, folder: str, name: str) -> bytes | None:
        # A write can finish and drop the old edition in mid-scan, so a scan that finds only
        # fragments is believed when the next finds the same ones.
        before: list[str] = []
        while True:
            fragments: list[str] = []
            for rows in self._copies(_chunks(folder, name)):
                if _whole(rows):
                    return b"".join(_decoded(row) for row in reversed(rows))
                fragments += (row.key for row in rows)
            if fragments == before:
                return None
            before = fragments

    def names(self, folder: str) -> list[str]:
        return [row.key for row in self._store.scan(_listing(folder), page=1000)]

    def remove(self, folder: str, names: Sequence[str]) -> None:
        # Chunks go first, so a crash leaves them listed; and again last, for a write in between.
        self._drop_chunks(folder, names)
        self._store.delete(_listing(folder), names)
        self._drop_chunks(folder, names)

    def locate(self, folder: str, name: str) -> str:
        return f"{folder}/{name}"

    def _copies(self, chunks: str) -> Iterator[list[Row]]:
        rows = self._store.scan(chunks, reverse=True, page=16)
        return (list(group) for _, group in groupby(rows, lambda row: row.key.rpartition(".")[0]))

    def _drop_chunks(self, folder: str, names: Sequence[str]) -> None:
        for name in names:
            chunks = _chunks(folder, name)
            for rows in self._copies(chunks):
                self._store.delete(chunks, [row.key for row in rows])


def _listing(folder: str) -> str:
    return f"{folder}/~blobs"


def _chunks(folder: str, name: str) -> str:
    return f"{folder}/{name}/~chunks"


def _decoded(chunk: Row) -> bytes:
    try:
        return b64decode(chunk.value[1:-1])
    except ValueError:
        return DAMAGED


def _whole(copy: list[Row]) -> bool:
    return len(copy) == int(copy[0].key.split(".")[1])
