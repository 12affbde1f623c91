"""Finding exact values in text and in JSON, each with the key or the words that say what it is.

An exact value is one that a model could not guess: an id, a path, an address, an amount or a name
from code. It is recognised by its shape, so this works in any language.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal

from pydantic_core import from_json

from threadkeep.core.lines import one_line

# Scripts that have no spaces are left out, so that a value inside such a text stands alone.
_WORD = r"[0-9A-Za-z_\u00c0-\u052f]+"
# The first alternative skips ordinary words, for speed. The group holds what may be a value.
_CANDIDATE = re.compile(
    r"(?:[A-Za-z][a-z]*+[ \n,;(){}=]++)++"
    r"""|(https?://[^\s<>"'`)\]]{1,300}(?<![.,;:!?])"""
    rf"|[$€£¥#@~./]{{0,3}}{_WORD}(?:(?:[./@+-]{{1,4}}|(?<=\d):(?=\d)|(?<=\d),(?=\d{{3}}\b)){_WORD})*%?)"
)
# JSON that is cut short cannot be parsed, and its line breaks stay written as escapes.
_ESCAPED_BREAK = re.compile(r"\\[nrt]")
_DIGIT = re.compile(r"\d")
_FROM_CODE = re.compile(r"\w[/_.@]\w|[a-z][A-Z]")
_CAMEL_CASE = re.compile(r"[a-z][A-Z]")
_IN_ID = re.compile(r"[\d/@]")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_NUMBER = re.compile(r"[$€£¥-]?(\d{1,4}|[\d,]+,\d{3})(\.\d+)?%?|([\d-]{10}[T ])?\d+:\d\d[\d:.+Z-]*")
_KEY_WORD = re.compile(r"[^\W_][\w'-]*")
_LONGEST_VALUE = 200
_LONGEST_PHRASE = 60
_LONGEST_KEY = 40
_KEY_WORDS = 3

Value = tuple[str, str]
"""A key, which may be empty, and a value."""


def exact_in(text: str) -> list[str]:
    """The exact values in a text, without their keys."""
    return [word for word in _CANDIDATE.findall(text) if word and _is_exact(word)]


def is_number(value: str) -> bool:
    """Whether this is an amount, a count or a time, which means nothing without its key."""
    return bool(_NUMBER.fullmatch(value))


def is_camel_case(word: str) -> bool:
    return bool(_CAMEL_CASE.search(word))


def shape_of(value: str) -> Literal["id", "name", "date", "number", "plain"]:
    """An id is a code, a path or an address. A name is from code, such as `max_retries`."""
    if _DATE.fullmatch(value):
        return "date"
    if is_number(value):
        return "number"
    if " " in value or not exact_in(value):
        return "plain"
    return "id" if _IN_ID.search(value) or value.isupper() else "name"


def values_in(text: str) -> Iterator[Value]:
    """The values in a text. If it is JSON, every short field counts, whatever its shape."""
    fields = fields_of(text)
    if fields is None:
        yield from _in_prose(text, "")
        return
    for key, value in fields:
        if is_short(value):
            yield key, one_line(value)
        else:
            yield from _in_prose(value, key)


def is_short(value: str) -> bool:
    """Whether a field is one value, and not a text that holds some."""
    longest = _LONGEST_PHRASE if " " in value else _LONGEST_VALUE
    return len(value) <= longest and "\n" not in value


def fields_of(text: str) -> list[Value] | None:
    """The leaves of a JSON object or array, or None if the text is neither.

    A leaf has its own key, or its parent's as well where that alone tells it from another.
    """
    if text.lstrip()[:1] not in ("{", "["):
        return None
    try:
        leaves = list(_leaves(from_json(text), "", ""))
    except ValueError:
        return None
    parents: dict[str, set[str]] = defaultdict(set)
    for parent, key, _ in leaves:
        parents[key].add(parent)
    return [
        (_key(f"{parent}.{key}" if parent and len(parents[key]) > 1 else key), value)
        for parent, key, value in leaves
    ]


def _leaves(node: Any, parent: str, key: str) -> Iterator[tuple[str, str, str]]:
    if isinstance(node, dict):
        for name, child in node.items():
            if isinstance(child, dict | list) and _DIGIT.search(name) and _is_exact(name):
                yield parent, key, name  # The object is a table, and this is a record's id.
            yield from _leaves(child, key, name)
    elif isinstance(node, list):
        for child in node:
            yield from _leaves(child, parent, key)
    elif node is not None and node != "":
        yield parent, key, str(node).lower() if isinstance(node, bool) else str(node)


def _in_prose(text: str, field: str) -> Iterator[Value]:
    """A path or a name from code says what it is. An id or a number takes the words before it."""
    end = 0
    text = _ESCAPED_BREAK.sub("\n", text) if text.startswith(("{", "[", '"')) else text
    for match in _CANDIDATE.finditer(text):
        value = match[1]
        if not (value and _is_exact(value)):
            continue
        key = ""
        if _DIGIT.search(value) or not _FROM_CODE.search(value):
            before = text[max(end, match.start() - _LONGEST_KEY) : match.start()]
            key = " ".join(_KEY_WORD.findall(before.rpartition("\n")[2])[-_KEY_WORDS:])
        end = match.end()
        if key or not is_number(value):  # A bare number is most often a line number.
            yield key or (field if _DIGIT.search(value) else ""), value


def _is_exact(word: str) -> bool:
    if len(word) < 3 or len(word) > _LONGEST_VALUE or (word.isalpha() and word[1:].islower()):
        return False
    if _DIGIT.search(word):
        return True
    return len(word) >= 5 and (word.isupper() or bool(_FROM_CODE.search(word)))


def _key(text: str) -> str:
    return one_line(text)[-_LONGEST_KEY:]
