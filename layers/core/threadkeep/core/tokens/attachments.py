"""How much an attachment holds, in the units that providers count."""

import binascii
import io
import re
import struct
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from typing import NamedTuple

from threadkeep.core.parts import Media
from threadkeep.core.tokens.pdf import count_pages

# Low rates, so that a recording with no length in its header is taken to be long.
_BYTES_A_SECOND = {"audio": 4_000, "video": 32_000}
_BYTES_A_PAGE = 4_000  # For a binary document that cannot be read.
_MOST_UNZIPPED = 32 << 20
_MOST_MEMBERS = 5_000

_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_TAGS = re.compile(rb"(?:<[^<>]*+>\s*+)++")


class Extent(NamedTuple):
    """It is empty for a picture, and for a file that the message only refers to."""

    pages: int = 0
    seconds: float = 0
    text: str = ""


def extent_of(media: Media) -> Extent:
    """Measure a document by its content, since its stated type is often missing or wrong."""
    if media.kind == "image":
        return Extent()
    data = _decoded(media.data)
    if media.kind != "document":
        return Extent(seconds=_stated_seconds(data) or len(data) / _BYTES_A_SECOND[media.kind])
    if b"%PDF-" in data[:1024]:
        return Extent(pages=count_pages(data))
    if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        return Extent(text=data.decode("utf-16", "replace"))
    if data.startswith(b"PK\3\4") and (extent := _office_document(data)):
        return extent
    if b"\0" in data[:1024]:
        return Extent(pages=len(data) // _BYTES_A_PAGE)
    return Extent(text=data.decode("utf-8", "replace"))


def _decoded(text: str) -> bytes:
    encoded = text.encode("ascii", "ignore").translate(_URL_SAFE)
    try:
        return binascii.a2b_base64(encoded + b"==")
    except binascii.Error:
        return encoded


def _stated_seconds(data: bytes) -> float:
    """Return the length of a WAV, MP4 or QuickTime file, or zero."""
    try:
        if data.startswith(b"WAVEfmt ", 8):
            return len(data) / int.from_bytes(data[28:32], "little")
        if data.startswith(b"ftyp", 4) and (start := data.find(b"\0\0\0lmvhd\0")) >= 0:
            ticks_a_second, ticks = struct.unpack_from(">II", data, start + 20)
            return float(ticks / ticks_a_second) if ticks != 0xFFFFFFFF else 0
    except (ZeroDivisionError, struct.error):
        pass
    return 0


def _office_document(data: bytes) -> Extent | None:
    """Read the text of zipped XML, such as DOCX or XLSX. What is too large to read is pages."""
    import zipfile  # It is slow to import, and seldom needed.

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = [
                member
                for member in archive.infolist()
                if member.filename.endswith((".xml", ".xhtml"))
                and member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            ]
            size = sum(member.file_size for member in members)
            if size > _MOST_UNZIPPED or len(members) > _MOST_MEMBERS:
                return Extent(pages=size // _BYTES_A_PAGE + len(members))
            # Without a size, `read` inflates all of a member that understates its own.
            xml = b"".join(archive.open(member).read(member.file_size) for member in members)
    except Exception:  # A damaged archive raises errors of many kinds.
        return None
    if not xml:
        return None
    pieces = (_TAGS.sub(b" ", xml[start : start + 65_536]) for start in range(0, len(xml), 65_536))
    return Extent(text=b"".join(pieces).decode("utf-8", "replace"))
