"""Checks the memories that a model proposes, and merges those that pass. This module is pure."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from threadkeep.core.entry import Entry, well_formed
from threadkeep.memories import lineage, rules
from threadkeep.memories.rules import Kind, SourceMessage, UserMemory, Value

_PER_REPLY = 50


class Citation(BaseModel):
    model_config = ConfigDict(json_schema_extra={"additionalProperties": False})

    seq: int
    quote: str


class Proposal(BaseModel):
    model_config = ConfigDict(json_schema_extra={"additionalProperties": False})

    kind: Kind
    text: str
    sources: list[Citation]
    repeats: int | None
    replaces: int | None


class Proposals(BaseModel):
    model_config = ConfigDict(json_schema_extra={"additionalProperties": False})

    memories: list[Proposal]


class Finding(NamedTuple):
    """A proposal whose quotations were found in the messages that it cites."""

    kind: Kind
    value: Value
    repeats: UserMemory | None
    replaces: UserMemory | None
    inherited: Sequence[SourceMessage]
    """The sources of what the text takes from the memory that it repeats or replaces."""

    @property
    def memory(self) -> UserMemory:
        """Return the finding as a memory of its own, with no id yet."""
        return UserMemory("", self.kind, (lineage.with_sources(self.value, self.inherited),))


def findings(
    proposals: Iterable[Proposal],
    entries: Mapping[int, Entry],
    known: Mapping[int | None, UserMemory],
    source: Callable[[int], SourceMessage],
) -> list[Finding]:
    """Keep each proposal whose quotations all occur in messages that its kind may come from."""
    found = []
    for proposal in list(proposals)[:_PER_REPLY]:
        text, cited = well_formed(proposal.text).strip(), proposal.sources
        fits = 0 < len(text) <= rules.TEXT_CHARACTERS and 0 < len(cited) <= rules.SOURCES
        if fits and all(_supports(entries.get(c.seq), c.quote, proposal.kind) for c in cited):
            seqs = sorted({citation.seq for citation in cited})
            at = max(entries[seq].created_at for seq in seqs)
            value = Value(text, tuple(map(source, seqs)), at, at)
            repeats, replaces = known.get(proposal.repeats), known.get(proposal.replaces)
            old, said = replaces or repeats, "\n".join(entries[seq].text for seq in seqs)
            inherited = lineage.inherited(old.values, value, said) if old else []
            # A profile comes only from the user's own words, so it must not inherit from another
            # kind of memory, whose sources can be any message.
            inherits_other_kind = old and inherited and old.kind != proposal.kind
            if not (proposal.kind == "profile" and inherits_other_kind):
                found.append(Finding(proposal.kind, value, repeats, replaces, inherited))
    return found


def _supports(entry: Entry | None, quote: str, kind: Kind) -> bool:
    if entry is None or not rules.can_be_source(kind, entry):
        return False
    if kind == "fact" and entry.role == "assistant" and not entry.results:
        return False
    said = rules.own_words(entry) if kind == "profile" else entry.text
    return bool(_letters(quote)) and _letters(quote) in _letters(said)


def _letters(text: str) -> str:
    """Keep only letters and digits, because models quote with their own spacing and punctuation."""
    return "".join(filter(str.isalnum, text.casefold()))


def merge(memories: dict[str, UserMemory], finding: Finding, new_id: str) -> None:
    """Add the finding as a new memory, or let it confirm or replace one with the same subject."""
    value = finding.value
    new = finding.memory._replace(id=new_id)

    def stored_now(shown: UserMemory | None) -> UserMemory | None:
        memory = memories.get(shown.id) if shown else None
        return memory if memory and memory.subject == new.subject else None

    replaced, repeated = stored_now(finding.replaces), stored_now(finding.repeats)
    if repeated and finding.repeats and repeated.current.text != finding.repeats.current.text:
        return  # It has been corrected since the model saw it.
    same = next(iter(rules.duplicates(new, memories.values())), None if replaced else repeated)
    if same:
        memories[same.id] = rules.repeated(same, value.sources, value.confirmed_at)
    elif any(rules.has_statement(memory, value) for memory in memories.values()):
        return
    elif replaced:
        memories[replaced.id] = rules.contradicted(replaced, new.current)
    elif rules.make_room(memories):
        memories[new.id] = new
