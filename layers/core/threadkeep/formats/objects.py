"""The providers' SDK objects, as the JSON that each provider accepts back."""

from base64 import b64encode, urlsafe_b64decode
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from threadkeep.core import limits
from threadkeep.core.entry import Message
from threadkeep.core.errors import InvalidRequest
from threadkeep.formats.shapes import blocks_of, loose

MessageLike = Mapping[str, Any] | BaseModel
Messages = MessageLike | Sequence[MessageLike]
"""A message or a list of them, each a dict or an SDK's object; or an SDK's whole response."""

# What the SDKs' parsing and streaming helpers add, and their APIs refuse.
_PARSED = dict.fromkeys(("parsed", "parsed_arguments", "parsed_output"), True)
_CLIENT_SIDE: dict[str, Any] = {
    **_PARSED,
    "content": {"__all__": _PARSED},
    "tool_calls": {"__all__": {"index": True, "function": _PARSED}},
}
# Where boto3 and google-genai hold bytes. Anywhere else, bytes are a mistake.
_BINARY = {"bytes", "redactedContent", "data", "thought_signature", "thoughtSignature"}
_MEDIA = ("image", "document", "video", "audio")


def as_messages(value: Messages, param: str) -> list[Message]:
    """Return copies, so that the caller may go on changing its own."""
    items: Sequence[Any] = value if isinstance(value, list | tuple) else [value]
    return [as_json(message, param) for item in items for message in _unwrapped(item)]


def as_json(value: Any, param: str) -> Any:
    try:
        return _copied(value)
    except RecursionError:
        message = f"{param} is nested more than {limits.JSON_DEPTH} levels deep"
        raise InvalidRequest(message, param) from None


def for_boto3(messages: Iterable[Message]) -> list[Any]:
    """Return `bedrock-converse` messages as boto3 takes them: bytes, and no field of others."""
    copies = [{"role": m["role"], "content": as_json(m["content"], "messages")} for m in messages]
    for message in copies:
        _decode(message["content"])
    return copies


def _decode(blocks: Any) -> None:
    """A tool's own JSON is left alone, whatever its keys are."""
    for block in blocks_of({"content": blocks}):
        for kind, body in block.items():
            if kind == "toolResult":
                _decode(body.get("content"))
            elif kind == "guardContent":
                _decode([body])
            elif kind == "reasoningContent" and (text := loose(body, "redactedContent")):
                body["redactedContent"] = urlsafe_b64decode(text)
            elif kind in _MEDIA and (text := loose(body, "source", "bytes")):
                body["source"]["bytes"] = urlsafe_b64decode(text)  # which takes either alphabet


def _unwrapped(item: Any) -> list[Any]:
    if type(item) is dict:
        is_converse = "stopReason" in item and loose(item, "output", "message", "role")
        return [item["output"]["message"] if is_converse else item]
    if not isinstance(item, BaseModel):
        return [item]
    match dict(item):
        case {"choices": [choice, *_]} if hasattr(choice, "message"):
            return [choice.message]
        case {"object": "response", "output": output}:
            return list(output)
        case {"stop_reason": _, "role": role, "content": content}:
            return [{"role": role, "content": content}]
        case {"candidates": [candidate, *_]} if candidate.content:
            return [candidate.content]
    return [item]


def _copied(value: Any, key: Any = None) -> Any:
    if type(value) is dict:
        return {k: item if type(item) is str else _copied(item, k) for k, item in value.items()}
    if isinstance(value, list | tuple):
        return [_copied(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes | bytearray) and key in _BINARY:
        return b64encode(value).decode()
    if isinstance(value, BaseModel):
        return value.model_dump(
            mode="json", by_alias=True, exclude_none=True, exclude=_CLIENT_SIDE, warnings=False
        )
    return _copied(dict(value)) if isinstance(value, Mapping) else value
