"""The worker's changes to a conversation. Each writes its blobs, then commits one checkpoint."""

from dataclasses import replace
from itertools import islice

from threadkeep.core import changes, compaction
from threadkeep.core.entry import Entry
from threadkeep.core.head import EarlierSummary, Head, Pin
from threadkeep.core.state import State
from threadkeep.log.journal import LogChange
from threadkeep.log.segments import ArchiveDraft
from threadkeep.log.service import Snapshot
from threadkeep.worker.summary_writer import SummaryWriter
from threadkeep.worker.sweep import sweep

# An erase or a rewind has at most about this many messages more to summarise again.
_FALLBACK_EVERY = 200
_REQUEST_SEARCH = 1_000


def expire(snapshot: Snapshot) -> Snapshot:
    def decide(now: Snapshot) -> LogChange | None:
        expired = now.head.id is not None and not now.exists
        return now.change(changes.tombstone(now.state, now.now)) if expired else None

    return snapshot.service.commit(snapshot.log, decide)


def forget(snapshot: Snapshot) -> Snapshot:
    """Unlist the erased conversations, then drop their ids from the log as well."""
    cleaned = snapshot.head.cleanups
    for cleanup in cleaned:
        snapshot.service.directory.remove(snapshot.log, cleanup)

    def decide(now: Snapshot) -> LogChange | None:
        left = tuple(cleanup for cleanup in now.head.cleanups if cleanup not in cleaned)
        return (
            None if left == now.head.cleanups else now.checkpoint(replace(now.head, cleanups=left))
        )

    return snapshot.service.commit(snapshot.log, decide)


def bury_strays(snapshot: Snapshot) -> bool:
    """Remove the blobs of an id that has no conversation. Return whether that took a commit.

    A stalled worker, a fork or a large first append may have left them. One still running must
    not commit blobs that are gone, so the generation is moved past them first.
    """
    service, generation = snapshot.service, snapshot.head.generation
    if not service.segments.collect(snapshot.log, snapshot.head):
        return False

    def decide(now: Snapshot) -> LogChange | None:
        unmoved = now.head.generation == generation
        return now.change(changes.tombstone(now.state, now.now)) if unmoved else None

    service.commit(snapshot.log, decide)
    return True


def drop_unclaimed_spills(snapshot: Snapshot) -> bool:
    """Remove the blobs of large appends that failed. Return whether that took a commit.

    A blob is written for one log position, and is garbage once another record holds that position.
    If the position is still free, a stalled writer may yet claim it, so it is taken first.
    """
    service, position = snapshot.service, snapshot.state.position
    spills = service.blobs.spills(snapshot.log)
    unclaimed = [
        name
        for name, at in spills.items()
        if at <= position and not service.journal.may_hold(snapshot.log, at, name)
    ]
    service.blobs.remove(snapshot.log, unclaimed)
    if position + 1 not in spills.values():
        return False

    def decide(now: Snapshot) -> LogChange | None:
        return now.checkpoint(now.head) if now.state.position == position else None

    service.commit(snapshot.log, decide)
    return True


def drop_erased_keys(snapshot: Snapshot) -> Snapshot:
    """Drop the fingerprints of erased requests, once retries of them are no longer refused."""

    def decide(now: Snapshot) -> LogChange | None:
        left = tuple(keys for keys in now.head.erased_keys if now.now < keys.until)
        head = replace(now.head, erased_keys=left)
        return None if left == now.head.erased_keys else now.checkpoint(head)

    return snapshot.service.commit(snapshot.log, decide)


def empty_table(snapshot: Snapshot) -> Snapshot:
    """Archive every live message that is not hidden, and rewrite the archive without the rest.

    This serves an erase, a rewind and an idle conversation alike: all the rows are released.
    """
    draft = _draft(snapshot)
    head = replace(snapshot.head, manifest=draft.scrub(snapshot.head.manifest, snapshot.head))
    head = _archived(snapshot, head, draft, snapshot.state.counters.last_seq)
    after = _publish(snapshot, replace(head, hidden=(), scrub_below=snapshot.state.position + 1))
    sweep(after)  # now, so that an erase never waits for a model
    return after


def compact(snapshot: Snapshot, summary_writer: SummaryWriter) -> Snapshot:
    """Evict the oldest turns of the window into the archive and the summary."""
    policy, head = snapshot.policy, snapshot.head
    cut = compaction.plan_cut(
        snapshot.transcript(), policy, snapshot.service.counter, now=head.compact_now
    )
    if policy.summarises:
        head = summary_writer.advance(snapshot, cut)
    through = snapshot.state.counters.last_seq if snapshot.state.is_crowded else cut
    draft = _draft(snapshot)
    head = _archived(snapshot, _with_fallback(head, draft), draft, through)
    return _publish(snapshot, replace(head, compact_now=False))


def catch_up(snapshot: Snapshot, summary_writer: SummaryWriter) -> Snapshot:
    return _publish(snapshot, summary_writer.catch_up(snapshot))


def _draft(snapshot: Snapshot) -> ArchiveDraft:
    return ArchiveDraft(
        snapshot.service.segments, snapshot.log, snapshot.head.id or "", snapshot.head.generation
    )


def _archived(snapshot: Snapshot, head: Head, draft: ArchiveDraft, through: int) -> Head:
    if through <= head.archived_through:
        return head
    evicted = [entry for entry in snapshot.state.live if entry.seq <= through]
    return replace(
        head,
        manifest=draft.extend(head.manifest, evicted, snapshot.state.counters.last_seq),
        archived_through=through,
        request=_request_of(snapshot, evicted),
    )


def _request_of(snapshot: Snapshot, evicted: list[Entry]) -> Entry | None:
    """The request that the live messages continue, so that a context need not fetch it."""
    kept = snapshot.state.live[len(evicted) :]
    request = next((entry for entry in reversed(evicted) if entry.is_request), None)
    if kept[0].is_request if kept else request:
        return None  # with nothing live a context reads the archive, and finds it there
    older = islice(
        snapshot.entries(1, snapshot.head.archived_through, reverse=True), _REQUEST_SEARCH
    )
    return request or snapshot.head.request or next((e for e in older if e.is_request), None)


def _with_fallback(head: Head, draft: ArchiveDraft) -> Head:
    """Keep earlier summaries ever more sparsely, so that the list stays short."""
    cut = head.summary.cut
    if cut - (head.earlier_summaries[-1].cut if head.earlier_summaries else 0) < _FALLBACK_EVERY:
        return head
    kept: list[EarlierSummary] = []
    for old, newer in zip(
        head.earlier_summaries, (*head.earlier_summaries[1:], EarlierSummary(cut, "")), strict=False
    ):
        if newer.cut - (kept[-1].cut if kept else 0) > cut - newer.cut:
            kept.append(old)
    return replace(head, earlier_summaries=(*kept, draft.keep(head.summary)))


def _publish(snapshot: Snapshot, done: Head) -> Snapshot:
    """Commit the worker's part of `done`, keeping what callers have changed in the meantime."""
    began, overtaken = snapshot.head, False

    def decide(now: Snapshot) -> LogChange | None:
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
            earlier_summaries=done.earlier_summaries,
            summary_status=done.summary_status,
            compact_now=done.compact_now if began.compact_now else now.head.compact_now,
        )
        return now.checkpoint(head)

    after = snapshot.service.commit(snapshot.log, decide)
    if overtaken:
        snapshot.service.segments.collect(snapshot.log, after.head)
    return after


def _completed(pin: Pin, state: State) -> Pin:
    """A call that was open when it was pinned may have its results by now."""
    group = compaction.group_of(pin.seq, state.live)
    return Pin(pin.seq, tuple(group)) if len(group) > len(pin.group) else pin
