"""A store of JSON files, one per row, and an archive of plain files.

Writers take turns under one lock and rename finished files into place, so readers need no lock.

A row's file holds its wake time. The folder due/ is an index of small files that point to such
rows. A pointer is written before its row and removed after it, so a crash can leave a spare pointer
but never loses a wake-up.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from filelock import FileLock

from threadkeep.core.errors import Unavailable
from threadkeep.core.ports import DAMAGED, Row, Wake
from threadkeep.stores.common import LAYOUT, check_layout, make_folder, millis, sync_folder
from threadkeep.stores.file_names import ShardedFolder, place
from threadkeep.stores.forking import ForkSafe

_HEAD, _MIDDLE, _TAIL = b'{"wake_at": ', b', "value": ', b"}\n"


class _Stored(NamedTuple):
    value: bytes
    wake_at: int | None


class FileStore(ForkSafe):
    def __init__(self, folder: Path, prefix: str = "") -> None:
        super().__init__()
        self._folder = folder.absolute()
        self._base = f"{self._folder}/{quote(prefix)}"
        # There is only one temporary file, so the next writer clears whatever a crash left.
        self._temporary = Path(f"{self._base}threadkeep.tmp")
        self._due_index = ShardedFolder(f"{self._base}due", (4, 6, 8), ".json")
        self._checked = False

    def insert(
        self,
        partition: str,
        key: str,
        value: bytes,
        *,
        after: str | None = None,
        wake_at: float | None = None,
        expires_at: float | None = None,
    ) -> bool:
        if self.get(partition, key) is not None:
            return False  # The key is taken, so there is no need to wait for the lock.
        with self._writing():
            if self._load(partition, key) or (after and not self._load(partition, after)):
                return False
            self._save(partition, key, _Stored(value, millis(wake_at)))
            return True

    def put(self, partition: str, key: str, value: bytes, *, wake_at: float | None = None) -> None:
        with self._writing():
            self._save(partition, key, _Stored(value, millis(wake_at)), self._load(partition, key))

    def get(self, partition: str, key: str) -> bytes | None:
        with self._reading():
            row = self._load(partition, key)
        return row.value if row else None

    def scan(
        self, partition: str, *, start: str = "", reverse: bool = False, page: int = 100
    ) -> Iterator[Row]:
        with self._reading():
            for key in self._rows(partition).walk(start, reverse):
                if row := self._load(partition, key):
                    yield Row(key, row.value)

    def delete(self, partition: str, keys: Sequence[str]) -> None:
        with self._writing():
            wakes = [(key, row.wake_at) for key in keys if (row := self._load(partition, key))]
            self._unlink([self._rows(partition).path(key) for key, _ in wakes])
            self._unlink(
                [self._index_path(partition, key, at) for key, at in wakes if at is not None]
            )

    def partition_roots(self) -> set[str]:
        with self._reading():
            return {*ShardedFolder(f"{self._base}rows").walk()}

    def due(self, now: float, limit: int) -> list[Wake]:
        wakes: list[Wake] = []
        with self._reading():
            for name in self._due_index.walk():
                at = int(name.partition("_")[0])
                if len(wakes) == limit or at > millis(now):
                    break
                if pointer := _read(self._due_index.path(name)):
                    try:
                        partition, key = json.loads(pointer)
                    except (ValueError, TypeError):
                        continue  # Skip a damaged pointer. `redrive` finds its row.
                    wake = Wake(partition, key, at / 1000)
                    if self._row_due_at(wake) or self._confirm_or_drop(wake):
                        wakes.append(wake)
        return wakes

    def settle(self, wake: Wake) -> None:
        with self._writing():
            if row := self._row_due_at(wake):
                self._save(wake.partition, wake.key, _Stored(row.value, None), row)

    def purge(self) -> None:
        """Remove the temporary file that a crash may have left, as every write does."""
        with self._writing():
            pass

    def write(self, folder: str, name: str, data: bytes) -> None:
        with self._writing():
            self._replace(self._blobs(folder).path(name), data)

    def read(self, folder: str, name: str) -> bytes | None:
        with self._reading():
            return _read(self._blobs(folder).path(name))

    def names(self, folder: str) -> list[str]:
        with self._reading():
            return [*self._blobs(folder).walk()]

    def remove(self, folder: str, names: Sequence[str]) -> None:
        with self._writing():
            self._unlink([*map(self._blobs(folder).path, names)])

    def locate(self, folder: str, name: str) -> str:
        blobs = self._blobs(folder)
        return blobs.path(name) if name else f"{blobs.root}/"

    def _rows(self, partition: str) -> ShardedFolder:
        return ShardedFolder(place(f"{self._base}rows", partition), (2, 8), ".json")

    def _blobs(self, folder: str) -> ShardedFolder:
        return ShardedFolder(place(f"{self._base}archive", folder))

    def _index_path(self, partition: str, key: str, at: int) -> str:
        row = sha256(f"{partition} {key}".encode()).hexdigest()[:32]
        return self._due_index.path(f"{at:014}_{row}")

    def _row_due_at(self, wake: Wake) -> _Stored | None:
        """Return the wake-up's row, provided that it still has that wake time."""
        row = self._load(wake.partition, wake.key)
        return row if row and row.wake_at == millis(wake.at) else None

    def _confirm_or_drop(self, wake: Wake) -> bool:
        """Check under the lock whether a pointer is valid, and delete it if a crash left it.

        Without the lock, a pointer whose row is still being written looks the same as a stale one.
        """
        with self._writing():
            if self._row_due_at(wake):
                return True
            self._unlink([self._index_path(wake.partition, wake.key, millis(wake.at))])
            return False

    def _load(self, partition: str, key: str) -> _Stored | None:
        path = self._rows(partition).path(key)
        if (data := _read(path)) is None:
            return None
        at, _, rest = data.removeprefix(_HEAD).partition(_MIDDLE)
        if not (rest.endswith(_TAIL) and (at == b"null" or at.lstrip(b"-").isdigit())):
            return _Stored(DAMAGED, None)
        return _Stored(rest.removesuffix(_TAIL), None if at == b"null" else int(at))

    def _save(self, partition: str, key: str, row: _Stored, old: _Stored | None = None) -> None:
        path = self._rows(partition).path(key)
        if row.wake_at is not None:
            pointer = json.dumps([partition, key]).encode()
            self._replace(self._index_path(partition, key, row.wake_at), pointer)
        self._replace(path, _HEAD + json.dumps(row.wake_at).encode() + _MIDDLE + row.value + _TAIL)
        if old and old.wake_at is not None and old.wake_at != row.wake_at:
            self._unlink([self._index_path(partition, key, old.wake_at)])

    def _replace(self, path: str, data: bytes) -> None:
        """Write a file atomically and durably."""
        with open(
            self._temporary, "wb", opener=lambda to, flags: os.open(to, flags, 0o600)
        ) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        folder = Path(path).parent
        make_folder(folder)
        self._temporary.replace(path)
        sync_folder(folder)

    def _unlink(self, paths: list[str]) -> None:
        """Remove the files, and the folders that become empty, since their names hold ids."""
        folders = set()
        for path in map(Path, paths):
            with suppress(FileNotFoundError):
                path.unlink()
                folders.add(path.parent)
        for folder in folders:
            with suppress(OSError):
                while folder.parent != self._folder:
                    folder.rmdir()
                    folder = folder.parent
            sync_folder(folder)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            if not self._checked:
                self._check_layout()
            yield
        except OSError as error:
            raise Unavailable(f"Cannot use the folder {self._folder}: {error}") from error

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._reading(), self._exclusive():
            yield

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        lock = FileLock(f"{self._base}threadkeep.lock", mode=0o600)
        with self._lock, lock.acquire(timeout=30, poll_interval=0.001):
            try:
                yield
            finally:
                self._temporary.unlink(missing_ok=True)

    def _check_layout(self) -> None:
        path = f"{self._base}threadkeep.json"
        if layout := _read(path):
            check_layout(json.loads(layout)["layout"], "file")
        else:
            make_folder(self._folder)
            with self._exclusive():
                self._replace(path, json.dumps({"layout": LAYOUT}).encode())
        self._checked = True


def _read(path: str) -> bytes | None:
    try:
        return Path(path).read_bytes()
    except FileNotFoundError:
        return None
