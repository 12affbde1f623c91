"""Whose messages share an index: a user's or, where there is no user, one conversation's."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple, TypeVar

from threadkeep.core import names
from threadkeep.core.entry import Entry
from threadkeep.core.errors import DamagedData, NewerData
from threadkeep.core.head import Head, Node
from threadkeep.log.directory import active_partition
from threadkeep.log.service import Service, Snapshot
from threadkeep.search.blob_list import BlobList
from threadkeep.search.parallel import fetch_all

T = TypeVar("T")

_SEGMENTS_AT_ONCE = 20


class Identity(NamedTuple):
    """Which conversation has an id. A store that drops an expired log starts its epochs again."""

    epoch: int = 0
    created_at: float = 0.0

    @classmethod
    def of(cls, head: Head) -> "Identity":
        return cls(head.epoch, head.created_at)


def scope_of(log: str, user_id: str | None) -> str:
    return log if user_id is None else names.user_name(names.tenant_of(log), user_id)


def identity_in(scope: str, snapshot: Snapshot) -> Identity | None:
    """The conversation's life, if it exists and belongs to the scope."""
    belongs = snapshot.exists and scope_of(snapshot.log, snapshot.head.user_id) == scope
    return Identity.of(snapshot.head) if belongs else None


def index_of(service: Service, scope: str) -> BlobList:
    """Its partition also has a row, keyed by `key_of`, for each conversation that is active."""
    return BlobList(service, active_partition(scope))


def key_of(log: str) -> str:
    return log.rpartition("/")[2]


def log_of(subject: str, key: str) -> str:
    """The log with this key, in the subject's tenant."""
    return f"{names.tenant_of(subject)}/c/{key}"


def logs_of(service: Service, user: str) -> list[str]:
    """The logs that the directory lists for a user. Its keys say enough, so damage is no bar."""
    slugs = (row.key.rpartition(".")[0] for row in service.store.scan(f"{user}/conversations"))
    keys = (slug[1:] if slug.startswith("~") else names.digest(slug) for slug in slugs)
    return [log_of(user, key) for key in dict.fromkeys(keys)]


def unless_unreadable(service: Service, log: str, use: Callable[[Snapshot], T]) -> T | None:
    """Like `service.using`, for work on a user that one conversation's damage must not stop."""
    try:
        return service.using(log, use)
    except (DamagedData, NewerData):
        return None


def entries_after(snapshot: Snapshot, seq: int) -> Iterator[Entry]:
    """Like `chat.entries`, with many segments fetched at once."""

    def fetch(node: Node) -> list[Entry]:
        return list(snapshot.entries(max(node.first, seq + 1), node.last))

    nodes = snapshot.service.segments.nodes(snapshot.log, snapshot.head.manifest, seq + 1)
    segments = (node for node in nodes if node.level == 0)
    while some := list(islice(segments, _SEGMENTS_AT_ONCE)):
        for entries in fetch_all(snapshot.service, fetch, some):
            yield from entries
    yield from (entry for entry in snapshot.state.live if entry.seq > seq)
