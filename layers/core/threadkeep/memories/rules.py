"""A memory, and how repeats, contradictions and erasure change it. Pure."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from threadkeep.core.entry import Entry
from threadkeep.core.lines import one_line

Kind = Literal["observation", "profile", "fact"]

TEXT_CHARACTERS = 2_000
SOURCES = 20
HISTORY = 20
PER_USER = 5_000


class SourceMessage(NamedTuple):
    conversation_id: str
    seq: int
    repeat: bool = False
    """The message only said it again, so the text does not derive from it."""
    epoch: int = 0
    created_at: float = 0.0
    """With the epoch, this tells the conversation from others that had its id."""
    removals: int = 0
    """The conversation's count when the message was last seen to exist."""


class Value(NamedTuple):
    text: str
    sources: tuple[SourceMessage, ...]
    stated_at: float
    confirmed_at: float

    @property
    def origins(self) -> list[SourceMessage]:
        """The sources that the text derives from. It is erased with any of them."""
        return [source for source in self.sources if not source.repeat]


class UserMemory(NamedTuple):
    """One memory."""

    id: str
    kind: Kind
    values: tuple[Value, ...]
    """Oldest first. The last is current, and the others are its history."""

    @property
    def current(self) -> Value:
        return self.values[-1]

    @property
    def sources(self) -> list[SourceMessage]:
        return [source for value in self.values for source in value.sources]

    @property
    def subject(self) -> tuple[Kind, str | None]:
        """Only memories of one subject merge. An observation is about its own conversation."""
        own = self.kind == "observation" and self.sources
        return self.kind, self.sources[0].conversation_id if own else None


Fate = SourceMessage | Literal["erased", "expired"]


def plain(text: str) -> str:
    """The text without the differences that do not make it another statement."""
    return one_line(text).casefold().rstrip(".!。 ")


def can_ground(kind: Kind, entry: Entry) -> bool:
    """Only the user's own words say who the user is."""
    return kind != "profile" or (entry.role == "user" and bool(own_words(entry)))


def own_words(entry: Entry) -> str:
    return "\n".join(part.text for part in entry.reading.parts if part.kind == "text")


def twins(new: UserMemory, notes: Iterable[UserMemory]) -> list[UserMemory]:
    text = plain(new.current.text)
    return [n for n in notes if plain(n.current.text) == text and n.subject == new.subject]


def make_room(notes: dict[str, UserMemory]) -> bool:
    """Say whether one more fits. At the limit, the stalest observation gives way."""
    if len(notes) < PER_USER:
        return True
    observations = [note for note in notes.values() if note.kind == "observation"]
    if observations:
        del notes[min(observations, key=lambda note: note.current.confirmed_at).id]
    return bool(observations)


def repeated(note: UserMemory, sources: Iterable[SourceMessage], at: float) -> UserMemory:
    """The memory, confirmed. It keeps the sources of its text and the latest repeats."""
    value = note.current
    known = {source[:2] for source in value.sources}
    merged = [*value.sources, *(s._replace(repeat=True) for s in sources if s[:2] not in known)]
    dropped = [source for source in merged if source.repeat][: max(len(merged) - SOURCES, 0)]
    kept = tuple(source for source in merged if source not in dropped)
    value = value._replace(sources=kept, confirmed_at=max(value.confirmed_at, at))
    return note._replace(values=(*note.values[:-1], value))


def corrected(note: UserMemory, value: Value) -> UserMemory:
    """The memory with this as its current value."""
    if value.text == note.current.text:
        return repeated(note, value.sources, value.confirmed_at)
    return note._replace(values=(*note.values[-HISTORY:], value))


def once_said(note: UserMemory, value: Value) -> bool:
    """Whether this very statement is in the memory, as when a job runs twice."""
    return any((old.text, old.stated_at) == (value.text, value.stated_at) for old in note.values)


def contradicted(note: UserMemory, value: Value) -> UserMemory:
    """The later statement is current, in whatever order the conversations were read."""
    if value.stated_at >= note.current.confirmed_at:
        return corrected(note, value)
    history = sorted((*note.values[:-1], value), key=lambda old: old.stated_at)
    return note._replace(values=(*history[-HISTORY:], note.current))


def surviving(note: UserMemory, fate: Callable[[SourceMessage], Fate]) -> UserMemory | None:
    """What is left once values that derive from erased messages are gone.

    Expiry takes observations along. The profile and facts stay, without their sources.
    """
    fatal = ("erased", "expired") if note.kind == "observation" else ("erased",)
    values = []
    for value in note.values:
        fates = [(source, fate(source)) for source in value.sources]
        if not any(now in fatal and not source.repeat for source, now in fates):
            sources = tuple(now for _, now in fates if isinstance(now, SourceMessage))
            values.append(value._replace(sources=sources))
    return note._replace(values=tuple(values)) if values else None
