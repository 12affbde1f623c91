"""Stubs: what a context shows in place of old tool output and of large old arguments.

In an agent's run these take most of the room, and they are the easiest to get back. A stub keeps
the start of the text, and says where to fetch the rest.
"""

import json
from collections.abc import Callable
from typing import Any

from pydantic_core import from_json

# Below these sizes in tokens, a stub would save too little to be worth the loss.
SMALLEST_RESULT = 80
SMALLEST_ARGUMENTS = 120

_START_CHARACTERS = 60
_LONGEST_FIELD = 200
_LONGEST_ARGUMENTS = 1_000

WritePointer = Callable[[int, int], str]
"""Takes the start and the end of the missing text, and returns the note that stands for it."""


def result_stub(text: str, pointer: WritePointer) -> str:
    start = _start_of(text)
    return f"{start}{pointer(len(start), len(text))}"


def arguments_stub(text: str, pointer: WritePointer) -> str:
    """Keep the keys and the short values, so that the call still shows how the tool is used."""

    def shortened(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: shortened(item) for key, item in value.items()}
        if isinstance(value, list):
            return [shortened(item) for item in value]
        is_long = isinstance(value, str) and len(value) > _LONGEST_FIELD
        return _start_of(value) + pointer(0, len(text)) if is_long else value

    try:
        arguments = from_json(text, allow_inf_nan=False)
        stub = json.dumps(shortened(arguments), ensure_ascii=False, allow_nan=False)
    except ValueError:
        arguments, stub = None, text
    if isinstance(arguments, dict) and len(stub) <= _LONGEST_ARGUMENTS:
        return stub if len(stub) < len(text) - _LONGEST_FIELD // 2 else text
    return json.dumps({"shortened_arguments": result_stub(text, pointer)}, ensure_ascii=False)


def _start_of(text: str) -> str:
    """The first few words. It ends at a space, so that it shows no half of an id or a number."""
    start = text[:_START_CHARACTERS]
    return start[: max(start.rfind(" "), start.rfind("\n"), start.rfind(",")) + 1]
