"""Draws the chart of a turn's time and charge on DynamoDB."""

from collections.abc import Mapping
from html import escape

from benchmarks.servers import ROOT

_WIDTH, _LABELS, _PANEL, _BAR, _TOP, _ROW = 820, 210, 300, 230, 70, 26
_PANELS = (("Milliseconds a turn", "{:.1f}"), ("Charge per million turns", "${:.2f}"))
_TITLE = "A turn on DynamoDB, 100 turns into a conversation (shorter is better)"


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def draw(rows: Mapping[str, tuple[float, float]]) -> None:
    height, bold = _TOP + _ROW * len(rows) + 10, 'font-weight="600"'
    shapes = [_text(16, 26, _TITLE, f'{bold} font-size="15"')]
    for row, name in enumerate(rows):
        shapes.append(_text(_LABELS - 12, _TOP + row * _ROW + 13, name, 'text-anchor="end"'))
    for panel, (heading, figure) in enumerate(_PANELS):
        left, longest = _LABELS + panel * _PANEL, max(pair[panel] for pair in rows.values())
        shapes.append(_text(left, _TOP - 12, heading, bold))
        for row, (name, pair) in enumerate(rows.items()):
            top, width = _TOP + row * _ROW, _BAR * pair[panel] / longest
            colour = "#0969da" if name.startswith("threadkeep") else "#afb8c1"
            shapes += [
                f'<rect x="{left}" y="{top}" width="{width:.1f}" height="17" fill="{colour}"/>',
                _text(left + width + 6, top + 13, figure.format(pair[panel])),
            ]
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" role="img"',
        '  font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">',
        f"<title>{_TITLE}</title>",
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
        *shapes,
        "</svg>\n",
    ]
    (ROOT / "docs/images/benchmark.svg").write_text("\n".join(lines))
