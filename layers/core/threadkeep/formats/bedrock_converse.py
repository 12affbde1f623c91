"""Amazon Bedrock's Converse API, as JSON: bytes are base64 text."""

import re
import zlib
from collections.abc import Sequence
from typing import Any

from threadkeep.core.errors import InvalidRequest
from threadkeep.core.parts import Media, Message, Part, Reading, Role
from threadkeep.formats import shapes
from threadkeep.formats.markers import MarkedFormat

_ROLES = ("system", "user", "assistant")
_MARKER = "cachePoint"
_OWN_KEYS = {"text", "toolUse", "toolResult", "reasoningContent", "image", "document", _MARKER}
_DOCUMENTS = {
    "pdf": shapes.PDF,
    "txt": "text/plain",
    "csv": "text/csv",
    "html": "text/html",
    "md": "text/markdown",
}
_EXTENSIONS = {mime: extension for extension, mime in _DOCUMENTS.items()}


class BedrockConverse(MarkedFormat):
    name = "bedrock-converse"
    single_step = True
    single_answer = True
    call_id = re.compile(r"[a-zA-Z0-9_.:-]{1,64}")
    binds_thinking = True

    def recognises(self, message: Message) -> bool:
        return any(
            "type" not in block and not _OWN_KEYS.isdisjoint(block)
            for block in shapes.content_items(message)
        )

    def read(self, message: Message) -> Reading:
        role, content = shapes.role_of(message, _ROLES), message.get("content")
        if role == "system":
            return shapes.read_system(content, _read_prompt_block)
        parts = shapes.read_blocks(content, "content", _read_block)
        return Reading(shapes.speaker("user" if role == "user" else "assistant", parts), parts)

    def write(self, role: Role, parts: Sequence[Part], original: Message | None) -> list[Message]:
        content = shapes.write_parts(parts, _write_block)
        if any("document" in b for b in content) and not any("text" in b for b in content):
            content.append({"text": "[document]"})  # A document is refused without some text.
        return [
            {**(original or {}), "role": "user" if role == "tool" else role, "content": content}
        ]

    def carries(self, media: Media, in_result: bool) -> bool:
        return bool(media.data) and (shapes.is_image(media) or media.mime in _EXTENSIONS)

    def system(self, messages: Sequence[Message]) -> Any:
        contents = (message["content"] for message in messages)
        return [b for c in contents for b in ([{"text": c}] if isinstance(c, str) else c)]

    def finish(self, messages: list[Message]) -> tuple[list[Message], list[str]]:
        """Roles must alternate."""
        joined: list[Message] = []
        role, content = None, None
        for message in messages:
            if message["role"] != role:
                role, content = message["role"], None
                joined.append(message)
                continue
            if content is None:
                content = list(joined[-1]["content"])
                joined[-1] = {**joined[-1], "content": content}
            content += message["content"]
        return joined, ["merged"] * (len(messages) - len(joined))

    def count_markers(self, message: Message) -> int:
        return sum(_MARKER in block for block in shapes.content_items(message))

    def marked(self, content: Any) -> Any:
        # A marker may not follow reasoning directly.
        if not content or "reasoningContent" in content[-1]:
            return content
        return [*content, {_MARKER: {"type": "default"}}]

    def unmarked(self, content: Any) -> Any:
        return [block for block in content if _MARKER not in block]


def _read_prompt_block(block: Message) -> Part | None:
    own = len(block) == 1 and block.keys() <= {"text", "guardContent", _MARKER}
    return _read_block(block) if own else None


def _read_block(block: Message) -> Part:
    if "type" in block:
        raise InvalidRequest("is not a field of a Converse block", "type")
    keys = _OWN_KEYS.intersection(block)
    if len(keys) > 1:
        raise InvalidRequest(f"cannot share a block with {max(keys)}", min(keys))
    key = next(iter(keys or block), "")
    value = block.get(key)
    match key:
        case "text" | "":
            return shapes.without_blanks([Part("text", shapes.string(value, key), block)])[0]
        case "toolUse":
            use = shapes.mapping(value, key)
            return shapes.call(block, use.get("toolUseId"), use.get("name"), use.get("input"), dict)
        case "toolResult":
            body = shapes.mapping(value, key).get("content")
            part = shapes.result(block, block[key].get("toolUseId"), body, _read_inner)
            part.failed = block[key].get("status") == "error"
            part.edited |= not isinstance(body, list)
            return part
        case "reasoningContent":
            hidden = len(shapes.optional_string(value, "redactedContent"))
            return Part(
                "thinking",
                shapes.optional_string(value, "reasoningText", "text"),
                block,
                hidden=hidden,
            )
        case "cachePoint":
            return Part("marker", raw=block)
        case "guardContent" if text := shapes.optional_string(value, "text", "text"):
            return Part("text", text, block, fixed=True)
        case "document" if text := _document_text(value):
            return Part("text", text, block, fixed=True)
        case "image" | "document" | "video" | "audio":
            form = shapes.optional_string(value, "format")
            mime = _DOCUMENTS.get(form, "") if key == "document" else f"{key}/{form}"
            data, name = (
                shapes.optional_string(value, "source", "bytes"),
                shapes.optional_string(value, "name"),
            )
            return shapes.attachment(block, Media(key, mime, data, name=name))
    return shapes.unknown_part(block, key)


def _document_text(document: Any) -> str:
    source = document.get("source") if isinstance(document, dict) else None
    pieces = shapes.content_items(source) if isinstance(source, dict) else []
    return shapes.optional_string(source, "text") or "\n".join(
        shapes.optional_string(p, "text") for p in pieces
    )


def _read_inner(block: Message) -> Part:
    return Part("text", shapes.dump(block["json"])) if "json" in block else _read_block(block)


def _write_block(part: Part) -> Message:
    if part.kind == "call":
        arguments = shapes.as_object(part.text, "input")
        return {"toolUse": {"toolUseId": part.id, "name": part.name, "input": arguments}}
    if part.kind == "result":
        text = part.text if part.text.strip() else '""'  # Blank text is refused.
        content = [{"text": text}, *map(_write_media, part.media)]
        status = {"status": "error"} if part.failed else {}
        return {"toolResult": {"toolUseId": part.id, "content": content, **status}}
    return _write_media(part.media[0]) if part.media else {"text": part.text}


def _write_media(media: Media) -> Message:
    source = {"bytes": media.data}
    if media.mime not in _EXTENSIONS:
        return {"image": {"format": media.mime.removeprefix("image/"), "source": source}}
    # Names must differ within a request, and take few characters.
    name = f"document {zlib.crc32(media.data.encode()):08x}"
    return {"document": {"format": _EXTENSIONS[media.mime], "name": name, "source": source}}
