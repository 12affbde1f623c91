"""Tracks the forks that were made before a conversation had a user.

Such a fork has no owner, but it holds the words of whoever later claims its source, so it must be
erased with that user. Each fork is recorded under its source, and each claim under its user. The
rows hold only hashes and numbers. They outlive the conversations, since a fork can outlive its
source.
"""

from typing import NamedTuple

from threadkeep.core import names
from threadkeep.core.head import Head
from threadkeep.core.ports import Store
from threadkeep.log import codec
from threadkeep.log.snapshot import Snapshot


class Reference(NamedTuple):
    """Identifies one conversation among all those that have had the same id."""

    id_digest: str
    epoch: int
    created_ms: int

    @classmethod
    def to(cls, log: str, head: Head) -> "Reference":
        return cls(log.rpartition("/")[2], head.epoch, round(head.created_at * 1000))

    @property
    def key(self) -> str:
        return f"{self.id_digest}.{self.epoch}.{self.created_ms}"


def record(source: Snapshot, log: str, fork: Head) -> None:
    """Record a fork that has no owner. Call this before the fork is written."""
    partition = forks_of(fork.tenant, Reference.to(source.log, source.head))
    source.service.store.put(partition, Reference.to(log, fork).key, codec.pack({}))


def record_claim(snapshot: Snapshot, user_id: str) -> None:
    """Record that a user claims a conversation with no owner. Call this before that commit."""
    key = Reference.to(snapshot.log, snapshot.head).key
    snapshot.service.store.put(claims_of(snapshot.head.tenant, user_id), key, codec.pack({}))


def forks_of(tenant: str, source: Reference) -> str:
    return f"{names.slug(tenant)}/forks/{source.key}"


def claims_of(tenant: str, user_id: str) -> str:
    return f"{names.user_name(names.slug(tenant), user_id)}/claims"


def listed_in(store: Store, partition: str) -> list[Reference]:
    keys = (row.key.split(".") for row in store.scan(partition))
    return [Reference(id_digest, int(epoch), int(at)) for id_digest, epoch, at in keys]
