"""Which messages a corrected memory derives from, so that it is erased with them. Pure."""

from collections.abc import Iterable, Sequence

from threadkeep.concurrency import no_fork
from threadkeep.memories.rules import SourceMessage, UserMemory, Value


def inherited(earlier: Sequence[Value], value: Value, said: str) -> list[SourceMessage]:
    """The sources that a correction takes over. `said` is the text of the messages it cites.

    With no source of its own, it takes all. Otherwise it takes those of each earlier value that
    gave it a word which its own messages lack.
    """
    if not value.origins:
        return _origins(reversed(earlier))
    carried = _terms(value.text) - _terms(said) - _terms("user")
    givers = []
    for old in earlier:
        if given := carried & _contribution(old.text, value.text):
            givers.append(old)
            carried -= given
    return _origins(givers)


def with_sources(value: Value, sources: Iterable[SourceMessage]) -> Value:
    """The value, derived from these messages as well as its own."""
    merged: dict[tuple[str, int], SourceMessage] = {}
    for source in (*value.origins, *sources, *value.sources):
        merged.setdefault((source.conversation_id, source.seq), source)
    return value._replace(sources=tuple(merged.values()))


def linked(note: UserMemory) -> UserMemory:
    """The memory, with each value that has no source taken as a correction of those before it."""
    values: list[Value] = []
    for value in note.values:
        taken = _origins(reversed(values)) if not value.origins else []
        values.append(with_sources(value, taken) if taken else value)
    return note._replace(values=tuple(values))


def _origins(values: Iterable[Value]) -> list[SourceMessage]:
    return [source for value in values for source in value.origins]


def _contribution(old: str, new: str) -> set[str]:
    """When "Lives in Rome" contradicts "Lives in Oslo", the opening word only names the topic."""
    terms = _terms(old)
    if terms <= _terms(new):
        return terms
    words = old.casefold().removeprefix("the ").removeprefix("user ").split()
    return terms - _terms(words[0]) if len(words) > 1 else terms


def _terms(text: str) -> set[str]:
    with no_fork():
        from threadkeep.search import words

    return set(words.TELLING.analyze(words.prepared(text)))
