"""What the token estimate sees of a text: the classes of neighbouring characters.

A tokenizer splits text where letters, digits, punctuation and spaces meet, and splits a word where
its spelling is unusual. Every pass over the text here runs in C.
"""

import re
import string
from collections.abc import Sequence

_ASCII = bytes(range(128))
_CONTINUATION = bytes(range(0x80, 0xC0))
# A character outside ASCII is represented by its first byte in UTF-8.
_ACCENTED = "".join(map(chr, range(0xC3, 0xCA)))
_WIDE = "".join(map(chr, range(0xC0, 0x100)))

# A vocabulary holds eight of any of these in one token, as it does one control character.
_RULES = "-=_*#.x─━═"
_RULE = re.compile(b"|".join(re.escape(char.encode()) * 8 for char in _RULES))
_RULE_STARTS = bytes(char.encode()[0] for char in _RULES)
_MARK_RULES = bytes.maketrans(_RULE_STARTS, b"-" * len(_RULE_STARTS))


class Ngrams:
    """Gives each run of `length` neighbours a one-byte code, from the classes that they are in.

    A character is in the first class that names it, or else in one more class, which comes last.
    """

    def __init__(self, length: int, classes: Sequence[str]) -> None:
        base = len(classes) + 1
        table = bytearray([base - 1] * 256)
        for index, members in reversed(list(enumerate(classes))):
            for member in members:
                table[ord(member)] = index
        self.size: int = base**length
        self._classes, self._overlap = bytes(table), length - 1
        self._factor = int.from_bytes(base**place for place in range(length))

    def codes(self, characters: bytes) -> bytes:
        # One multiplication adds each class to its neighbours as a digit in the base. No sum
        # passes 255, so nothing carries from one byte to the next.
        product = int.from_bytes(characters.translate(self._classes)) * self._factor
        end = len(characters)
        return product.to_bytes(end + self._overlap)[self._overlap : end]


PAIRS = Ngrams(
    2,
    (
        string.digits,  # First, so that two digits have the code zero.
        string.ascii_lowercase,
        string.ascii_uppercase,
        *" \t\r\n\"'",
        *(",:;", "._-/", "()[]{}", string.punctuation),
        *(_ACCENTED, _WIDE),
    ),
)
TRIPLES = Ngrams(3, ("aeiouyAEIOUY", string.ascii_letters, " \t", "\r\n", string.punctuation))
_LETTERS = (*"aeiouyhtsn", "rl", "dg", "mbp", "cfw", "jkqvxz")
SPELLING = Ngrams(2, [letters + letters.upper() for letters in _LETTERS])


def split(text: str) -> tuple[bytes, str]:
    """Return one byte for each character, between margins, and the characters outside ASCII."""
    data = b"\n\n%b " % text.encode("utf-8", "surrogatepass")
    narrow = data if text.isascii() else data.translate(None, _CONTINUATION)
    if b"--------" in narrow.translate(_MARK_RULES):
        data = _RULE.sub(b"\0", data)
        narrow = data.translate(None, _CONTINUATION)
    if len(narrow) == len(data):
        return data, ""
    return narrow, data.translate(None, _ASCII).decode("utf-8", "surrogatepass")


def digit_splits(pairs: bytes) -> int:
    """Return how often a number is split, given the codes of `PAIRS`: after every third digit."""
    return pairs.count(b"\0\0\0")
