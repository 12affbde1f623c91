"""The eviction hook's type, and the event that it receives."""

from collections.abc import Callable
from dataclasses import dataclass, field

from threadkeep.core.entry import Entry, Message


@dataclass(frozen=True)
class Eviction:
    """Messages that have moved to the archive. An event may repeat: its seqs identify it."""

    tenant: str
    conversation_id: str
    user_id: str | None
    first_seq: int
    last_seq: int
    location: str
    """The path or URL of the segment that holds the messages."""
    entries: Callable[[], list[Entry]] = field(repr=False)

    def messages(self) -> list[Message]:
        return [entry.message for entry in self.entries()]


Hook = Callable[[Eviction], object]
"""Called at least once for each archived message, in order. Raise to be called again later."""
