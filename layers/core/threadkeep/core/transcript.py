"""What a context or a compaction plan is made from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from threadkeep.concurrency import cached_property
from threadkeep.core.entry import Entry, Format


@dataclass(frozen=True)
class Summary:
    """Stands in for the messages up to `cut`.

    `text` is the compactor's and covers those up to `through`. `rollup` is the provisional
    template that covers the rest. Always `through <= cut`.
    """

    text: str = ""
    through: int = 0
    rollup: str = ""
    cut: int = 0

    @cached_property
    def views(self) -> dict[Any, Any]:
        """How contexts have shown this summary."""
        return {}


def _nothing() -> Iterator[Entry]:
    return iter(())


@dataclass(frozen=True)
class Transcript:
    """A conversation as far as it is at hand, with lazy access to the rest.

    Advancing `older` or `oldest` may cost a round trip, so a context within the conversation's
    own policy must not need them while `summary.cut >= archived_through` or `live` fills it.
    """

    format: Format
    live: Sequence[Entry]
    """The messages after `archived_through`, oldest first. Seqs may have gaps."""
    system: Sequence[Entry] = ()
    """The system prompt. One given in a `system` field has seq 0."""
    prompt_through: int = 0
    """The messages up to this seq opened the conversation as its prompt; they are not turns."""
    summary: Summary = field(default_factory=Summary)
    pins: Sequence[Entry] = ()
    """Copies of the pinned messages, live or archived, oldest first."""
    request: Entry | None = None
    """A copy of the archived request whose turn `live` continues, when that is known."""
    archived_through: int = 0
    older: Callable[[], Iterator[Entry]] = _nothing
    """The archived messages, newest first."""
    oldest: Callable[[], Iterator[Entry]] = _nothing
    """The archived messages, oldest first."""
    widened: bool = False
    """The policy has more room than when the summary was cut, so older turns may fit again."""
    revised: bool = False
    """The prompt was replaced or a message erased, so earlier signed thinking no longer holds."""
