"""Hides messages, pins them, and forks a conversation."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from threadkeep.core import changes, compaction, names
from threadkeep.core.entry import Entry
from threadkeep.core.errors import Conflict, NotFound, Unavailable
from threadkeep.core.head import Head, Pin
from threadkeep.log import guest_forks
from threadkeep.log.journal import LogChange
from threadkeep.log.keys import Principal
from threadkeep.log.segments import LAST, ArchiveDraft
from threadkeep.log.snapshot import Snapshot

_PIN_NEIGHBOURS = 200
_FORK_ATTEMPTS = 3


def hide(snapshot: Snapshot, first: int, last: int) -> LogChange | None:
    """Build the change that hides these seqs from every read. The worker then removes them."""
    count = sum(1 for _ in snapshot.entries(first, last))
    if not count:
        return None
    head = replace(_without(snapshot, first, last), hidden=(*snapshot.head.hidden, (first, last)))
    if next(snapshot.entries(last + 1), None):
        head = replace(head, revised=True)
    counters = snapshot.state.counters
    return snapshot.checkpoint(
        head, counters._replace(messages=counters.messages - count), wake=True
    )


def pin_of(snapshot: Snapshot, seq: int) -> Pin:
    """Return a pin of the message, with the tool calls or results that must stay with it."""
    snapshot.entry(seq)
    around = list(snapshot.entries(seq - _PIN_NEIGHBOURS, seq + _PIN_NEIGHBOURS))
    return Pin(seq, tuple(compaction.group_of(seq, around)))


class _TargetChanged(Exception):
    """The target's generation moved on, so the copy's blobs may be swept."""


def fork(source: Snapshot, caller: Principal, target_id: str, at_seq: int) -> Snapshot:
    """Copy the messages up to `at_seq` into a new conversation.

    The copy is written straight to the archive and then created by one record, so it appears whole
    or not at all.
    """
    service, log = source.service, names.log_name(caller.tenant, target_id)
    service.read(caller, target_id, _require_unused)
    service.expect_stray_blobs(log)
    try:
        for _ in range(_FORK_ATTEMPTS):
            with suppress(_TargetChanged):
                return _copy(source, caller, target_id, at_seq)
        raise Unavailable("the fork's id keeps changing hands; nothing was stored, try again")
    except Exception:
        service.wake_worker(log)
        raise


def _copy(source: Snapshot, caller: Principal, target_id: str, at_seq: int) -> Snapshot:
    service = source.service
    kept = _without(source, at_seq + 1, LAST)
    log = names.log_name(caller.tenant, target_id)
    generation = service.read(caller, target_id, _require_unused).head.generation
    draft = ArchiveDraft(service.segments, log, target_id, generation)
    count = 0

    def counted() -> Iterator[Entry]:
        nonlocal count
        for entry in source.entries(1, at_seq):
            count += 1
            yield entry

    def decide(snapshot: Snapshot) -> LogChange:
        if _require_unused(snapshot).head.generation != generation:
            raise _TargetChanged
        new, counters = changes.opened(
            snapshot.state, snapshot.now, caller.tenant, target_id, kept.format
        )
        head = replace(
            new,
            user_id=kept.user_id or caller.named_user,
            metadata=kept.metadata,
            policy=kept.policy,
            default_policy=kept.default_policy,
            system=kept.system,
            opening=kept.opening,
            revised=kept.revised,
            pins=kept.pins,
            summary=kept.summary,
            widened=kept.widened,
            earlier_summaries=earlier_summaries,
            manifest=manifest,
            archived_through=at_seq,
        )
        service.directory.add(snapshot.head, head)
        if head.user_id is None:
            guest_forks.record(source, log, head)
        # The copy is listed before this check. So a concurrent erase of the user either finds the
        # copy, or has already erased the source and is noticed here.
        if service.journal.read(source.log).head.removed_since(source.head):
            raise NotFound("the conversation was erased while it was copied", "conversation_id")
        return snapshot.checkpoint(
            head, counters._replace(last_seq=at_seq, messages=count), wake=True
        )

    manifest = draft.extend((), counted(), at_seq)
    earlier = (
        service.segments.summary(source.log, earlier_summary)
        for earlier_summary in kept.earlier_summaries
    )
    earlier_summaries = tuple(map(draft.keep, earlier))
    return service.write(caller, target_id, decide)


def _require_unused(snapshot: Snapshot) -> Snapshot:
    if snapshot.exists:
        raise Conflict("id: a conversation with this id exists", "id")
    return snapshot


def _without(snapshot: Snapshot, first: int, last: int) -> Head:
    earlier_summary = snapshot.service.segments.summary_before(snapshot.log, snapshot.head, first)
    return changes.without(snapshot.head, first, last, earlier_summary)
