"""A user's memories in the store: pages on a shelf, and a row that lists the user."""

import logging
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import TypeVar

from threadkeep.concurrency import Cache
from threadkeep.core import limits, names
from threadkeep.core.errors import DamagedData, NewerData
from threadkeep.core.ports import Row
from threadkeep.log import codec
from threadkeep.log.service import Service, Snapshot
from threadkeep.memories import exclusions, pages, rules
from threadkeep.memories.rules import Fate, SourceMessage, UserMemory
from threadkeep.search.blob_list import (
    Blob,
    BlobList,
    Contents,
    Missing,
    NewBlob,
    Revision,
    Unreadable,
)
from threadkeep.search.parallel import fetch_all
from threadkeep.search.scopes import Identity, key_of, log_of, logs_of, unless_unreadable

logger = logging.getLogger("threadkeep")

T = TypeVar("T")

MemoriesById = dict[str, UserMemory]
Edit = Callable[[MemoriesById], object]
"""Changes the memories in place. It may be called more than once."""

_PAGE_NOTES = 100
_CACHE_BYTES = 16 * limits.MB


class _Pages:
    """Parsed pages. A page never changes, so a cached one is never stale."""

    def __init__(self, service: Service) -> None:
        self._cache: Cache[tuple[str, str], list[UserMemory]] = Cache(_CACHE_BYTES, _size)

    def get(self, blob_list: BlobList, blob: Blob) -> list[UserMemory]:
        return self._cache.get_or_make(
            (blob_list.name, blob.name), lambda: blob_list.load(blob, pages.load)
        )


class UserMemories:
    """`user` is the user's storage name."""

    def __init__(self, service: Service, user: str) -> None:
        self._service, self.user = service, user
        self.blob_list = BlobList(service, f"{user}/memories")
        self._listing = _users(names.tenant_of(user)), key_of(user)

    def read(self) -> list[UserMemory]:
        """All that is stored, oldest first. Show only what `standing` leaves of it."""
        revision = self.blob_list.read(expected=self._is_listed)
        with self._reporting_damage():
            return [note for page in self.blob_list.using(self._pages, revision) for note in page]

    def standing(self, notes: Collection[UserMemory]) -> list[UserMemory]:
        """The memories as they stand now, without what the worker has yet to erase."""
        cited: dict[str, set[SourceMessage]] = {}
        for note in notes:
            for source in note.sources:
                cited.setdefault(source.conversation_id, set()).add(source)

        def look_up(id: str) -> dict[SourceMessage, Fate]:
            read = partial(unless_unreadable, self._service, log_of(self.user, names.digest(id)))
            if fates := read(lambda snapshot: {s: _fate(snapshot, s) for s in cited[id]}):
                return fates
            # A source that damage keeps from being read has not been erased.
            return {s: read(partial(_fate, source=s)) or s for s in cited[id]}

        fates = {
            s: fate
            for found in fetch_all(self._service, look_up, cited)
            for s, fate in found.items()
        }
        return [left for note in notes if (left := rules.surviving(note, fates.__getitem__))]

    def each_standing(self, notes: Iterable[UserMemory], batch: int) -> Iterator[UserMemory]:
        """Like `standing`, checking no more than is taken."""
        rest = iter(notes)
        while some := list(islice(rest, batch)):
            yield from self.standing(some)

    def twin_of(self, new: UserMemory, notes: MemoriesById) -> UserMemory | None:
        """The standing memory that already says this."""
        self.settle(notes, rules.twins(new, notes.values()))
        return next(iter(rules.twins(new, notes.values())), None)

    def settle(self, notes: MemoriesById, doubtful: Collection[UserMemory]) -> None:
        """Replace these memories by what stands of them."""
        left = {note.id: note for note in self.standing(doubtful)}
        for note in doubtful:
            if note.id not in left:
                del notes[note.id]
        notes.update(left)

    def change(self, user_id: str, edit: Edit) -> None:
        def decide(revision: Revision) -> Contents | None:
            contents = self._edited(edit, revision)
            if contents and not revision.blobs and revision.position:
                self._service.store.put(*self._listing, codec.pack({"id": user_id}))
            return None if tuple(contents) == revision.blobs else contents

        with self._reporting_damage():
            self.blob_list.change(decide)

    def clear(self) -> None:
        """Erase all of the memories, readable or not."""
        self.blob_list.erase(lambda revision: (), repairing=True)
        self._unlist_if_empty()

    def collect(self) -> None:
        """Remove what crashed writers left. With the list damaged, any page may be a live one."""
        with suppress(Unreadable):
            self.blob_list.collect()

    def _is_listed(self) -> bool:
        return self._service.store.get(*self._listing) is not None

    def _unlist_if_empty(self) -> None:
        revision, store, (users, key) = self.blob_list.read(), self._service.store, self._listing
        if revision.position and not revision.blobs and (row := store.get(users, key)) is not None:
            store.delete(users, [key])
            # A writer that listed the user just before must lose its claim, or be listed again.
            self.blob_list.change(lambda revision: revision.blobs)
            if self.blob_list.read().blobs:
                store.put(users, key, row)
            store.purge()

    def delete(self, id: str) -> None:
        """Erase a memory for good: its messages are not read for memories again."""

        def edit(notes: MemoriesById) -> None:
            for source in notes.pop(id).sources if id in notes else ():
                log = log_of(self.user, names.digest(source.conversation_id))
                identity = Identity(source.epoch, source.created_at)
                exclusions.exclude(self._service, log, identity, source.seq, source.seq)

        with self._reporting_damage():
            self.blob_list.erase(partial(self._edited, edit))
        self._unlist_if_empty()

    def scrub(self, log: str) -> None:
        """Erase what derives from messages that this log no longer has."""

        def edit(notes: MemoriesById) -> None:
            ids = {source.conversation_id for note in notes.values() for source in note.sources}
            own = {id for id in ids if names.digest(id) == key_of(log)}
            citing = (n for n in notes.values() if any(s.conversation_id in own for s in n.sources))
            self.settle(notes, list(citing))

        try:
            self.blob_list.erase(partial(self._edited, edit))
        except Unreadable:
            self.blob_list.erase(partial(self._salvaged, edit, log), repairing=True)
        self._unlist_if_empty()

    def reading(self, conversation_id: str, use: Callable[[Snapshot], T]) -> T:
        return self._service.using(log_of(self.user, names.digest(conversation_id)), use)

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except Unreadable as error:
            if error.newer:
                raise NewerData(f"this user's memories cannot be read: {error.newer}") from None
            raise DamagedData(
                f"this user's memories are damaged ({error} is missing or corrupt): "
                "restore them from a backup, or erase the user"
            ) from None

    def _pages(self, revision: Revision) -> list[list[UserMemory]]:
        return fetch_all(
            self._service, partial(self._service.part(_Pages).get, self.blob_list), revision.blobs
        )

    def _edited(self, edit: Edit, revision: Revision) -> Contents:
        """Only the pages that the edit changed are written anew."""
        before = self._pages(revision)
        return [
            revision.blobs[index]
            if [page] == before[index : index + 1]
            else NewBlob(pages.dump(page))
            for index, page in enumerate(_applied(edit, before))
            if page
        ]

    def _salvaged(self, edit: Edit, log: str, revision: Revision) -> Contents:
        """Like `_edited`, for erasing from memories that cannot all be read.

        A damaged page may hold the text that is to be erased, so it goes.
        """
        opaque: list[Blob] = []
        readable: list[tuple[Blob, codec.Json, list[UserMemory]]] = []
        for blob, page in self._intact_pages(revision):
            try:
                with codec.decoding(blob.name):
                    readable.append((blob, page, pages.load_known_fields(page)))
            except DamagedData:
                is_newer = isinstance(page.get("v"), int) and page["v"] > codec.VERSION
                if is_newer and not pages.mentions(page, key_of(log)):
                    opaque.append(blob)
                else:
                    logger.warning("erasing the unreadable page %s of %s", blob.name, self.user)
        after = _applied(edit, [notes for _, _, notes in readable])
        edited = (
            blob if notes == before else NewBlob(pages.rewritten(page, notes))
            for (blob, page, before), notes in zip(readable, after, strict=True)
            if notes
        )
        return [*edited, *opaque]

    def _intact_pages(self, revision: Revision) -> list[tuple[Blob, codec.Json]]:
        """Where the list is unreadable or names a missing page, the archive's own is used."""

        def load(blobs: Iterable[Blob], *, is_listed: bool) -> list[tuple[Blob, codec.Json]]:
            found = []
            for blob in blobs:
                try:
                    found.append((blob, self.blob_list.load(blob, dict, any_version=True)))
                except Unreadable as error:
                    if is_listed and isinstance(error, Missing):
                        raise
                    logger.warning("erasing the damaged page of memories %s", error)
            return found

        if not revision.is_flawed:
            with suppress(Missing):
                return load(revision.blobs, is_listed=True)
        logger.warning("listing the memories of %s again from the pages that are left", self.user)
        stamps = self.blob_list.stored()
        committed = (blob for blob, stamp in stamps.items() if stamp <= revision.position)
        return load(sorted(committed, key=stamps.__getitem__), is_listed=False)


def _applied(edit: Edit, before: Sequence[list[UserMemory]]) -> list[list[UserMemory]]:
    """The pages after the edit. Memories stay on their pages, and new ones go at the end."""
    notes = {note.id: note for page in before for note in page}
    edit(notes)
    after = [[notes.pop(note.id) for note in page if note.id in notes] for page in before]
    for note in notes.values():
        if not after or len(after[-1]) >= _PAGE_NOTES:
            after.append([])
        after[-1].append(note)
    return after


def new_id() -> str:
    return f"mem_{secrets.token_hex(12)}"


def source_of(snapshot: Snapshot, seq: int) -> SourceMessage:
    return SourceMessage(
        snapshot.head.id or "", seq, False, *Identity.of(snapshot.head), snapshot.head.removals
    )


def users(service: Service, tenant_slug: str, after: str | None, only: str | None) -> Iterator[str]:
    """The users who have memories stored, in a stable order."""
    partition = _users(tenant_slug)
    start = "" if after is None else f"{names.digest(after)}-"
    if only is None:
        for row in service.store.scan(partition, start=start):
            if (id := _user_id(service, tenant_slug, row)) is not None:
                yield id
    elif names.digest(only) >= start and service.store.get(partition, names.digest(only)):
        yield only


def _user_id(service: Service, tenant_slug: str, row: Row) -> str | None:
    """The id in a row of the list or, if that is damaged, in one of the user's conversations."""
    with suppress(DamagedData), codec.decoding(row.key):
        if names.digest(id := codec.unpack(row.value)["id"]) == row.key:
            return str(id)
    user = f"{tenant_slug}/u/{row.key}"
    for log in logs_of(service, user):
        owner = unless_unreadable(service, log, lambda snapshot: snapshot.head.user_id)
        if owner is not None and names.digest(owner) == row.key:
            return owner
    logger.warning("leaving %s out of the list of users, as the row with its id is damaged", user)
    return None


def _users(tenant_slug: str) -> str:
    return f"{tenant_slug}/remembered"


def _fate(snapshot: Snapshot, source: SourceMessage) -> Fate:
    head = snapshot.head
    if head.id is None or Identity.of(head) != (source.epoch, source.created_at):
        expired = any(old.expired and old.epoch == source.epoch for old in head.cleanups)
        # An erase leaves a tombstone. Only a store that expires logs itself takes epochs back.
        dropped = head.epoch < source.epoch + (head.id is not None)
        return "expired" if expired or dropped else "erased"
    if head.removals != source.removals:
        # Read as of the last append, so that an erase just before the deadline still counts.
        then = Snapshot(
            snapshot.service, snapshot.log, snapshot.state, snapshot.state.counters.appended_at
        )
        if head.hides(source.seq) or not any(then.entries(source.seq, source.seq)):
            return "erased"
    return source._replace(removals=head.removals) if snapshot.exists else "expired"


def _size(page: Iterable[UserMemory]) -> int:
    return sum(400 + len(v.text) + 200 * len(v.sources) for note in page for v in note.values)
