"""The neutral view of a message, over which every rule is written."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Message = dict[str, Any]
Role = Literal["system", "user", "assistant", "tool"]
Kind = Literal["text", "call", "result", "thinking", "attachment", "marker", "other"]


class Media(NamedTuple):
    """An attachment. With neither `data` (base64) nor `url`, only its provider can find it."""

    kind: Literal["image", "document", "audio", "video"]
    mime: str = ""
    data: str = ""
    url: str = ""
    name: str = ""

    @property
    def label(self) -> str:
        return f"[{self.kind}: {self.name[:60]}]" if self.name else f"[{self.kind}]"


@dataclass(slots=True, eq=False)
class Part:
    """One block of a message."""

    kind: Kind
    text: str = ""
    """What a model reads: the words, a call's arguments, a result's body, a label."""
    raw: Any = None
    """The provider's own block, which is sent as it is unless `edited`."""
    id: str | None = None
    """Ties a call to its result."""
    name: str = ""
    """The tool of a call or result; otherwise the provider's name for the block."""
    media: tuple[Media, ...] = ()
    failed: bool = False
    hidden: int = 0
    """The length of encrypted reasoning, which the provider expands into the prompt."""
    edited: bool = False
    """The fields above no longer match `raw`, or `raw` would be refused."""
    fixed: bool = False
    """A rare kind of block, which can be kept whole or made ordinary but not edited."""
    flaw: str = ""
    """Why the provider would refuse this block. Such a block is left out of the view."""
    embedded: tuple[Media, ...] = ()
    """Attachments deep inside `raw`. They cost tokens, but can only go with the whole block."""
    counted: tuple[Callable[[str], int], int] | None = field(default=None, init=False, repr=False)

    def tokens(self, count: Callable[[str], int]) -> int:
        counted = self.counted
        if counted is None or counted[0] is not count:
            counted = self.counted = count, count(self.text)
        return counted[1]

    @property
    def display(self) -> str:
        return f"{self.name}({self.text})" if self.kind == "call" else self.text


class Reading(NamedTuple):
    role: Role
    parts: list[Part]
    malformed: bool = False
    """The parts are sound but the message around them must be written anew."""
