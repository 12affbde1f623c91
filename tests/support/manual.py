"""Extracts the Python code from the pages of the manual."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def script_of(page):
    """Join the page's ```python blocks into one script, so that they can build on each other."""
    return _at_their_lines(_blocks(page, "python"))


def fragments_of(page):
    """Return a script for each ```python fragment block. These use names they do not define."""
    return [_at_their_lines([block]) for block in _blocks(page, "python fragment")]


def _blocks(page, label):
    return re.finditer(rf"^ *```{label}\n(.*?)^ *```$", page.read_text("utf-8"), re.M | re.S)


def _at_their_lines(blocks):
    """Put blank lines in place of the prose, so that errors give the page's line numbers."""
    script = ""
    for block in blocks:
        script += "\n" * (block.string.count("\n", 0, block.start(1)) - script.count("\n"))
        script += textwrap.dedent(block[1])
    return script
