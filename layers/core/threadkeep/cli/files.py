"""Reading the conversations in a file of JSON or JSON Lines."""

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

Item = tuple[str, dict[str, Any] | InvalidRequest]
"""A place in the file, and the conversation that is there or why there is none."""

_UNDECODED = re.compile("[\udc80-\udcff]")
_NEXT = re.compile(r"\S")
_decoder = json.JSONDecoder()


@contextmanager
def rereadable(file: io.BufferedReader) -> Iterator[io.BufferedReader]:
    """The file itself or, for a pipe, a temporary copy that only this user can read."""
    if file.seekable():
        yield file
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        copy.seek(0)
        yield cast(io.BufferedReader, copy)


def read(file: io.BufferedReader) -> Generator[Item, None, None]:
    """JSON Lines is read a line at a time. A file that spreads a value over lines is read whole."""
    text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), "surrogateescape")
    lines = (line.lstrip("\ufeff") for line in text)  # joined files have one at each seam
    ahead: list[str] = []
    number, is_first = 0, True
    try:
        while (line := ahead.pop(0) if ahead else next(lines, None)) is not None:
            number += 1
            if is_first and line.strip() and _is_open(line):
                ahead = _through_next_words(lines)
                if not _is_cut_short(line, "".join(ahead)):
                    line, ahead = "".join([line, *ahead, *lines]), []
            for place, found in _values(line, number):
                is_first = is_first and isinstance(found, InvalidRequest)
                yield place, found
    except UnicodeError:
        yield f"line {number + 1}", InvalidRequest(f"the text is not {text.encoding} from here on")
    finally:
        text.detach()


def _is_open(line: str) -> bool:
    """Whether the line is a correct start of a value that goes on."""
    try:
        json.loads(line)
    except (ValueError, RecursionError) as error:
        return isinstance(error, json.JSONDecodeError) and error.pos >= len(line.rstrip())
    return False


def _through_next_words(lines: Iterator[str]) -> list[str]:
    taken = []
    for line in lines:
        taken.append(line)
        if line.strip():
            break
    return taken


def _is_cut_short(line: str, following: str) -> bool:
    """Whether an open line is a bad one of JSON Lines: no conversation holds another."""
    try:
        return line.lstrip().startswith("{") and _is_conversation(json.loads(following))
    except (ValueError, RecursionError):
        return False


def _values(text: str, number: int) -> Iterator[Item]:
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
                InvalidRequest(_fault(error, number, text.count("\n", 0, start))),
            )
            return
        yield from _conversations(value, f"line {number}")


def _fault(error: Exception, number: int, lines_before: int) -> str:
    if isinstance(error, RecursionError):
        return f"nested more than {limits.JSON_DEPTH} levels deep"
    if not isinstance(error, json.JSONDecodeError):
        return f"not valid JSON: {error}"
    line = number + error.lineno - 1 - lines_before
    where = f"column {error.colno}" if line == number else f"line {line}, column {error.colno}"
    return f"not valid JSON: {error.msg.removesuffix(' at')} at {where}"


def _conversations(value: Any, place: str) -> Iterator[Item]:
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
