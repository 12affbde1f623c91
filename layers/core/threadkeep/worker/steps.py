"""The worker's changes to a conversation. Each writes its blobs, then commits one checkpoint."""

from dataclasses import replace
from itertools import islice

from threadkeep.core import changes, compaction
from threadkeep.core.entry import Entry
from threadkeep.core.head import Fallback, Head, Pin
from threadkeep.core.state import State
from threadkeep.service.journal import Change
from threadkeep.service.segments import Draft
from threadkeep.service.service import Conversation
from threadkeep.worker.folding import Folder
from threadkeep.worker.sweep import sweep

# An erase or a rewind has at most about this many messages more to summarise again.
_FALLBACK_EVERY = 200
_REQUEST_SEARCH = 1_000


def expire(chat: Conversation) -> Conversation:
    def decide(now: Conversation) -> Change | None:
        expired = now.head.id is not None and not now.exists
        return now.change(changes.tombstone(now.state, now.now)) if expired else None

    return chat.service.commit(chat.log, decide)


def forget(chat: Conversation) -> Conversation:
    """Unlist the erased conversations, then drop their ids from the log as well."""
    cleaned = chat.head.remains
    for remains in cleaned:
        chat.service.directory.remove(chat.log, remains)

    def decide(now: Conversation) -> Change | None:
        left = tuple(remains for remains in now.head.remains if remains not in cleaned)
        return None if left == now.head.remains else now.checkpoint(replace(now.head, remains=left))

    return chat.service.commit(chat.log, decide)


def bury_strays(chat: Conversation) -> bool:
    """Remove the blobs of an id that has no conversation. Return whether that took a commit.

    A stalled worker, a fork or a large first append may have left them. One still running must
    not commit blobs that are gone, so the generation is moved past them first.
    """
    service, generation = chat.service, chat.head.generation
    if not service.segments.collect(chat.log, chat.head):
        return False

    def decide(now: Conversation) -> Change | None:
        unmoved = now.head.generation == generation
        return now.change(changes.tombstone(now.state, now.now)) if unmoved else None

    service.commit(chat.log, decide)
    return True


def drop_unclaimed_spills(chat: Conversation) -> bool:
    """Remove the blobs of large appends that failed. Return whether that took a commit.

    A blob is written for one log position, and is garbage once another record holds that position.
    If the position is still free, a stalled writer may yet claim it, so it is taken first.
    """
    service, position = chat.service, chat.state.position
    spills = service.blobs.spills(chat.log)
    unclaimed = [
        name
        for name, at in spills.items()
        if at <= position and not service.journal.may_hold(chat.log, at, name)
    ]
    service.blobs.remove(chat.log, unclaimed)
    if position + 1 not in spills.values():
        return False

    def decide(now: Conversation) -> Change | None:
        return now.checkpoint(now.head) if now.state.position == position else None

    service.commit(chat.log, decide)
    return True


def drop_erased_keys(chat: Conversation) -> Conversation:
    """Drop the fingerprints of erased requests, once retries of them are no longer refused."""

    def decide(now: Conversation) -> Change | None:
        left = tuple(keys for keys in now.head.erased_keys if now.now < keys.until)
        head = replace(now.head, erased_keys=left)
        return None if left == now.head.erased_keys else now.checkpoint(head)

    return chat.service.commit(chat.log, decide)


def empty_table(chat: Conversation) -> Conversation:
    """Archive every live message that is not hidden, and rewrite the archive without the rest.

    This serves an erase, a rewind and an idle conversation alike: all the rows are released.
    """
    draft = _draft(chat)
    head = replace(chat.head, manifest=draft.scrub(chat.head.manifest, chat.head))
    head = _archived(chat, head, draft, chat.state.tally.last_seq)
    after = _publish(chat, replace(head, hidden=(), scrub_below=chat.state.position + 1))
    sweep(after)  # now, so that an erase never waits for a model
    return after


def compact(chat: Conversation, folder: Folder) -> Conversation:
    """Evict the oldest turns of the window into the archive and the summary."""
    policy, head = chat.policy, chat.head
    cut = compaction.plan_cut(chat.transcript(), policy, chat.service.counter, now=head.compact_now)
    if policy.summarises:
        head = folder.advance(chat, cut)
    through = chat.state.tally.last_seq if chat.state.is_crowded else cut
    draft = _draft(chat)
    head = _archived(chat, _with_fallback(head, draft), draft, through)
    return _publish(chat, replace(head, compact_now=False))


def catch_up(chat: Conversation, folder: Folder) -> Conversation:
    return _publish(chat, folder.catch_up(chat))


def _draft(chat: Conversation) -> Draft:
    return Draft(chat.service.segments, chat.log, chat.head.id or "", chat.head.generation)


def _archived(chat: Conversation, head: Head, draft: Draft, through: int) -> Head:
    if through <= head.archived_through:
        return head
    evicted = [entry for entry in chat.state.live if entry.seq <= through]
    return replace(
        head,
        manifest=draft.extend(head.manifest, evicted, chat.state.tally.last_seq),
        archived_through=through,
        request=_request_of(chat, evicted),
    )


def _request_of(chat: Conversation, evicted: list[Entry]) -> Entry | None:
    """The request that the live messages continue, so that a context need not fetch it."""
    kept = chat.state.live[len(evicted) :]
    request = next((entry for entry in reversed(evicted) if entry.is_request), None)
    if kept[0].is_request if kept else request:
        return None  # with nothing live a context reads the archive, and finds it there
    older = islice(chat.entries(1, chat.head.archived_through, reverse=True), _REQUEST_SEARCH)
    return request or chat.head.request or next((e for e in older if e.is_request), None)


def _with_fallback(head: Head, draft: Draft) -> Head:
    """Keep earlier summaries ever more sparsely, so that the list stays short."""
    cut = head.summary.cut
    if cut - (head.fallbacks[-1].cut if head.fallbacks else 0) < _FALLBACK_EVERY:
        return head
    kept: list[Fallback] = []
    for old, newer in zip(head.fallbacks, (*head.fallbacks[1:], Fallback(cut, "")), strict=False):
        if newer.cut - (kept[-1].cut if kept else 0) > cut - newer.cut:
            kept.append(old)
    return replace(head, fallbacks=(*kept, draft.keep(head.summary)))


def _publish(chat: Conversation, done: Head) -> Conversation:
    """Commit the worker's part of `done`, keeping what callers have changed in the meantime."""
    began, overtaken = chat.head, False

    def decide(now: Conversation) -> Change | None:
        nonlocal overtaken
        if overtaken := now.head.generation != began.generation:
            return None
        head = replace(
            now.head,
            generation=began.generation + 1,
            scrub_below=done.scrub_below,
            pins=tuple(_completed(pin, now.state) for pin in now.head.pins),
            request=done.request,
            archived_through=done.archived_through,
            manifest=done.manifest,
            hidden=done.hidden,
            summary=done.summary,
            widened=now.head.widened and done.summary.cut == began.summary.cut,
            fallbacks=done.fallbacks,
            summarising=done.summarising,
            compact_now=done.compact_now if began.compact_now else now.head.compact_now,
        )
        return now.checkpoint(head)

    after = chat.service.commit(chat.log, decide)
    if overtaken:
        chat.service.segments.collect(chat.log, after.head)
    return after


def _completed(pin: Pin, state: State) -> Pin:
    """A call that was open when it was pinned may have its results by now."""
    group = compaction.group_of(pin.seq, state.live)
    return Pin(pin.seq, tuple(group)) if len(group) > len(pin.group) else pin
