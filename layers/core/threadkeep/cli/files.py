"""Reads the conversations in a file of JSON or JSON Lines."""

import io
import json
import re
import shutil
import tempfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any, cast

from threadkeep.core import limits
from threadkeep.core.errors import InvalidRequest

FileItem = tuple[str, dict[str, Any] | InvalidRequest]
"""A place in the file, such as "line 3", with the conversation or the error found there."""

_UNDECODED = re.compile("[\udc80-\udcff]")
_NEXT = re.compile(r"\S")
_decoder = json.JSONDecoder()


@contextmanager
def rereadable(file: io.BufferedReader) -> Iterator[io.BufferedReader]:
    """Yield a seekable file. A pipe is copied to a temporary file that only this user can read."""
    if file.seekable():
        yield file
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        copy.seek(0)
        yield cast(io.BufferedReader, copy)


def read(file: io.BufferedReader) -> Generator[FileItem, None, None]:
    """Yield each conversation in the file, or the error found in its place.

    JSON Lines is read a line at a time. A file whose first value spans several lines is read whole.
    """
    text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), "surrogateescape")
    lines = (line.lstrip("\ufeff") for line in text)  # concatenated files have several BOMs
    ahead: list[str] = []
    number, is_first = 0, True
    try:
        while (line := ahead.pop(0) if ahead else next(lines, None)) is not None:
            number += 1
            if is_first and line.strip() and _is_unfinished_json(line):
                ahead = _through_next_nonblank(lines)
                if not _is_cut_short(line, "".join(ahead)):
                    line, ahead = "".join([line, *ahead, *lines]), []
            for place, found in _values(line, number):
                is_first = is_first and isinstance(found, InvalidRequest)
                yield place, found
    except UnicodeError:
        yield f"line {number + 1}", InvalidRequest(f"the text is not {text.encoding} from here on")
    finally:
        text.detach()


def _is_unfinished_json(line: str) -> bool:
    """Say whether the line is valid JSON so far, but ends before its value does."""
    try:
        json.loads(line)
    except (ValueError, RecursionError) as error:
        return isinstance(error, json.JSONDecodeError) and error.pos >= len(line.rstrip())
    return False


def _through_next_nonblank(lines: Iterator[str]) -> list[str]:
    taken = []
    for line in lines:
        taken.append(line)
        if line.strip():
            break
    return taken


def _is_cut_short(line: str, following: str) -> bool:
    """Say whether an unfinished line is a truncated JSON Lines record, not the start of a value.

    It is if the following line is a whole conversation, since no conversation contains another.
    """
    try:
        return line.lstrip().startswith("{") and _is_conversation(json.loads(following))
    except (ValueError, RecursionError):
        return False


def _values(text: str, number: int) -> Iterator[FileItem]:
    """Yield the conversations in each JSON value of `text`, which starts at line `number`."""
    if stray := _UNDECODED.search(text):
        place = f"line {number + text.count(chr(10), 0, stray.start())}"
        yield place, InvalidRequest("the text is not UTF-8: save the file as UTF-8")
        return
    text, start, end = text.rstrip(), 0, 0
    while found := _NEXT.search(text, end):
        number, start = number + text.count("\n", start, found.start()), found.start()
        try:
            value, end = _decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            yield (
                f"line {number}",
                InvalidRequest(_describe_json_error(error, number, text.count("\n", 0, start))),
            )
            return
        yield from _conversations(value, f"line {number}")


def _describe_json_error(error: Exception, number: int, lines_before: int) -> str:
    if isinstance(error, RecursionError):
        return f"nested more than {limits.JSON_DEPTH} levels deep"
    if not isinstance(error, json.JSONDecodeError):
        return f"not valid JSON: {error}"
    line = number + error.lineno - 1 - lines_before
    where = f"column {error.colno}" if line == number else f"line {line}, column {error.colno}"
    return f"not valid JSON: {error.msg.removesuffix(' at')} at {where}"


def _conversations(value: Any, place: str) -> Iterator[FileItem]:
    if isinstance(value, list) and not (value and _is_conversation(value[0])):
        if value:
            yield place, {"messages": value}
    elif isinstance(value, list):
        for index, item in enumerate(value, 1):
            yield f"{place}, item {index}", _conversation(item)
    else:
        yield place, _conversation(value)


def _is_conversation(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and ("messages" in value or "memory" in value)
        and "role" not in value
    )


def _conversation(value: Any) -> dict[str, Any] | InvalidRequest:
    if _is_conversation(value):
        return dict(value)
    return InvalidRequest('expected an object with "messages", or an array of messages')
