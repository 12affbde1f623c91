"""Stores a framework's own message inside an `openai-chat` message with the same content.

Search, summaries, budgets and conversion read the outer message. The framework gets the inner one
back, unless a context has shortened or repaired the outer one. Long text and media are stored once.
"""

import base64
from collections.abc import Iterator
from typing import Any

from threadkeep.core import jsonvalue, names
from threadkeep.core.context.envelopes import FIELD, envelope_of
from threadkeep.core.entry import Message
from threadkeep.core.errors import NewerData
from threadkeep.formats import shapes

_VERSION = 1
_SHORTEST_SHARED = 48
# Encrypted reasoning is sent as an item of its own, which costs as much as this many characters.
_ITEM_LENGTH = 48
_URL_SAFE = str.maketrans("+/", "-_")


def pack(outer: Message, framework: str, inner: Any, hidden: int = 0) -> Message:
    """Return `outer` with an envelope that holds `inner`, the framework's message as JSON.

    A long string that is in both is replaced by null in `inner`, and its path is recorded. `hidden`
    is the length of the message's encrypted reasoning, which costs tokens too.
    """
    numbers = {text: number for number, text in enumerate(_long_strings(outer))}
    shared: list[list[Any]] = []

    def without_shared(node: Any, path: list[Any]) -> Any:
        if isinstance(node, dict):
            return {key: without_shared(value, [*path, key]) for key, value in node.items()}
        if isinstance(node, list):
            return [without_shared(value, [*path, index]) for index, value in enumerate(node)]
        if isinstance(node, str) and node in numbers:
            shared.append([numbers[node], *path])
            return None
        return node

    envelope = {"v": _VERSION, "framework": framework, "outer": digest(outer)}
    if hidden:
        envelope["hidden"] = hidden + _ITEM_LENGTH
    return {**outer, FIELD: {**envelope, "inner": without_shared(inner, []), "shared": shared}}


def unpack(message: Message, framework: str) -> Any:
    """Return the framework's own message, or None if it must be rebuilt from the outer one."""
    envelope = envelope_of(message)
    if envelope.get("framework") != framework:
        return None
    if envelope["v"] > _VERSION:
        raise NewerData("this message was stored by a later release: upgrade threadkeep")
    if envelope["outer"] != digest(message):
        return None
    strings = list(_long_strings(_outer(message)))
    inner = envelope["inner"]
    for number, *path, last in envelope["shared"]:
        node = inner
        for step in path:
            node = node[step]
        node[last] = strings[number]
    return inner


def digest(message: Message) -> str:
    """Return a hash of the message that ignores its envelope."""
    return names.fingerprint(jsonvalue.canonical(_outer(message)))


def tool_call(call_id: str | None, name: str, arguments: Any) -> Message:
    function = {"name": name, "arguments": shapes.as_text(arguments) or "{}"}
    return {"id": call_id, "type": "function", "function": function}


def reply(text: str, calls: list[Message], reasoning: str = "") -> Message:
    extras = {"tool_calls": calls, "reasoning_content": reasoning}
    message = {"role": "assistant", "content": text or (None if calls else "")}
    return message | {name: value for name, value in extras.items() if value}


def text_block(text: str) -> Message:
    return {"type": "text", "text": text}


def media_block(mime: str, *, url: str = "", data: bytes | str = "") -> Message:
    """Return a content block for an attachment that is given as a URL, bytes or base64."""
    encoded = base64.b64encode(data).decode() if isinstance(data, bytes) else data
    source = f"data:{mime};base64,{encoded}" if encoded else url
    if mime.startswith("image"):
        return {"type": "image_url", "image_url": {"url": source}}
    return {"type": "file", "file": {"file_data": source}}


def _outer(message: Message) -> Message:
    return {name: value for name, value in message.items() if name != FIELD}


def _long_strings(node: Any) -> Iterator[str]:
    """Yield the strings that an envelope may share with its outer message.

    Stored envelopes refer to them by index, so changing their order needs a new envelope version.
    """
    if isinstance(node, dict):
        node = [node[key] for key in sorted(node)]
    if isinstance(node, list):
        for value in node:
            yield from _long_strings(value)
    elif isinstance(node, str) and len(node) >= _SHORTEST_SHARED:
        yield node
        if node.startswith("data:"):
            data = node.partition(",")[2]
            yield data
            yield data.translate(_URL_SAFE)
