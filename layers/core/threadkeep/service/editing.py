"""Hiding, copying and pinning parts of a history."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from threadkeep.core import changes, compaction, names
from threadkeep.core.entry import Entry
from threadkeep.core.errors import Conflict, NotFound, Unavailable
from threadkeep.core.head import Head, Pin
from threadkeep.service import guest_forks
from threadkeep.service.journal import Change
from threadkeep.service.keys import Principal
from threadkeep.service.segments import LAST, Draft
from threadkeep.service.service import Conversation

_PIN_NEIGHBOURS = 200
_FORK_ATTEMPTS = 3


def hide(chat: Conversation, first: int, last: int) -> Change | None:
    """Take these seqs out of every read at once. The worker then removes their text."""
    count = sum(1 for _ in chat.entries(first, last))
    if not count:
        return None
    head = replace(_without(chat, first, last), hidden=(*chat.head.hidden, (first, last)))
    if next(chat.entries(last + 1), None):
        head = replace(head, revised=True)
    tally = chat.state.tally
    return chat.checkpoint(head, tally._replace(messages=tally.messages - count), wake=True)


def pin_of(chat: Conversation, seq: int) -> Pin:
    chat.entry(seq)
    around = list(chat.entries(seq - _PIN_NEIGHBOURS, seq + _PIN_NEIGHBOURS))
    return Pin(seq, tuple(compaction.group_of(seq, around)))


class _Overtaken(Exception):
    """The target's generation moved on, so the copy's blobs may be swept."""


def fork(source: Conversation, caller: Principal, target_id: str, at_seq: int) -> Conversation:
    """Write the copy straight to the archive, then create it with one record."""
    service, log = source.service, names.log_name(caller.tenant, target_id)
    service.read(caller, target_id, _vacant)
    service.expect_stray_blobs(log)
    try:
        for _ in range(_FORK_ATTEMPTS):
            with suppress(_Overtaken):
                return _copy(source, caller, target_id, at_seq)
        raise Unavailable("the fork's id keeps changing hands; nothing was stored, try again")
    except Exception:
        service.ask_worker(log)
        raise


def _copy(source: Conversation, caller: Principal, target_id: str, at_seq: int) -> Conversation:
    service = source.service
    kept = _without(source, at_seq + 1, LAST)
    log = names.log_name(caller.tenant, target_id)
    generation = service.read(caller, target_id, _vacant).head.generation
    draft = Draft(service.segments, log, target_id, generation)
    count = 0

    def counted() -> Iterator[Entry]:
        nonlocal count
        for entry in source.entries(1, at_seq):
            count += 1
            yield entry

    def decide(chat: Conversation) -> Change:
        if _vacant(chat).head.generation != generation:
            raise _Overtaken
        new, tally = changes.opened(chat.state, chat.now, caller.tenant, target_id, kept.format)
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
            fallbacks=fallbacks,
            manifest=manifest,
            archived_through=at_seq,
        )
        service.directory.add(chat.head, head)
        if head.user_id is None:
            guest_forks.record(source, log, head)
        # Listed first: erasing the user then either finds the copy or has removed its source.
        if service.journal.read(source.log).head.removed_since(source.head):
            raise NotFound("the conversation was erased while it was copied", "conversation_id")
        return chat.checkpoint(head, tally._replace(last_seq=at_seq, messages=count), wake=True)

    manifest = draft.extend((), counted(), at_seq)
    earlier = (service.segments.summary(source.log, fallback) for fallback in kept.fallbacks)
    fallbacks = tuple(map(draft.keep, earlier))
    return service.write(caller, target_id, decide)


def _vacant(chat: Conversation) -> Conversation:
    if chat.exists:
        raise Conflict("id: a conversation with this id exists", "id")
    return chat


def _without(chat: Conversation, first: int, last: int) -> Head:
    fallback = chat.service.segments.summary_before(chat.log, chat.head, first)
    return changes.without(chat.head, first, last, fallback)
