"""What the eviction hook is given."""

from collections.abc import Callable
from dataclasses import dataclass, field

from threadkeep.core.entry import Entry, Message


@dataclass(frozen=True)
class Eviction:
    """Messages that have moved to the archive. Tell repeats apart by their seqs."""

    tenant: str
    conversation_id: str
    user_id: str | None
    first_seq: int
    last_seq: int
    location: str
    """Where their segment is."""
    entries: Callable[[], list[Entry]] = field(repr=False)

    def messages(self) -> list[Message]:
        return [entry.message for entry in self.entries()]


Hook = Callable[[Eviction], object]
"""Called at least once for each archived message, in order. Raise to be called again later."""
