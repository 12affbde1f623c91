"""The stored form of a page of memories.

Every stored field is named here, so renaming something in the code cannot change the format.
"""

from collections.abc import Iterable
from typing import Any

from threadkeep.core import names
from threadkeep.core.entry import well_formed
from threadkeep.log import codec
from threadkeep.log.codec import Json
from threadkeep.memories import lineage
from threadkeep.memories.rules import SourceMessage, UserMemory, Value

_LINKED = "linked"
"""Marks a page whose corrections list the sources of what they corrected."""


def dump(notes: Iterable[UserMemory]) -> Json:
    return {_LINKED: True, "memories": [_dump_note(note) for note in notes]}


def load(page: Json) -> list[UserMemory]:
    """Raises NewerData for a field or kind that this release does not know."""
    for row in codec.known(page, ("v", _LINKED, "memories"))["memories"]:
        codec.known({row["kind"]: None}, ("observation", "profile", "fact"))
        for value in codec.known(row, ("id", "kind", "values"))["values"]:
            codec.known(value, ("text", "sources", "stated_at", "confirmed_at"))
            for source in value["sources"]:
                codec.known(
                    source, ("conversation_id", "seq", "repeat", "epoch", "created_at", "removals")
                )
    return load_known_fields(page)


def load_known_fields(page: Json) -> list[UserMemory]:
    notes = [
        UserMemory(id=row["id"], kind=row["kind"], values=tuple(map(_load_value, row["values"])))
        for row in page["memories"]
    ]
    return notes if page.get(_LINKED) else [lineage.linked(note) for note in notes]


def rewritten(page: Json, notes: Iterable[UserMemory]) -> Json:
    """The page with only these memories. An unchanged one keeps what a later release added."""
    rows = dict(zip(load_known_fields(page), page["memories"], strict=True))
    memories = [rows.get(note) or _dump_note(note) for note in notes]
    return {"v": page["v"], _LINKED: page.get(_LINKED, False), "memories": memories}


def mentions(value: Any, log_key: str) -> bool:
    """Whether JSON of any shape holds the id of the conversation whose log has this key."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return any(mentions(item, log_key) for item in value)
    return isinstance(value, str) and log_key in (value, names.digest(well_formed(value)))


def _dump_note(note: UserMemory) -> Json:
    return {"id": note.id, "kind": note.kind, "values": [_dump_value(v) for v in note.values]}


def _dump_value(value: Value) -> Json:
    return {
        "text": value.text,
        "sources": [_dump_source(source) for source in value.sources],
        "stated_at": value.stated_at,
        "confirmed_at": value.confirmed_at,
    }


def _load_value(row: Json) -> Value:
    return Value(
        text=row["text"],
        sources=tuple(map(_load_source, row["sources"])),
        stated_at=row["stated_at"],
        confirmed_at=row["confirmed_at"],
    )


def _dump_source(source: SourceMessage) -> Json:
    return {
        "conversation_id": source.conversation_id,
        "seq": source.seq,
        "repeat": source.repeat,
        "epoch": source.epoch,
        "created_at": source.created_at,
        "removals": source.removals,
    }


def _load_source(row: Json) -> SourceMessage:
    return SourceMessage(
        conversation_id=row["conversation_id"],
        seq=row["seq"],
        repeat=row["repeat"],
        epoch=row["epoch"],
        created_at=row["created_at"],
        removals=row["removals"],
    )
