"""Maps names to paths that stay distinct, and inside their folder, on every file system."""

import os
import re
from base64 import b32hexdecode, b32hexencode
from collections.abc import Iterator
from typing import NamedTuple

from threadkeep.core.errors import InvalidRequest

_NAME = re.compile(r"[A-Za-z0-9_.~-]{1,200}")
# Lower case, not hidden, not a Windows device, and without the final dot that Windows strips.
_PLAIN = re.compile(r"(?!\.|(con|prn|aux|nul|com\d|lpt\d)(\.|$))[a-z0-9_.~-]{1,200}(?<!\.)")


def encode(name: str) -> str:
    """Return a file name that is safe even where the file system ignores case.

    A plain name is kept. Any other becomes `<bit mask of its capitals>+<name in lower case>`.
    """
    if _PLAIN.fullmatch(name):
        return name
    if not _NAME.fullmatch(name):
        raise InvalidRequest("A stored name is 1 to 200 characters of A-Z a-z 0-9 _ - . and ~")
    capitals = sum(1 << index for index, letter in enumerate(name) if letter.isupper())
    mask = b32hexencode(capitals.to_bytes(25, "little")).decode().rstrip("0")
    return f"{mask}+{name}{'+' * name.endswith('.')}".lower()


def decode(file: str) -> str:
    if "+" not in file:
        return file
    mask, name, *_ = file.split("+")
    capitals = int.from_bytes(b32hexdecode(mask.ljust(40, "0"), casefold=True), "little")
    return "".join(c.upper() if capitals >> index & 1 else c for index, c in enumerate(name))


def place(root: str, partition: str) -> str:
    """Return the folder for a partition's own files, apart from the partitions under it."""
    return "/".join([root, *map(encode, partition.split("/")), "@"])


class ShardedFolder(NamedTuple):
    """A sorted set of files, spread over nested folders by the first characters of their names.

    `widths` gives the number of characters for each level. A walk lists only the folders that it
    reaches, so it stays fast however many files there are.
    """

    root: str
    widths: tuple[int, ...] = ()
    suffix: str = ""

    def path(self, name: str) -> str:
        parts = [*(name[:width] for width in self.widths), name]
        return "/".join([self.root, *map(encode, parts)]) + self.suffix

    def walk(self, start: str = "", reverse: bool = False) -> Iterator[str]:
        """Yield the names that are `>= start`, lowest first or, with `reverse`, highest first."""
        suffix = "" if self.widths else self.suffix
        try:
            files = os.listdir(self.root)  # noqa: PTH208  A Path for each file is many times slower.
        except FileNotFoundError:
            return
        low = start[: self.widths[0]] if self.widths else start
        found = (
            decode(f.removesuffix(suffix)) for f in files if f[0] != "." and f.endswith(suffix)
        )
        for name in sorted((name for name in found if name >= low), reverse=reverse):
            if self.widths:
                inner = ShardedFolder(f"{self.root}/{encode(name)}", self.widths[1:], self.suffix)
                yield from inner.walk(start, reverse)
            else:
                yield name
