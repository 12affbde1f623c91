"""Turning messages into the items that a roll-up chooses from."""

from collections.abc import Iterable, Iterator
from itertools import filterfalse, islice
from typing import NamedTuple

from threadkeep.core.entry import Entry
from threadkeep.core.lines import day, one_line
from threadkeep.core.parts import Part
from threadkeep.core.rollup import layout
from threadkeep.core.rollup.items import GAP, Item, Section, passages
from threadkeep.core.rollup.values import Value, exact_in, fields_of, is_number, is_short, values_in

# Of a longer text, only the start and the end are read.
_READ_WORDS_CHARACTERS = 20_000
_READ_OUTPUT_CHARACTERS = 200_000
_VALUES_PER_CALL = 600
_OPEN_CALLS = 1_000
# How much of a call and its result is shown, in characters.
_SUBJECT = 48
_ARGUMENTS = 200
_COMMAND = 120
_OUTCOME = 100
_CONFIRMATION = 60


class _Exchange(NamedTuple):
    """A call and its result, with the seq of the result."""

    seq: int
    call: Part
    result: Part | None

    @property
    def arguments(self) -> list[Value]:
        fields = fields_of(self.call.text)
        return [("", self.call.text)] if fields is None else fields


def items_in(entries: Iterable[Entry]) -> Iterator[Item]:
    for found in _paired(entries):
        yield from _said_in(found) if isinstance(found, Entry) else _of_exchange(found)


def values_behind_stubs(step: Iterable[Entry]) -> tuple[list[Item], set[str]]:
    """Return the values in a step's calls and results, and those that its stub still shows."""
    items: list[Item] = []
    in_view: set[str] = set()
    for found in _paired(step):
        if isinstance(found, Entry):
            in_view.update(exact_in(_words_of(found)))
        else:
            arguments = found.arguments
            items += islice(_values_of(found, arguments), 1, None)
            in_view.update(exact_in(" ".join(value for _, value in arguments if is_short(value))))
    return items, in_view


def values_of_text(text: str) -> list[Item]:
    found = dict.fromkeys(values_in(_ends(text, _READ_OUTPUT_CHARACTERS)))
    return [
        layout.value_item(Item(0, place, "values", "", ""), key, value)
        for place, (key, value) in enumerate(found)
    ]


def _paired(entries: Iterable[Entry]) -> Iterator[Entry | _Exchange]:
    """Yield each message, after the exchanges that it completes. Unanswered calls come last."""
    waiting: dict[str, list[tuple[int, Part]]] = {}
    for entry in entries:
        for call in entry.calls:
            waiting.setdefault(call.id or call.name, []).append((entry.seq, call))
        for result in entry.results:
            key = result.id if result.id and result.id in waiting else result.name
            calls = waiting.pop(key, None) or [(entry.seq, Part("call", name=result.name))]
            # An id that is used again belongs to its newest call. Without ids, order decides.
            _, call = calls.pop(-1 if result.id else 0)
            if calls:
                waiting[key] = calls
            yield _Exchange(entry.seq, call, result)
        if len(waiting) > _OPEN_CALLS:
            waiting.clear()
        yield entry
    for calls in waiting.values():
        yield from (_Exchange(seq, call, None) for seq, call in calls)


def _words_of(entry: Entry) -> str:
    parts = (part for part in entry.reading.parts if part.kind in ("text", "attachment"))
    return "\n".join(_ends(part.text, _READ_WORDS_CHARACTERS) for part in parts)


def _said_in(entry: Entry) -> Iterator[Item]:
    section: Section = "notes" if entry.role == "assistant" else "user"
    source = "system" if entry.role == "system" else ""
    date = day(entry.created_at) if section == "user" else ""
    for place, text in passages(_words_of(entry)):
        yield Item(entry.seq, place, section, source, text, date=date)


def _of_exchange(exchange: _Exchange) -> Iterator[Item]:
    arguments, result = exchange.arguments, exchange.result
    if _is_action(exchange, arguments):
        source = layout.call_text(exchange.call.name, _all_of(arguments))
        yield Item(exchange.seq, 0, "actions", source, _outcome_of(result))
    yield from _values_of(exchange, arguments)


def _outcome_of(result: Part | None) -> str:
    if result is None:
        return "no result was recorded"
    if result.failed:
        return f"failed: {_clipped(result.text, _OUTCOME)}".strip()
    return _clipped(result.text, _CONFIRMATION)


def _is_action(exchange: _Exchange, arguments: list[Value]) -> bool:
    """Say whether a call changed something, or tried to, as far as its shape tells.

    A lookup sends little and gets much back. A change gets a short confirmation, or else the
    record that it has just sent. This holds whatever the tool is called.
    """
    result, sent = exchange.result, len(exchange.call.text)
    if result is None or result.failed or len(result.text) <= max(sent, _OUTCOME):
        return True
    echoed = sum(value in result.text for _, value in arguments[:20])
    return len(result.text) <= 5 * sent and echoed >= max(3, min(len(arguments), 20) * 0.7)


def _values_of(exchange: _Exchange, arguments: list[Value]) -> Iterator[Item]:
    """Yield the call alone, then the values of its arguments and of its result."""
    subject = _subject_of(arguments)
    start = Item(
        exchange.seq, 0, "values", layout.call_text(exchange.call.name, ", ".join(subject)), ""
    )
    yield start
    texts = {True: exchange.call.text, False: exchange.result.text if exchange.result else ""}
    found = dict.fromkeys(
        (in_call, key, value)
        for in_call, text in texts.items()
        for key, value in values_in(_ends(text, _READ_OUTPUT_CHARACTERS))
        if value not in subject
    )
    for place, (in_call, key, value) in enumerate(islice(found, _VALUES_PER_CALL), 1):
        yield layout.value_item(start._replace(place=place, in_call=in_call), key, value)


def _subject_of(arguments: list[Value]) -> list[str]:
    """Return the first few short arguments, which tell one call of a tool from another."""
    short = [value for _, value in arguments if is_short(value) and ": " not in value]
    subject: list[str] = []
    for value in short if len(arguments) == 1 else filterfalse(is_number, short):
        if subject and (len(arguments) > 4 or sum(map(len, subject)) + len(value) > _SUBJECT):
            break
        subject.append(value)
    return subject or ["…"] * (not short and bool(arguments))


def _all_of(arguments: list[Value]) -> str:
    """Write as many arguments as fit, the short ones first."""
    shown: list[str] = []
    left = _ARGUMENTS
    for key, value in sorted(arguments, key=lambda argument: not is_short(argument[1])):
        if not is_short(value):
            # A text of many lines is a file or a patch, whose start says little beside its path.
            value = "…" if shown and "\n" in value else _clipped(value, _COMMAND)
        text = f"{key}={value}" if key else value
        left -= len(text)
        if shown and left < 0:
            return ", ".join([*shown, "…"])
        shown.append(text)
    return ", ".join(shown)


def _ends(text: str, characters: int) -> str:
    half = characters // 2
    return text if len(text) <= characters else text[:half] + GAP + text[-half:]


def _clipped(text: str, width: int) -> str:
    """Return the start of a text on one line. It ends at a space, so as to show no half value."""
    line = one_line(text[: 8 * width])
    if len(line) <= width:
        return line
    return line[: line.rfind(" ", 0, width) + 1].rstrip() + "…"
