"""A list of immutable blobs that changes by compare-and-set, for data derived from messages.

This is what keeps erased text from coming back. A writer reads the list, then checks its sources,
then claims the next position. An eraser always takes a position, even with nothing to remove. So
a writer that checked before the erase either loses its claim or is seen by the eraser.
"""

import gzip
import random
import re
import secrets
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from threadkeep.core import jsonvalue, names
from threadkeep.core.errors import DamagedData, NewerData, Unavailable
from threadkeep.core.ports import Row
from threadkeep.log import codec
from threadkeep.log.journal import GRACE
from threadkeep.log.service import Service
from threadkeep.search.parallel import note_round_trip

T = TypeVar("T")

REVISIONS = "~"
"""Leads the key of an edition. Lower keys of the partition are free for other rows."""
_CONTENTION_SECONDS = 20
_SCANS = 3
_BLOB_NAME = re.compile(r"([0-9]+)\.[0-9a-f]+\.json\.gz")


class Unreadable(Exception):
    """A shelf's list or blob is damaged, missing, or from a later release.

    It is no DamagedData or MissingBlob, since those are taken to be about a conversation's log.
    """

    def __init__(self, what: str, newer: str | None = None) -> None:
        super().__init__(what)
        self.newer = newer
        """The message of a NewerData, if a later release is the cause."""


class Missing(Unreadable):
    """The blob is lost, or a newer edition has replaced it."""


class Blob(NamedTuple):
    name: str
    size: int = 0
    label: str = ""


class NewBlob(NamedTuple):
    value: codec.Json
    size: int = 0
    label: str = ""


class Build(NamedTuple):
    """An index gets a new one each time it is emptied to be made again from the logs."""

    id: str = ""
    is_unannounced: bool = False
    """The conversations have yet to be told to index themselves again."""


class Revision(NamedTuple):
    position: int = 0
    blobs: tuple[Blob, ...] = ()
    build: Build = Build()
    is_flawed: bool = False
    """The list could not be read. `blobs` is then empty, whatever the archive holds."""
    newer: str | None = None

    @classmethod
    def of(cls, row: Row) -> "Revision":
        position = int(row.key.removeprefix(REVISIONS))
        try:
            with codec.decoding(row.key):
                stored = codec.unpack(row.value)
                blobs = tuple(map(_load_blob, stored["blobs"]))
                codec.known(stored, ("v", "blobs", "build", "unannounced"))
        except (DamagedData, NewerData) as error:
            return cls(position, is_flawed=True, newer=_newer(error))
        build = Build(str(stored.get("build", "")), bool(stored.get("unannounced")))
        return cls(position, blobs, build)

    def row(self) -> Row:
        stored: codec.Json = {"blobs": [[b.name, b.size, b.label] for b in self.blobs]}
        if self.build.id:
            stored |= {"build": self.build.id, "unannounced": self.build.is_unannounced}
        return Row(f"{REVISIONS}{self.position:010}", codec.pack(stored))


def _load_blob(stored: list[Any]) -> Blob:
    name, size, label, *later = stored
    if not _BLOB_NAME.fullmatch(name):
        raise ValueError("not the name of a blob")
    if later:
        raise NewerData("this data has a longer list, from a later release: upgrade threadkeep")
    return Blob(name=name, size=int(size), label=str(label))


def _newer(error: Exception) -> str | None:
    return error.message if isinstance(error, NewerData) else None


def _stamp(name: str) -> int | None:
    """The position that a blob was written for."""
    stamp = name.partition(".")[0]
    return int(stamp) if stamp.isdecimal() else None


Contents = Sequence[Blob | NewBlob]


class BlobList:
    def __init__(self, service: Service, name: str) -> None:
        self._service, self.name = service, name
        self._store, self._archive = service.store, service.archive

    def read(self, *, expected: Callable[[], bool] = lambda: True) -> Revision:
        """The newest edition.

        The first edition lists nothing, so blobs with no edition show that it has been lost. To
        save looking for them, `expected` may say that the shelf should be empty.
        """
        if rows := self.rows():
            return Revision.of(rows[-1])
        if not (expected() and (stored := self.stored())):
            return Revision()
        for _ in range(_SCANS):  # a scan can miss both an edition and the one that replaces it
            if rows := self.rows():
                return Revision.of(rows[-1])
        return Revision(max(stored.values()), is_flawed=True)

    def stored(self) -> dict[Blob, int]:
        """The blobs in the archive, listed or not, with the positions they were written for."""
        stamps = ((name, _stamp(name)) for name in self._archive.names(self.name))
        return {Blob(name): stamp for name, stamp in stamps if stamp}

    def rows(self, start: str = REVISIONS) -> list[Row]:
        began = time.perf_counter()
        rows = list(self._store.scan(self.name, start=start, page=1000))
        note_round_trip(self._service, time.perf_counter() - began)
        return rows

    def load(self, blob: Blob, parse: Callable[[codec.Json], T], *, any_version: bool = False) -> T:
        data = self._archive.read(self.name, blob.name)
        if data is None:
            raise Missing(self._archive.locate(self.name, blob.name))
        try:
            with codec.decoding(blob.name):
                data = gzip.decompress(data)
                return parse(jsonvalue.decode(data) if any_version else codec.unpack(data))
        except (DamagedData, NewerData, EOFError, gzip.BadGzipFile, zlib.error) as error:
            where = self._archive.locate(self.name, blob.name)
            raise Unreadable(where, _newer(error)) from None

    def using(self, use: Callable[[Revision], T], revision: Revision | None = None) -> T:
        """Apply `use` to the newest edition, again if its blobs were replaced under it."""
        revision = revision or self.read()
        while True:
            if revision.is_flawed:
                raise Unreadable(f"the list in {self.name}", revision.newer)
            try:
                return use(revision)
            except Missing:
                stale, revision = revision, self.read()
                if revision == stale:
                    raise

    def change(
        self,
        decide: Callable[[Revision], Contents | None],
        *,
        build: Build | None = None,
        repairing: bool = False,
    ) -> None:
        """Commit what `decide` makes of the newest edition. It may decline with None.

        It can be called again even after its change has landed, so that must do no harm. Only
        with `repairing` is it given an edition that has a flaw.
        """

        def attempt(revision: Revision) -> bool:
            contents = decide(revision)
            if contents is not None and not revision.position:
                # Erasers pass over a shelf with no edition, so the first one is always empty.
                self._claim(revision, (), revision.build)
                return False
            return contents is None or self._claim(revision, contents, build or revision.build)

        deadline = time.monotonic() + _CONTENTION_SECONDS
        while not (attempt(self.read()) if repairing else self.using(attempt)):
            if time.monotonic() > deadline:
                raise Unavailable("too many writers on this user's data; try again")

    def erase(
        self,
        decide: Callable[[Revision], Contents],
        *,
        build: Build | None = None,
        repairing: bool = False,
    ) -> None:
        """Commit a change that removes text, and leave no copy of that text."""
        if self.read().position:
            self.change(decide, build=build, repairing=repairing)
            self.collect()
            # A writer that has lost its claim may yet write its blob, and die before removing it.
            self._service.wake_worker(names.subject_of(self.name), delay=GRACE)

    def collect(self) -> None:
        """Remove what crashed writers left."""
        if (revision := self.using(lambda revision: revision)).position:
            self._discard(self._archive.names(self.name), revision)
            self._store.purge()

    def _claim(self, revision: Revision, contents: Contents, build: Build) -> bool:
        began, position = time.monotonic(), revision.position + 1
        blobs = [self._write(b, position) if isinstance(b, NewBlob) else b for b in contents]
        row = Revision(position, tuple(blobs), build).row()
        self._store.insert(self.name, row.key, row.value)
        if not (rows := self.rows()):
            return False
        # A stalled writer can take a position that has been freed, so only the newest row counts.
        *older, newest = rows
        self._discard({blob.name for blob in (*revision.blobs, *blobs)}, Revision.of(newest))
        if older:
            self._store.delete(self.name, [old.key for old in older])
        if newest != row:
            time.sleep(random.uniform(0, min(2 * (time.monotonic() - began), 0.2)))
        return newest == row

    def _write(self, blob: NewBlob, position: int) -> Blob:
        name = f"{position}.{secrets.token_hex(4)}.json.gz"
        self._archive.write(self.name, name, gzip.compress(codec.pack(blob.value), 4, mtime=0))
        return Blob(name, blob.size, blob.label)

    def _discard(self, candidates: Iterable[str], newest: Revision) -> None:
        """A blob starts with the position it was written for. Past that, nothing can list it."""
        unlisted = set(candidates) - {blob.name for blob in newest.blobs}
        garbage = [n for n in unlisted if (at := _stamp(n)) and at <= newest.position]
        if garbage and not newest.is_flawed:
            self._archive.remove(self.name, garbage)
