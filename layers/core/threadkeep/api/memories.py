"""A user's long-term memories, by hand."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field

from threadkeep.api.conversations import Deleted
from threadkeep.api.operation import Id, Seq, Time, operation, time_of, user_for
from threadkeep.api.search import MENDED, Query
from threadkeep.api.users import AboutUser
from threadkeep.concurrency import no_fork
from threadkeep.core import limits, names
from threadkeep.core.entry import Entry
from threadkeep.core.errors import Conflict, InvalidRequest, NotFound, TooLarge
from threadkeep.core.reply import Reply
from threadkeep.memories import lineage, rules
from threadkeep.memories.book import Book, Notes, new_id, source_of
from threadkeep.memories.rules import Kind, Note, Source, Value
from threadkeep.search.scopes import life_in
from threadkeep.service.keys import Principal
from threadkeep.service.service import Conversation, Service


def _readable(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


Text = Annotated[
    str, Field(min_length=1, max_length=rules.TEXT_CHARACTERS), MENDED, AfterValidator(_readable)
]


class MemorySource(Reply):
    model_config = ConfigDict(extra="forbid")

    conversation_id: Id
    seq: Seq
    repeat: bool = Field(False, description="The message only said it again.")


Sources = Annotated[list[MemorySource], Field(max_length=rules.SOURCES)]


class MemoryValue(Reply):
    model_config = ConfigDict(extra="forbid")

    text: Text
    sources: Sources
    stated_at: Time
    confirmed_at: Time


class StoredMemory(MemoryValue):
    """Sent to `add_memory` as it is, this restores the memory."""

    id: str
    kind: Kind
    history: list[MemoryValue] = Field(description="Superseded values, oldest first.")


class MemoryPage(Reply):
    data: list[StoredMemory]
    has_more: bool


class MemoryListing(AboutUser):
    query: Query | None = Field(None, description="Only memories that match, best first.")
    kind: Kind | None = None
    after: Id | None = Field(None, description="The last id of the page before.")
    limit: int = Field(100, ge=1, le=limits.PAGE_ITEMS)


class NewMemory(AboutUser):
    kind: Kind
    text: Text
    source: MemorySource | None = Field(None, description="A message of this user's.")
    sources: Sources = Field([], description="Further sources.")
    id: Id | None = Field(None, description="To restore a memory. Default: a random one.")
    stated_at: Time | None = Field(None, description="Default: the source's time, or now.")
    confirmed_at: Time | None = None
    history: list[MemoryValue] = Field([], max_length=rules.HISTORY)


class AboutMemory(AboutUser):
    memory_id: Id


class MemoryUpdate(AboutMemory):
    text: Text | None = Field(None, description="The corrected text. Without it: a confirmation.")
    kind: Kind | None = None
    source: MemorySource | None = None


@operation("GET", "/v1/users/{user_id}/memories")
def list_memories(service: Service, caller: Principal, request: MemoryListing) -> MemoryPage:
    """List a user's memories by id or, with a query, best first."""
    book = _book(service, caller, request)
    notes = book.read()
    if request.query:
        with no_fork():
            from threadkeep.memories.matching import matching

        notes = matching(service, book, notes, request.query)
        ids = [note.id for note in notes]
        notes = notes[ids.index(request.after) + 1 :] if request.after in ids else notes
    else:
        notes = sorted(note for note in notes if note.id > (request.after or ""))
    wanted = (note for note in notes if request.kind in (None, note.kind))
    data: list[StoredMemory] = []
    size = 0
    for memory in map(_shown, book.each_standing(wanted, request.limit + 1)):
        size += len(memory.model_dump_json().encode())
        if len(data) == request.limit or size > limits.PAGE_BYTES:
            return MemoryPage(data=data, has_more=True)
        data.append(memory)
    return MemoryPage(data=data, has_more=False)


@operation("POST", "/v1/users/{user_id}/memories")
def add_memory(service: Service, caller: Principal, request: NewMemory) -> StoredMemory:
    """Add a memory, or restore an exported one. A repeat merges, so this is safe to retry."""
    book, id, now = _book(service, caller, request), request.id or new_id(), service.clock()
    cited = [request.source, *request.sources] if request.source else request.sources
    results: list[Note] = []

    def edit(notes: Notes) -> None:
        value = _value(book, request.kind, request.text, cited, now, request)
        history = (_value(book, request.kind, v.text, v.sources, now, v) for v in request.history)
        new = lineage.linked(Note(id, request.kind, (*history, value)))
        old = _earlier(book, notes, new, by_id=request.id is not None)
        if old is None:
            if not rules.make_room(notes):
                raise TooLarge(f"a user may have {rules.PER_USER:,} memories; delete some first")
            notes[id] = new
        elif request.id is None:
            notes[old.id] = rules.repeated(old, value.sources, value.confirmed_at)
        elif all(known.text != value.text for known in old.values):
            raise Conflict("id: another memory has this id", "id")
        results.append(notes[old.id if old else id])

    book.change(request.user_id, edit)
    return _shown(results[-1])


@operation("PATCH", "/v1/users/{user_id}/memories/{memory_id}")
def update_memory(service: Service, caller: Principal, request: MemoryUpdate) -> StoredMemory:
    """Correct a memory, keeping the old value as history. With no text, confirm it."""
    book, now = _book(service, caller, request), service.clock()
    results: list[Note] = []

    def edit(notes: Notes) -> None:
        note = _required(book, notes, request.memory_id)
        if request.kind not in (None, note.kind):
            note = note._replace(kind=request.kind)
            for source in note.sources:
                _checked(book, note.kind, source.conversation_id, source.seq, source.repeat)
        cited = [request.source] if request.source else []
        value = _value(book, note.kind, request.text or note.current.text, cited, now)
        if value.text != note.current.text:
            said = "\n".join(_message(book, s.conversation_id, s.seq)[1].text for s in cited)
            value = lineage.with_sources(value, lineage.inherited(note.values, value, said))
        at = max(now, note.current.confirmed_at)
        notes[note.id] = rules.corrected(note, value._replace(stated_at=at, confirmed_at=at))
        results.append(notes[note.id])

    book.change(request.user_id, edit)
    return _shown(results[-1])


@operation("DELETE", "/v1/users/{user_id}/memories/{memory_id}")
def delete_memory(service: Service, caller: Principal, request: AboutMemory) -> Deleted:
    """Erase a memory with its history. The messages that it came from stay."""
    book = _book(service, caller, request)
    _required(book, {note.id: note for note in book.read()}, request.memory_id)
    book.delete(request.memory_id)
    return Deleted(id=request.memory_id, object="memory.deleted")


def _book(service: Service, caller: Principal, request: AboutUser) -> Book:
    user_for(caller, request.user_id)
    return Book(service, names.user_name(names.slug(caller.tenant), request.user_id))


def _required(book: Book, notes: Notes, id: str) -> Note:
    for note in book.standing([notes[id]] if id in notes else []):
        return note
    raise NotFound("there is no such memory", "memory_id")


def _earlier(book: Book, notes: Notes, new: Note, *, by_id: bool) -> Note | None:
    if not by_id:
        return book.twin_of(new, notes)
    book.settle(notes, [notes[new.id]] if new.id in notes else [])
    return notes.get(new.id)


def _value(
    book: Book,
    kind: Kind,
    text: str,
    cited: Sequence[MemorySource],
    now: float,
    times: NewMemory | MemoryValue | None = None,
) -> Value:
    if len(cited) > rules.SOURCES:
        raise InvalidRequest(f"sources: a memory may have {rules.SOURCES}", "sources")
    found = dict(_checked(book, kind, s.conversation_id, s.seq, s.repeat) for s in cited)
    stated_at = max(found.values(), default=now)
    if times and times.stated_at:
        stated_at = times.stated_at.timestamp()
    confirmed_at = times.confirmed_at.timestamp() if times and times.confirmed_at else stated_at
    return Value(text, tuple(found), stated_at, confirmed_at)


def _checked(book: Book, kind: Kind, id: str, seq: int, repeat: bool) -> tuple[Source, float]:
    """The source, and the time of its message."""
    source, entry = _message(book, id, seq)
    if not rules.can_ground(kind, entry):
        raise InvalidRequest("source: a profile comes from the user's own words", "source")
    return source._replace(repeat=repeat), entry.created_at


def _message(book: Book, id: str, seq: int) -> tuple[Source, Entry]:
    def find(chat: Conversation) -> tuple[Source, Entry]:
        entry = next(chat.entries(seq, seq), None) if life_in(book.user, chat) else None
        if entry is None:
            raise InvalidRequest(f"source: this user has no message {seq} in {id!r}", "source")
        return source_of(chat, seq), entry

    return book.reading(id, find)


def _shown(note: Note) -> StoredMemory:
    *history, current = (
        MemoryValue(
            text=value.text,
            sources=[
                MemorySource(conversation_id=s.conversation_id, seq=s.seq, repeat=s.repeat)
                for s in value.sources[: rules.SOURCES]
            ],
            stated_at=time_of(value.stated_at),
            confirmed_at=time_of(value.confirmed_at),
        )
        for value in note.values
    )
    return StoredMemory(id=note.id, kind=note.kind, history=history, **dict(current))
