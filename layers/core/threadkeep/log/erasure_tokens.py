"""Stops a turn that is in flight from bringing back what was erased while it ran.

A context carries a token, and the append that saves the turn sends it back. The token holds how
often the conversation had been erased. If the conversation had no owner yet, erasing the user does
not touch it, so the token then also holds when the user was last erased.
"""

from threadkeep.core import limits, names
from threadkeep.core.errors import Conflict
from threadkeep.log import codec
from threadkeep.log.service import Service
from threadkeep.log.snapshot import Snapshot

PATTERN = r"^[0-9]{1,18}(\.[0-9]{1,18})?$"
_KEY = "erased"


def issue(snapshot: Snapshot, tenant: str, user_id: str | None) -> str:
    """Return the token to send with a context."""
    if user_id is None or (snapshot.exists and snapshot.head.user_id is not None):
        return str(snapshot.head.erasures)
    return f"{snapshot.head.erasures}.{_erased_at(snapshot.service, tenant, user_id)}"


def check_conversation(snapshot: Snapshot, token: str) -> None:
    """Raise `Conflict` if the conversation was erased after the token was issued."""
    if snapshot.head.erasures > int(token.partition(".")[0]):
        raise _refusal("conversation")


def check_user(snapshot: Snapshot, token: str, tenant: str, user_id: str) -> None:
    """Refuse an append that sets the owner, if that user was erased after the turn began."""
    seen = token.partition(".")[2]
    # With no time in the token, the conversation has expired since, or the context named no user.
    latest = int(seen) if seen else (snapshot.now - limits.RETRY_SECONDS) * 1000
    if _erased_at(snapshot.service, tenant, user_id) > max(latest, 0):
        raise _refusal("user")


def mark_user_erased(service: Service, tenant: str, user_id: str) -> None:
    """Record when the user was erased. The time always rises, even if a clock is behind."""
    at = max(round(service.clock() * 1000), _erased_at(service, tenant, user_id) + 1)
    service.store.put(_partition(tenant, user_id), _KEY, codec.pack({"at": at}))


def _erased_at(service: Service, tenant: str, user_id: str) -> int:
    """Return when the user was last erased, in milliseconds, or 0 for never."""
    return int(codec.number_in(service.store.get(_partition(tenant, user_id), _KEY), "at"))


def _partition(tenant: str, user_id: str) -> str:
    return names.user_name(names.slug(tenant), user_id)


def _refusal(what: str) -> Conflict:
    return Conflict(
        f"the {what} was erased after this turn began, so the turn was not stored", "erasure_token"
    )
