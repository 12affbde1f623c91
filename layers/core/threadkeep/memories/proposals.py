"""What a model proposes to remember, and the checks that a proposal must pass. Pure."""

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
    """A proposal whose sources bear it out."""

    kind: Kind
    value: Value
    repeats: UserMemory | None
    replaces: UserMemory | None
    inherited: Sequence[SourceMessage]
    """The sources of what the text takes from the memory that it repeats or replaces."""

    @property
    def note(self) -> UserMemory:
        """The finding as a memory of its own, with no id yet."""
        return UserMemory("", self.kind, (lineage.with_sources(self.value, self.inherited),))


def findings(
    proposals: Iterable[Proposal],
    entries: Mapping[int, Entry],
    known: Mapping[int | None, UserMemory],
    source: Callable[[int], SourceMessage],
) -> list[Finding]:
    """Keep the proposals all of whose quotations are in messages that can ground their kind."""
    found = []
    for proposal in list(proposals)[:_PER_REPLY]:
        text, cited = well_formed(proposal.text).strip(), proposal.sources
        fits = 0 < len(text) <= rules.TEXT_CHARACTERS and 0 < len(cited) <= rules.SOURCES
        if fits and all(_bears_out(entries.get(c.seq), c.quote, proposal.kind) for c in cited):
            seqs = sorted({citation.seq for citation in cited})
            at = max(entries[seq].created_at for seq in seqs)
            value = Value(text, tuple(map(source, seqs)), at, at)
            repeats, replaces = known.get(proposal.repeats), known.get(proposal.replaces)
            old, said = replaces or repeats, "\n".join(entries[seq].text for seq in seqs)
            inherited = lineage.inherited(old.values, value, said) if old else []
            # Only the user's own words may reach the profile, and another kind's need not be.
            if not (old and inherited and proposal.kind == "profile" != old.kind):
                found.append(Finding(proposal.kind, value, repeats, replaces, inherited))
    return found


def _bears_out(entry: Entry | None, quote: str, kind: Kind) -> bool:
    if entry is None or not rules.can_ground(kind, entry):
        return False
    if kind == "fact" and entry.role == "assistant" and not entry.results:
        return False
    said = rules.own_words(entry) if kind == "profile" else entry.text
    return bool(_letters(quote)) and _letters(quote) in _letters(said)


def _letters(text: str) -> str:
    """Models quote with their own spacing and punctuation."""
    return "".join(filter(str.isalnum, text.casefold()))


def absorb(notes: dict[str, UserMemory], finding: Finding, new_id: str) -> None:
    """Add the finding, or let it confirm or supersede a memory of its own subject."""
    value = finding.value
    new = finding.note._replace(id=new_id)

    def still(shown: UserMemory | None) -> UserMemory | None:
        note = notes.get(shown.id) if shown else None
        return note if note and note.subject == new.subject else None

    replaced, repeated = still(finding.replaces), still(finding.repeats)
    if repeated and finding.repeats and repeated.current.text != finding.repeats.current.text:
        return  # it has been corrected since the model saw it
    same = next(iter(rules.twins(new, notes.values())), None if replaced else repeated)
    if same:
        notes[same.id] = rules.repeated(same, value.sources, value.confirmed_at)
    elif any(rules.once_said(note, value) for note in notes.values()):
        return
    elif replaced:
        notes[replaced.id] = rules.contradicted(replaced, new.current)
    elif rules.make_room(notes):
        notes[new.id] = new
