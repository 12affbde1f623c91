"""A user's memories in the store: pages on a shelf, and a row that lists the user."""

import secrets
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import TypeVar

from threadkeep.concurrency import Cache
from threadkeep.core import limits, names
from threadkeep.memories import exclusions, rules
from threadkeep.memories.rules import Fate, Note, Source, Value
from threadkeep.search.parallel import fetch_all
from threadkeep.search.scopes import Life, key_of, log_of
from threadkeep.search.shelf import Blob, Contents, Edition, NewBlob, Shelf
from threadkeep.service import codec
from threadkeep.service.service import Conversation, Service

T = TypeVar("T")

Notes = dict[str, Note]
Edit = Callable[[Notes], object]
"""Changes the memories in place. It may be called more than once."""

_PAGE_NOTES = 100
_CACHE_BYTES = 16 * limits.MB


class _Pages:
    """Parsed pages. A page never changes, so a cached one is never stale."""

    def __init__(self, service: Service) -> None:
        self._cache: Cache[tuple[str, str], list[Note]] = Cache(_CACHE_BYTES, _size)

    def get(self, shelf: Shelf, blob: Blob) -> list[Note]:
        return self._cache.get_or_make(
            (shelf.name, blob.name), lambda: [_load(row) for row in shelf.load(blob)["memories"]]
        )


class Book:
    """`user` is the user's storage name."""

    def __init__(self, service: Service, user: str) -> None:
        self._service, self.user = service, user
        self.shelf = Shelf(service, f"{user}/memories")
        self._listing = _users(names.tenant_of(user)), key_of(user)

    def read(self) -> list[Note]:
        """All that is stored, oldest first. Show only what `standing` leaves of it."""
        return [note for page in self.shelf.using(self._pages) for note in page]

    def standing(self, notes: Collection[Note]) -> list[Note]:
        """The memories as they stand now, without what the worker has yet to erase."""
        cited: dict[str, set[Source]] = {}
        for note in notes:
            for source in note.sources:
                cited.setdefault(source.conversation_id, set()).add(source)

        def look_up(id: str) -> dict[Source, Fate]:
            return self.reading(id, lambda chat: {s: _fate(chat, s) for s in cited[id]})

        fates = {
            s: fate
            for found in fetch_all(self._service, look_up, cited)
            for s, fate in found.items()
        }
        return [left for note in notes if (left := rules.surviving(note, fates.__getitem__))]

    def each_standing(self, notes: Iterable[Note], batch: int) -> Iterator[Note]:
        """Like `standing`, checking no more than is taken."""
        rest = iter(notes)
        while some := list(islice(rest, batch)):
            yield from self.standing(some)

    def twin_of(self, new: Note, notes: Notes) -> Note | None:
        """The standing memory that already says this."""
        self.settle(notes, rules.twins(new, notes.values()))
        return next(iter(rules.twins(new, notes.values())), None)

    def settle(self, notes: Notes, doubtful: Collection[Note]) -> None:
        """Replace these memories by what stands of them."""
        left = {note.id: note for note in self.standing(doubtful)}
        for note in doubtful:
            if note.id not in left:
                del notes[note.id]
        notes.update(left)

    def change(self, user_id: str, edit: Edit) -> None:
        def decide(edition: Edition) -> Contents | None:
            contents = self._edited(edit, edition)
            if contents and not edition.blobs and edition.position:
                self._service.store.put(*self._listing, codec.pack({"id": user_id}))
            return None if tuple(contents) == edition.blobs else contents

        self.shelf.change(decide)

    def erase(self, edit: Edit) -> None:
        """Like `change`, and what the edit removes is then nowhere in the store."""
        self.shelf.erase(partial(self._edited, edit))
        edition, store, (users, key) = self.shelf.read(), self._service.store, self._listing
        if edition.position and not edition.blobs and (row := store.get(users, key)):
            store.delete(users, [key])
            # A writer that listed the user just before must lose its claim, or be listed again.
            self.shelf.change(lambda edition: edition.blobs)
            if self.shelf.read().blobs:
                store.put(users, key, row)
            store.purge()

    def delete(self, id: str) -> None:
        """Erase a memory for good: its messages are not read for memories again."""

        def edit(notes: Notes) -> None:
            for source in notes.pop(id).sources if id in notes else ():
                log = log_of(self.user, names.digest(source.conversation_id))
                life = Life(source.epoch, source.created_at)
                exclusions.exclude(self._service, log, life, source.seq, source.seq)

        self.erase(edit)

    def scrub(self, log: str) -> None:
        """Erase what derives from messages that this log no longer has."""

        def edit(notes: Notes) -> None:
            ids = {source.conversation_id for note in notes.values() for source in note.sources}
            own = {id for id in ids if names.digest(id) == key_of(log)}
            citing = (n for n in notes.values() if any(s.conversation_id in own for s in n.sources))
            self.settle(notes, list(citing))

        self.erase(edit)

    def reading(self, conversation_id: str, use: Callable[[Conversation], T]) -> T:
        return self._service.using(log_of(self.user, names.digest(conversation_id)), use)

    def _pages(self, edition: Edition) -> list[list[Note]]:
        return fetch_all(
            self._service, partial(self._service.part(_Pages).get, self.shelf), edition.blobs
        )

    def _edited(self, edit: Edit, edition: Edition) -> Contents:
        """Only the pages that the edit changed are written anew."""
        before = self._pages(edition)
        notes = {note.id: note for page in before for note in page}
        edit(notes)
        after = [[notes.pop(note.id) for note in page if note.id in notes] for page in before]
        for note in notes.values():
            if not after or len(after[-1]) >= _PAGE_NOTES:
                after.append([])
            after[-1].append(note)
        return [
            edition.blobs[index] if [page] == before[index : index + 1] else _page(page)
            for index, page in enumerate(after)
            if page
        ]


def new_id() -> str:
    return f"mem_{secrets.token_hex(12)}"


def source_of(chat: Conversation, seq: int, *, repeat: bool = False) -> Source:
    return Source(chat.head.id or "", seq, repeat, *Life.of(chat.head), chat.head.removals)


def users(service: Service, tenant_slug: str, after: str | None, only: str | None) -> Iterator[str]:
    """The users who have memories stored, in a stable order."""
    partition = _users(tenant_slug)
    start = "" if after is None else f"{names.digest(after)}-"
    if only is None:
        for row in service.store.scan(partition, start=start):
            yield codec.unpack(row.value)["id"]
    elif names.digest(only) >= start and service.store.get(partition, names.digest(only)):
        yield only


def _users(tenant_slug: str) -> str:
    return f"{tenant_slug}/remembered"


def _fate(chat: Conversation, source: Source) -> Fate:
    head = chat.head
    if head.id is None or Life.of(head) != (source.epoch, source.created_at):
        expired = any(old.expired and old.epoch == source.epoch for old in head.remains)
        # An erase leaves a tombstone. Only a store that expires logs itself takes epochs back.
        dropped = head.epoch < source.epoch + (head.id is not None)
        return "expired" if expired or dropped else "erased"
    if head.removals != source.removals:
        # Read as of the last append, so that an erase just before the deadline still counts.
        then = Conversation(chat.service, chat.log, chat.state, chat.state.tally.appended_at)
        if not any(then.entries(source.seq, source.seq)):
            return "erased"
    return source._replace(removals=head.removals) if chat.exists else "expired"


def _size(page: Iterable[Note]) -> int:
    return sum(400 + len(v.text) + 200 * len(v.sources) for note in page for v in note.values)


def _page(notes: Iterable[Note]) -> NewBlob:
    return NewBlob({"memories": [_dump(note) for note in notes]})


def _dump(note: Note) -> codec.Json:
    values = [v._asdict() | {"sources": [s._asdict() for s in v.sources]} for v in note.values]
    return note._asdict() | {"values": values}


def _load(row: codec.Json) -> Note:
    values = (v | {"sources": tuple(Source(**s) for s in v["sources"])} for v in row["values"])
    return Note(row["id"], row["kind"], tuple(Value(**value) for value in values))
