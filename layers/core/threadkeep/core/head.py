"""The checkpoint: all that is known of a conversation besides its live messages."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from threadkeep.core.entry import Entry
from threadkeep.core.transcript import Summary


class Node(NamedTuple):
    """An archive segment (level 0), or a page that lists nodes of the level below."""

    level: int
    first: int
    last: int
    name: str
    written_at_seq: int = 0


class EarlierSummary(NamedTuple):
    """A stored earlier summary, which knows nothing after `cut`."""

    cut: int
    name: str


class Receipt(NamedTuple):
    """The answer to an append with an idempotency key. Key and body are fingerprints."""

    key: str
    body: str
    first_seq: int
    last_seq: int


class Cleanup(NamedTuple):
    """An erased or expired conversation that is still named elsewhere in the store."""

    epoch: int
    id: str
    user_id: str | None
    expired: bool


class ErasedKeys(NamedTuple):
    """The keyed requests of an erased conversation, so that a late retry can be recognised."""

    until: float
    fingerprints: tuple[str, ...]
    """Each covers a request's key and its body together."""


@dataclass(frozen=True)
class Pin:
    seq: int
    group: tuple[Entry, ...]


@dataclass(frozen=True)
class SummaryStatus:
    """How the compactor's model is getting on."""

    owed: bool = False
    failures: int = 0
    retry_at: float | None = 0.0
    """None once retries have been given up. The next compaction starts them again."""
    last_error: str | None = None
    tokens: int = 0


@dataclass(frozen=True)
class Head:
    """With no `id` this is a tombstone, which holds no text once `remains` is cleared."""

    epoch: int = 0
    """Counts the conversations that have had this id."""
    generation: int = 0
    """Rises when the archive, the summary or what is hidden changes. Background work commits
    only onto the generation it started from, so it cannot bring back what was erased."""
    floor: int = 0
    """The lowest log position still needed."""
    scrub_below: int = 0
    """Rows below this position must lose their text now, not when they are old enough to go."""
    cleanups: tuple[Cleanup, ...] = ()
    erasures: int = 0
    """Rises whenever a caller erases the conversation with this id. Expiry does not count."""
    erased_keys: tuple[ErasedKeys, ...] = ()

    id: str | None = None
    tenant: str = ""
    user_id: str | None = None
    format: str = ""
    created_at: float = 0.0
    metadata: dict[str, Any] = field(default_factory=dict)
    policy: dict[str, Any] = field(default_factory=dict)
    """The policy fields that were set on this conversation."""
    default_policy: dict[str, Any] = field(default_factory=dict)
    """The application's defaults as last sent, for the worker. They fill what `policy` lacks."""

    system: tuple[Entry, ...] = ()
    opening: tuple[int, ...] = ()
    """The seqs of the system messages that opened the conversation."""
    revised: bool = False
    """The prompt was replaced, or a message erased, under turns that came after it."""
    pins: tuple[Pin, ...] = ()
    request: Entry | None = None

    archived_through: int = 0
    manifest: tuple[Node, ...] = ()
    hidden: tuple[tuple[int, int], ...] = ()
    """Inclusive seq ranges that were erased or rewound and are not yet swept."""
    removals: int = 0
    """Counts the erases and rewinds, so that what is derived elsewhere can tell it is stale."""

    summary: Summary = field(default_factory=Summary)
    widened: bool = False
    """The policy has been given more room since the summary was cut."""
    earlier_summaries: tuple[EarlierSummary, ...] = ()
    summary_status: SummaryStatus = field(default_factory=SummaryStatus)
    compact_now: bool = False

    def removed_since(self, earlier: "Head") -> bool:
        """Whether the conversation of that earlier head has been erased."""
        return self.id is None or self.epoch != earlier.epoch

    def hides(self, seq: int) -> bool:
        return any(first <= seq <= last for first, last in self.hidden)
