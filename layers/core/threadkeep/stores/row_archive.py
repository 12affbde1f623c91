"""An archive that keeps its blobs in the rows of any store."""

import secrets
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from itertools import groupby

from threadkeep.core.ports import DAMAGED, MAX_VALUE_BYTES, Row, Store

# This is the most that fits in a value after base64 encoding and quoting.
_CHUNK_BYTES = (MAX_VALUE_BYTES - 2) // 4 * 3


class RowArchive:
    """Splits each blob into chunks that fit a row.

    Each write adds a new version of the blob, and readers take the newest complete version. A
    chunk's key is `generation-writer.count.index`. The blob's name is listed before its first chunk
    is written, so that emptying the folder also removes what a crashed write left. A listed blob
    therefore reads as None until its first write has finished.
    """

    def __init__(self, store: Store) -> None:
        self._store = store

    def write(self, folder: str, name: str, data: bytes) -> None:
        chunks = _chunks(folder, name)
        newest = next(self._store.scan(chunks, reverse=True, page=1), None)
        generation = int(newest.key.partition("-")[0]) + 1 if newest else 0
        offsets = range(0, max(len(data), 1), _CHUNK_BYTES)
        version = f"{generation:010}-{secrets.token_hex(8)}.{len(offsets)}"
        self._store.put(_listing(folder), name, b"1")
        for index, offset in enumerate(offsets):
            value = b'"%s"' % b64encode(data[offset : offset + _CHUNK_BYTES])
            self._store.put(chunks, f"{version}.{index:06}", value)
        # List the name again, in case a concurrent remove has deleted it.
        self._store.insert(_listing(folder), name, b"1")

        superseded = False
        for rows in self._versions(chunks):
            if superseded:
                self._store.delete(chunks, [row.key for row in rows])
            superseded = superseded or _is_complete(rows)

    def read(self, folder: str, name: str) -> bytes | None:
        # A write can finish and delete the old version during a scan. So the blob counts as missing
        # only when two scans in a row find the same incomplete chunks.
        before: list[str] = []
        while True:
            fragments: list[str] = []
            for rows in self._versions(_chunks(folder, name)):
                if _is_complete(rows):
                    return b"".join(_decoded(row) for row in reversed(rows))
                fragments += (row.key for row in rows)
            if fragments == before:
                return None
            before = fragments

    def names(self, folder: str) -> list[str]:
        return [row.key for row in self._store.scan(_listing(folder), page=1000)]

    def remove(self, folder: str, names: Sequence[str]) -> None:
        # Chunks are deleted before the name, so that a crash leaves none unlisted. They are deleted
        # again afterwards, in case a write ran in between.
        self._drop_chunks(folder, names)
        self._store.delete(_listing(folder), names)
        self._drop_chunks(folder, names)

    def locate(self, folder: str, name: str) -> str:
        return f"{folder}/{name}"

    def _versions(self, chunks: str) -> Iterator[list[Row]]:
        """Yield the rows of each version of a blob, newest first, including incomplete ones."""
        rows = self._store.scan(chunks, reverse=True, page=16)
        return (list(group) for _, group in groupby(rows, lambda row: row.key.rpartition(".")[0]))

    def _drop_chunks(self, folder: str, names: Sequence[str]) -> None:
        for name in names:
            chunks = _chunks(folder, name)
            for rows in self._versions(chunks):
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


def _is_complete(version: list[Row]) -> bool:
    return len(version) == int(version[0].key.split(".")[1])
