"""The number of pages in a PDF, found in bounded time and memory whatever the file holds."""

import re
import zlib
from collections.abc import Iterator

_MOST_INFLATED = 32 << 20
_MOST_STREAMS = 50_000

_PAGE = re.compile(rb"/Type\s*+/Page(?![^\s/<>\[(%])")
_COUNT = re.compile(rb"/Count\s++(\d{1,9})(\s++\d++\s++R)?")
_STREAM = re.compile(rb">>\s*+stream\r?\n?")
_NOT_CONTENT = re.compile(rb"/(?:Type|Subtype|Length1|N)\b")  # Pictures, fonts, colour profiles.


def count_pages(data: bytes) -> int:
    """Return the pages, or for an encrypted or damaged file an estimate that leans high."""
    objects, contents, room = [data], 0, _MOST_INFLATED
    readable = True
    for number, (header, body) in enumerate(_streams(data)):
        if number == _MOST_STREAMS:
            return number
        contents += not _NOT_CONTENT.search(header)
        if readable and b"/ObjStm" in header and b"/Filter" in header:
            inflated = _inflated(body, room)
            objects.append(inflated)
            room -= len(inflated)
            readable = bool(inflated) and room > 0
    text = b"\n".join(objects)
    pages = sum(1 for _ in _PAGE.finditer(text))
    if not (readable and pages):
        return max(pages, contents, 1)  # A page that is not blank has a stream of content.
    # An edited file keeps the old versions of its pages, but its page tree has their number. A
    # number that is held in another object could be anything.
    counts = (pages if match[2] else int(match[1]) for match in _COUNT.finditer(text))
    return min(pages, max(counts, default=0) or pages)


def _streams(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each stream's dictionary and its data."""
    position = 0
    while match := _STREAM.search(data, position):
        start = max(data.rfind(b"obj", position, match.start()), position)
        position = data.find(b"endstream", match.end())
        if position < 0:
            position = len(data)
        yield data[start : match.start()], data[match.end() : position]


def _inflated(body: bytes, most: int) -> bytes:
    try:
        return zlib.decompressobj().decompress(body, most)
    except zlib.error:
        return b""
