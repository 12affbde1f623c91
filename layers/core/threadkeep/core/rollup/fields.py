"""Reading the fields of JSON and of tables, each with a key that says whose field it is.

A record here is a row of a table, or one of a list of JSON objects. A field's key starts
with its record's id, as in `W1002/total`. Values are kept or dropped one by one, so without that a
field could be read as its neighbour's.
"""

import csv
import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from threadkeep.core.entry import well_formed
from threadkeep.core.lines import one_line
from threadkeep.core.rollup.values import LONGEST_KEY, Value, is_short, shape_of, values_in_prose

# A record with a longer id, such as a UUID, is named by its position in the list.
_LONGEST_RECORD_ID = 24
_LONGEST_HEADER = 2_000


class _Path(NamedTuple):
    """Where a field is: in which record, in which object, and under which key."""

    record: str = ""
    parent: str = ""
    key: str = ""


def values_in(text: str) -> Iterator[Value]:
    """Yield the values in a text. In JSON or a table, every short field counts as a value."""
    fields = fields_of(text) or _fields(_table_of(text))
    if not fields:
        yield from values_in_prose(text)
    for key, value in fields:
        if is_short(value):
            yield key, one_line(value)
        else:
            yield from values_in_prose(value, key)


def fields_of(text: str) -> list[Value] | None:
    """Return the fields of a JSON object or array, or None if the text is neither."""
    if text.lstrip()[:1] not in ("{", "["):
        return None
    try:
        # Numbers stay text, so that no digit is rounded or rewritten.
        return _fields(json.loads(text, parse_float=str, parse_int=str))
    except (ValueError, RecursionError):
        return None


def field_name(key: str) -> str:
    """Return a key without its record's id."""
    return key.rpartition("/")[2]


def _fields(tree: Any) -> list[Value]:
    """A field has its own key, and its parent's too where another parent has the same key."""
    leaves = list(_leaves(tree, _Path()))
    parents: dict[str, set[str]] = defaultdict(set)
    for path, _ in leaves:
        parents[path.key].add(path.parent)

    def key_of(path: _Path) -> str:
        key = (
            f"{path.parent}.{path.key}" if path.parent and len(parents[path.key]) > 1 else path.key
        )
        key = one_line(key)[-LONGEST_KEY:]
        return well_formed(f"{path.record}/{key}" if path.record else key)

    return [(key_of(path), well_formed(value)) for path, value in leaves]


def _leaves(node: Any, path: _Path) -> Iterator[tuple[_Path, str]]:
    if isinstance(node, dict):
        for name, child in node.items():
            if isinstance(child, dict | list) and shape_of(name) == "id":
                yield path, name  # The object holds records by their ids.
                yield from _leaves(child, _Path(record=one_line(name)))
            else:
                yield from _leaves(child, _Path(path.record, path.key, name))
    elif isinstance(node, list):
        for position, child in enumerate(node):
            if isinstance(child, dict) and len(node) > 1 and len(child) > 1:
                yield from _listed_record(child, path, position)
            else:
                yield from _leaves(child, path)
    elif node is not None and node != "":
        yield path, str(node).lower() if isinstance(node, bool) else str(node)


def _listed_record(
    record: dict[str, Any], path: _Path, position: int
) -> Iterator[tuple[_Path, str]]:
    """Yield a record's id under its plain key, then its other fields under that id."""
    texts = {key: value for key, value in record.items() if value and isinstance(value, str)}
    id_key = next((key for key in texts if shape_of(texts[key]) == "id"), next(iter(texts), ""))
    id = texts.get(id_key, "")
    if not id or len(id) > _LONGEST_RECORD_ID:
        yield from _leaves(record, path._replace(record=f"{path.record}[{position}]"))
        return
    yield _Path("", path.key, id_key), id
    rest = {key: value for key, value in record.items() if key != id_key}
    yield from _leaves(rest, path._replace(record=one_line(id)))


def _table_of(text: str) -> list[dict[str, str]]:
    """Return the rows of a text that is one table with a header: Markdown, TSV or CSV."""
    header = text[:_LONGEST_HEADER].lstrip().partition("\n")[0]
    separator = next((mark for mark in "|\t," if mark in header), None)
    if separator is None:
        return []
    lines = (line for line in text.splitlines() if line.strip("|-:+ \t"))
    rows: list[list[str]] = []
    try:
        for cells in csv.reader(lines, delimiter=separator, strict=True):
            if rows and len(cells) != len(rows[0]):
                return []
            rows.append([cell.strip() for cell in cells])
    except csv.Error:
        return []
    names = [name for name in rows[0] if name] if len(rows) > 2 else []
    is_header = len(set(names)) == len(names) > 1 and all(name[0].isalpha() for name in names)
    if not is_header or max(map(len, names)) > LONGEST_KEY:
        return []
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
