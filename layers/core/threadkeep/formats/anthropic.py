"""The Anthropic Messages API."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from threadkeep.core.parts import Media, Message, Part, Reading, Role
from threadkeep.formats import shapes
from threadkeep.formats.markers import MarkedFormat

_ROLES = ("system", "user", "assistant")
_OWN_BLOCKS = ("tool_use", "tool_result", "server_tool_use", "redacted_thinking")
_MARKER = "cache_control"


class Anthropic(MarkedFormat):
    name = "anthropic"
    call_id = re.compile(r"[a-zA-Z0-9_-]+")
    unique_calls = True
    binds_thinking = True

    def recognises(self, message: Message) -> bool:
        return any(
            block.get("type") in _OWN_BLOCKS
            or (block.get("type") in ("image", "document") and "source" in block)
            or (block.get("type") == "thinking" and "signature" in block)
            for block in shapes.content_items(message)
        )

    def read(self, message: Message) -> Reading:
        role, content = shapes.role_of(message, _ROLES), message.get("content")
        if role == "system":
            return shapes.read_system(content, _read_text)
        parts = shapes.without_blanks(shapes.read_content(content, _read_block))
        return Reading(shapes.speaker("user" if role == "user" else "assistant", parts), parts)

    def write(self, role: Role, parts: Sequence[Part], original: Message | None) -> list[Message]:
        content = shapes.text_or_blocks(parts, _write_block)
        return [
            {**(original or {}), "role": "user" if role == "tool" else role, "content": content}
        ]

    def carries(self, media: Media, in_result: bool) -> bool:
        return shapes.is_image(media) or shapes.is_pdf(media)

    def system(self, messages: Sequence[Message]) -> Any:
        contents = [message["content"] for message in messages]
        if all(isinstance(content, str) for content in contents):
            return "\n\n".join(contents)
        return [block for content in contents for block in _as_blocks(content)]

    def count_markers(self, message: Message) -> int:
        return sum(
            bool(block.get(_MARKER)) + self.count_markers(block)
            for block in shapes.content_items(message)
        )

    def marked(self, content: Any) -> Any:
        blocks = list(_as_blocks(content))
        for index in reversed(range(len(blocks))):
            if blocks[index].get("type") not in ("thinking", "redacted_thinking"):
                blocks[index] = {**blocks[index], _MARKER: {"type": "ephemeral"}}
                break
        return blocks

    def unmarked(self, content: Any) -> Any:
        if isinstance(content, list):
            return [self.unmarked(block) for block in content]
        if not isinstance(content, dict):
            return content
        return {
            key: self.unmarked(value) if key == "content" else value
            for key, value in content.items()
            if key != _MARKER
        }


def _as_blocks(content: Any) -> list[Message]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _read_text(block: Message) -> Part | None:
    if block.get("type") != "text":
        return None
    return shapes.without_blanks([Part("text", shapes.string(block.get("text"), "text"), block)])[0]


def _read_block(block: Message) -> Part:
    match kind := shapes.optional_string(block, "type"):
        case "tool_use":
            return shapes.call(block, block.get("id"), block.get("name"), block.get("input"), dict)
        case "tool_result":
            part = shapes.result(block, block.get("tool_use_id"), block.get("content"), _read_inner)
            part.failed = block.get("is_error") is True
            return part
        case "thinking":
            flaw = "" if shapes.optional_string(block, "signature") else "unsigned_thinking"
            return Part("thinking", shapes.optional_string(block, kind), block, flaw=flaw)
        case "redacted_thinking":
            return Part("thinking", raw=block, hidden=len(shapes.optional_string(block, "data")))
        case "document" if shapes.optional_string(block, "source", "type") == "text":
            text = shapes.optional_string(block, "source", "data")
            return Part("text", text, block, fixed=True)
        case "image" | "document" if shapes.optional_string(block, "source", "type") != "content":
            return shapes.attachment(block, _read_media(block))
    if words := _read_text(block):
        return words
    part = shapes.unknown_part(block, kind)
    part.embedded = tuple(_embedded(block))
    return part


def _read_media(block: Message) -> Media:
    is_document = block["type"] == "document"
    return Media(
        "document" if is_document else "image",
        shapes.optional_string(block, "source", "media_type") or shapes.PDF * is_document,
        shapes.optional_string(block, "source", "data"),
        shapes.optional_string(block, "source", "url"),
        shapes.optional_string(block, "title"),
    )


def _embedded(node: Any) -> Iterator[Media]:
    """Find the files within a block, such as a PDF that the provider's own tool has fetched."""
    if isinstance(node, list):
        for item in node:
            yield from _embedded(item)
    elif isinstance(node, dict):
        is_file = shapes.optional_string(node, "source", "type") in ("base64", "url", "file")
        if is_file and node.get("type") in ("image", "document"):
            yield _read_media(node)
        else:
            yield from _embedded([node.get("content"), node.get("source")])


def _read_inner(block: Message) -> Part:
    return _read_block(block) if "type" in block else Part("text", shapes.dump(block), edited=True)


def _write_block(part: Part) -> Message:
    if part.kind == "call":
        arguments = shapes.as_object(part.text, "input")
        return {"type": "tool_use", "id": part.id, "name": part.name, "input": arguments}
    if part.kind == "result":
        blocks = [{"type": "text", "text": part.text}, *map(_write_media, part.media)]
        content = blocks if part.media else part.text
        error = {"is_error": True} if part.failed and content else {}
        return {"type": "tool_result", "tool_use_id": part.id, "content": content, **error}
    return _write_media(part.media[0]) if part.media else {"type": "text", "text": part.text}


def _write_media(media: Media) -> Message:
    inline = {"type": "base64", "media_type": media.mime, "data": media.data}
    source = {"type": "url", "url": media.url} if media.url else inline
    return {"type": "image" if media.kind == "image" else "document", "source": source}
