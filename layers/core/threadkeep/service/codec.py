"""The stored form of records and messages: format version 1, as docs/storage.md gives it."""

from dataclasses import asdict, fields
from typing import Any

from threadkeep.core import jsonvalue
from threadkeep.core.entry import Entry
from threadkeep.core.errors import DamagedData, NewerData
from threadkeep.core.head import Fallback, Head, Node, Pin, Receipt, Remains, Summarising
from threadkeep.core.state import Checkpoint, Record, Tally
from threadkeep.core.transcript import Summary
from threadkeep.formats import FORMATS

VERSION = 1
Json = dict[str, Any]

_BLANK = Head()


def pack(value: Json) -> bytes:
    return jsonvalue.encode({"v": VERSION, **value})


def unpack(data: bytes) -> Json:
    try:
        value: Json = jsonvalue.decode(data)
        is_newer = value["v"] > VERSION
    except (ValueError, KeyError, TypeError):
        raise DamagedData("a stored value is not the JSON that threadkeep writes") from None
    if is_newer:
        raise NewerData(
            f"this data has format version {value['v']} and this release reads up to {VERSION}: "
            "upgrade threadkeep"
        )
    return value


def dump_entry(entry: Entry, op: str | None = None, at: float | None = None) -> Json:
    """Leaves out what the enclosing record says, so that a usual turn fits one write unit."""
    row: Json = {"seq": entry.seq}
    if entry.append_id != op:
        row["op"] = entry.append_id
    if entry.created_at != at:
        row["created_at"] = entry.created_at
    if entry.agent is not None:
        row["agent"] = entry.agent
    row["format"], row["message"] = entry.format.name, entry.message
    return row


def load_entry(row: Json, op: str = "", at: float = 0.0) -> Entry:
    return Entry(
        row["seq"],
        row["message"],
        FORMATS[row["format"]],
        row.get("created_at", at),
        row.get("agent"),
        row.get("op", op),
    )


def dump_record(record: Record) -> Json:
    row: Json = {"at": round(record.at * 1000), "op": record.op}
    if record.checkpoint:
        row["head"] = _dump_head(record.checkpoint.head)
        row["tally"] = record.checkpoint.tally._asdict()
    if record.receipt:
        row["receipt"] = record.receipt
    if record.cause:
        row["cause"] = record.cause
    if record.entries:
        row["entries"] = [dump_entry(entry, record.op, record.at) for entry in record.entries]
    return row


def load_record(row: Json) -> Record:
    op, at = row["op"], row["at"] / 1000
    checkpoint = None
    if "head" in row:
        tally = row["tally"] | {
            "receipts": tuple(Receipt(*receipt) for receipt in row["tally"]["receipts"]),
            "checkpoint_ops": tuple(row["tally"]["checkpoint_ops"]),
        }
        checkpoint = Checkpoint(_load_head(row["head"]), Tally(**tally))
    entries = tuple(load_entry(entry, op, at) for entry in row.get("entries", ()))
    receipt = tuple(row.get("receipt", ())) or None
    return Record(op, at, checkpoint, entries, receipt, row.get("cause", ""))


def _dump_head(head: Head) -> Json:
    row = vars(head) | {
        "system": [dump_entry(entry) for entry in head.system],
        "pins": [[pin.seq, [dump_entry(entry) for entry in pin.group]] for pin in head.pins],
        "request": head.request and dump_entry(head.request),
        "summary": asdict(head.summary),
        "summarising": asdict(head.summarising),
    }
    names = (field.name for field in fields(Head))
    return {name: row[name] for name in names if getattr(head, name) != getattr(_BLANK, name)}


def _load_head(row: Json) -> Head:
    typed: Json = {
        "remains": tuple(Remains(*remains) for remains in row.get("remains", ())),
        "system": tuple(map(load_entry, row.get("system", ()))),
        "opening": tuple(row.get("opening", ())),
        "pins": tuple(Pin(seq, tuple(map(load_entry, rows))) for seq, rows in row.get("pins", ())),
        "request": load_entry(row["request"]) if "request" in row else None,
        "manifest": tuple(Node(*node) for node in row.get("manifest", ())),
        "hidden": tuple(map(tuple, row.get("hidden", ()))),
        "summary": Summary(**row.get("summary", {})),
        "fallbacks": tuple(Fallback(*fallback) for fallback in row.get("fallbacks", ())),
        "summarising": Summarising(**row.get("summarising", {})),
    }
    return Head(**row | typed)
