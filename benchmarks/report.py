"""Prints results, and writes them into docs/performance.md."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from benchmarks.servers import ROOT

PAGE = ROOT / "docs/performance.md"


def table(name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Replace what stands between the markers `<!-- name -->` and `<!-- /name -->`."""
    lines = "\n".join(map(_row, [header, _rule(header), *rows]))
    print(f"\n{lines}\n", flush=True)
    _replace(f"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- /{name} -->)", f"\n{lines}\n\n")


def show(rows: Iterator[Sequence[object]]) -> None:
    """Print a table, whose first row is its header, as its rows come. The page is not changed."""
    header = next(rows)
    print()
    for row in chain([header, _rule(header)], rows):
        print(_row(row), flush=True)


def target(measure: str, goal: str, measured: str, *, met: bool) -> None:
    """Replace this measure's row in the table of targets."""
    line = _row([measure, goal, measured, "met" if met else "**missed**"])
    print(line, flush=True)
    _replace(f"(?m)^{re.escape(f'| {measure} |')}.*$", line)


def _rule(header: Sequence[object]) -> list[str]:
    return ["---", *["--:"] * (len(header) - 1)]


def _row(cells: Sequence[object]) -> str:
    return f"| {' | '.join(map(_cell, cells))} |"


def _cell(value: object) -> str:
    if not isinstance(value, int | float):
        return "" if value is None else str(value)
    return f"{value:,.{0 if isinstance(value, int) or value >= 100 else 1 if value >= 20 else 2}f}"


def _replace(pattern: str, new: str) -> None:
    page, found = re.subn(pattern, lambda _: new, PAGE.read_text())
    if found != 1:
        raise LookupError(f"{PAGE.name} has {found} places for {pattern}")
    PAGE.write_text(page)
