"""Stored messages as items that are valid both in an OpenAI listing and as model input."""

import re
from dataclasses import replace
from itertools import islice

from threadkeep.core import names
from threadkeep.core.context.groups import MAX_STEP, group_at
from threadkeep.core.entry import Entry
from threadkeep.core.parts import Message, Part
from threadkeep.formats import FORMATS
from threadkeep.log.service import Snapshot

RESPONSES = FORMATS["openai-responses"]

# Input may leave these out, but a listing must have them.
_WITH_STATUS = (
    "message",
    "function_call",
    "function_call_output",
    "computer_call_output",
    "shell_call",
    "shell_call_output",
    "tool_search_call",
    "tool_search_output",
)
_CALL_ID_CHARACTERS = 64
_NOT_IN_NAME = re.compile(r"[^a-zA-Z0-9_-]")


def items_of(snapshot: Snapshot, entry: Entry) -> list[Message]:
    """One item for a Responses message. Another format's may give several, or none."""
    role, parts, malformed = entry.reading
    if entry.format is not RESPONSES:
        carried = (_carried(snapshot, entry, part) for part in parts if not part.flaw)
        return RESPONSES.write(role, [part for part in carried if part], None)
    item = entry.sendable[0]
    if malformed or any(part.edited and not part.fixed for part in parts):
        return RESPONSES.write(role, parts, item) or [item | {"content": []}]
    return [item]


def completed(item: Message, id: str) -> Message:
    """A copy with what the SDKs' item types require, and nothing else added."""
    kind = kind_of(item)
    item = item | {"id": id, "type": kind}
    if kind in _WITH_STATUS and item.get("status") is None:
        item["status"] = "completed"
    if kind.startswith("tool_search_") and item.get("execution") is None:
        item["execution"] = "client" if item.get("call_id") else "server"
    if kind == "reasoning" and item.get("summary") is None:
        item["summary"] = []
    if kind == "message":
        content = item.get("content")
        blocks = [{"type": "input_text", "text": content}] if isinstance(content, str) else content
        item["content"] = [_block(block, item["role"]) for block in blocks or ()]
    if kind == "function_call_output" and isinstance(item.get("output"), list):
        item["output"] = [_block(block, "tool") for block in item["output"]]
    return item


def kind_of(item: Message) -> str:
    kind: str = item.get("type") or "message"
    return kind


def _block(block: Message, role: str) -> Message:
    match block.get("type"):
        case "input_text" | "output_text" if role == "assistant":
            return block | {"type": "output_text", "annotations": block.get("annotations") or []}
        case "output_text":
            return {"type": "input_text", "text": block["text"]}
        case "input_image":
            return block | {"detail": block.get("detail") or "auto"}
    return block


def _carried(snapshot: Snapshot, entry: Entry, part: Part) -> Part | None:
    """The part without its provider's block. Thinking and cache markers mean nothing elsewhere."""
    media = tuple(each for each in part.media if RESPONSES.carries(each, part.kind == "result"))
    match part.kind:
        case "call" | "result":
            name = _NOT_IN_NAME.sub("_", part.name[:64]) or "tool"
            return Part(part.kind, part.text, None, _call_id(snapshot, entry, part), name, media)
        case "attachment" if media and entry.role == "user":
            return replace(part, raw=None)
        case "text" | "attachment":
            return Part("text", part.text) if part.text.strip() else None
        case "other" if entry.role == "user":
            return Part("text", part.text)
    return None


def _call_id(snapshot: Snapshot, entry: Entry, part: Part) -> str:
    if not part.id or entry.format.call_id is None:
        entry, part = _call_of(snapshot, entry, part)
    if not part.id:
        return f"call_{entry.seq}_{entry.reading.parts.index(part)}"
    return part.id if len(part.id) <= _CALL_ID_CHARACTERS else f"call_{names.digest(part.id)}"


def _call_of(snapshot: Snapshot, entry: Entry, part: Part) -> tuple[Entry, Part]:
    """The call that a result answers by its tool's name, or else the part itself."""
    if part.kind == "result":
        step = [entry]
        for earlier in islice(snapshot.entries(1, entry.seq - 1, reverse=True), MAX_STEP):
            if step[0].calls and not earlier.calls:
                break
            step.insert(0, earlier)
        for call, _, result in group_at(step, 0, set()).answers:
            if result is part:
                return next(caller for caller in step if call in caller.calls), call
    return entry, part
