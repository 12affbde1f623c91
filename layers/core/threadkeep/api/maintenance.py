"""Finding background work whose wake-up was lost."""

import time
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from pydantic import Field

from threadkeep.api.operation import Id, Request, operation
from threadkeep.core import limits, names
from threadkeep.core.errors import DamagedData, Forbidden
from threadkeep.core.reply import Reply
from threadkeep.service import timers
from threadkeep.service.journal import Change
from threadkeep.service.keys import Principal
from threadkeep.service.service import Conversation, Service

_MARKS = 10_000


class Redrive(Request):
    after: Id | None = Field(None, description="The `next_after` of the call before.")
    limit: int = Field(200, ge=1, le=limits.PAGE_ITEMS)


class Redriven(Reply):
    checked: int
    requeued: int = Field(description="Conversations and users that the worker will look at.")
    has_more: bool
    next_after: str | None


@operation("POST", "/v1/redrive")
def redrive(service: Service, caller: Principal, request: Redrive) -> Redriven:
    """Queue all of the tenant's background work that is overdue, a page of conversations a call.

    It goes by what is stored, so it works however long ago a wake-up was lost.
    """
    if caller.user is not None:
        raise Forbidden("redrive needs a tenant's key, not a user's")
    deadline = time.monotonic() + limits.PAGE_SECONDS
    requeued = set() if request.after else _requeue_marks(service, caller.tenant, deadline)
    checked, last = 0, None
    rows = service.directory.scan(caller.tenant, after=request.after)
    for listed in islice(rows, request.limit):
        log = names.log_name(caller.tenant, listed.id)
        with suppress(DamagedData):  # Its own status names the damage. The others go on.
            service.commit(log, _retry_now)
            if log not in requeued and service.using(log, _is_stalled):
                service.ask_worker(log)
                requeued.add(log)
        checked, last = checked + 1, listed.id
        if time.monotonic() > deadline:
            break
    more = next(rows, None) is not None
    return Redriven(
        checked=checked, requeued=len(requeued), has_more=more, next_after=last if more else None
    )


def _requeue_marks(service: Service, tenant: str, deadline: float) -> set[str]:
    """Marks also lead to erased conversations and to users, which the directory does not list."""
    subjects: set[str] = set()
    for wake in service.store.due(service.clock(), _MARKS):
        subject = names.subject_of(wake.partition)
        if names.tenant_of(subject) == names.slug(tenant) and time.monotonic() < deadline:
            if subject not in subjects:
                service.ask_worker(subject)
                subjects.add(subject)
            timers.done(service.store, wake)
    return subjects


def _retry_now(chat: Conversation) -> Change | None:
    """End a failing model's pause, also where retries had been given up."""
    status = chat.head.summarising
    if not (chat.exists and status.failures and status.retry_at != 0):
        return None
    return chat.checkpoint(replace(chat.head, summarising=replace(status, retry_at=0.0)))


def _is_stalled(chat: Conversation) -> bool:
    head, state = chat.head, chat.state
    if not chat.exists:
        return bool(head.id or head.remains)
    if head.remains or head.hidden or head.compact_now or head.summarising.owed or chat.is_due():
        return True
    needs_timer = state.idle_at is not None or state.expires_at is not None
    return needs_timer and timers.set_for(chat.service.store, chat.log) <= chat.now
