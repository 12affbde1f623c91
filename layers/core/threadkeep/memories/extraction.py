"""Extracts memories from a conversation, one batch of messages at a time."""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, islice
from typing import NamedTuple

from threadkeep.concurrency import no_fork
from threadkeep.core.compactor import InputTooLong, ModelFailure
from threadkeep.core.entry import Entry
from threadkeep.core.errors import DamagedData, NewerData, describe
from threadkeep.log.snapshot import Snapshot
from threadkeep.memories import exclusions, rules
from threadkeep.memories.extractor import line_of, propose
from threadkeep.memories.proposals import Finding, findings, merge
from threadkeep.memories.rules import MemoriesById, UserMemory
from threadkeep.memories.sources import source_of
from threadkeep.memories.user_memories import UserMemories, new_id
from threadkeep.search.indexing import quiet_at
from threadkeep.search.scopes import Identity, scope_of
from threadkeep.telemetry import Facts

logger = logging.getLogger("threadkeep")

_BATCH_CHARACTERS = 48_000
_LEAST_CHARACTERS = 3_000
# A small window compacts on almost every turn. This minimum saves a model call each time.
_LEAST_MESSAGES = 8
_KNOWN = 60
_KNOWN_CHARACTERS = 8_000
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 30, 3_600
_RETRIES = 8
_BILLED_FAILURES = 3


class ExtractionProgress(NamedTuple):
    through: int = 0
    """The last seq that has been read for memories."""
    compacted: int = 0
    """`archived_through` when extraction last caught up."""
    characters: int = _BATCH_CHARACTERS
    """The size of a batch, which shrinks to fit the model's window."""
    failures: int = 0
    retry_at: float = 0.0
    last_error: str | None = None
    tokens: int = 0


def due_at(snapshot: Snapshot, progress: ExtractionProgress) -> float | None:
    """Return when to extract next, or None if there is nothing to do.

    Extraction is due after a compaction, or once the conversation is quiet. After a failure it
    waits until `retry_at`.
    """
    waiting = snapshot.state.counters.last_seq - progress.through
    if not (snapshot.service.settings.model and snapshot.head.user_id and waiting > 0):
        return None
    failed_at = progress.retry_at - _LONGEST_RETRY_SECONDS
    if progress.failures >= _RETRIES and snapshot.state.counters.appended_at < failed_at:
        return None  # Give up until there is another append.
    # A new fork has no live messages, and its copies are excluded only a moment after it is made.
    # Requiring a live message keeps extraction from reading them in between.
    compacted = snapshot.head.archived_through > progress.compacted and snapshot.state.live
    enough = waiting >= _LEAST_MESSAGES or not progress.through
    return max(snapshot.now if compacted and enough else quiet_at(snapshot), progress.retry_at)


def extract(snapshot: Snapshot, progress: ExtractionProgress, facts: Facts) -> ExtractionProgress:
    """Make at most one model call, store what it finds, and return the new progress.

    The call is recorded in `facts`, for telemetry.
    """
    try:
        return _extract(snapshot, progress, facts)
    except (DamagedData, NewerData) as error:
        # Retry later, as after an outage, so that the job still sets the conversation's timer.
        logger.warning("could not extract memories from %s: %s", snapshot.log, error)
        return _failed(progress, progress, ModelFailure(error.message), snapshot.service.clock())


def _extract(snapshot: Snapshot, progress: ExtractionProgress, facts: Facts) -> ExtractionProgress:
    service = snapshot.service
    model, user_id = service.settings.model, snapshot.head.user_id
    assert model, "extraction is due only if there is a model"
    assert user_id
    entries, through = _batch(snapshot, progress)
    caught_up = through == snapshot.state.counters.last_seq
    compacted = snapshot.head.archived_through if caught_up else progress.compacted
    done = ExtractionProgress(through, compacted, progress.characters, tokens=progress.tokens)
    if not entries:
        return done
    user_memories = UserMemories(service, scope_of(snapshot.log, user_id))
    known: dict[int | None, UserMemory] = dict(
        enumerate(_known_memories(snapshot, user_memories, entries), 1)
    )
    try:
        proposals, spent = propose(service.model_client, model, entries, known)
    except Exception as error:
        failure = error if isinstance(error, ModelFailure) else ModelFailure(describe(error))
        logger.warning("could not extract memories from %s: %s", snapshot.log, failure)
        facts.update(model_error=str(failure), model_tokens=failure.tokens_spent)
        return _failed(progress, done, failure, service.clock())
    facts.update(extracted=f"{entries[0].seq}-{through}", model_tokens=spent)
    by_seq = {entry.seq: entry for entry in entries}
    if found := findings(proposals, by_seq, known, partial(source_of, snapshot)):
        is_stale = False

        def edit(memories: MemoriesById) -> None:
            nonlocal is_stale
            # Any erase discards the reply, since even an uncited message may have shaped it.
            is_stale = service.read_log(snapshot.log, lambda now: _has_lost_messages(now, snapshot))
            if not is_stale:
                excluded = exclusions.excluded(snapshot)
                _merge_all(user_memories, memories, [f for f in found if not _cites(f, excluded)])

        user_memories.change(user_id, edit)
        done = progress if is_stale else done
    return done._replace(tokens=progress.tokens + spent)


def _has_lost_messages(now: Snapshot, then: Snapshot) -> bool:
    same = (
        Identity.of(now.head) == Identity.of(then.head) and now.head.removals == then.head.removals
    )
    return not (now.exists and same)


def _cites(finding: Finding, ranges: Sequence[range]) -> bool:
    return any(source.seq in seqs for source in finding.value.sources for seqs in ranges)


def _merge_all(
    user_memories: UserMemories, memories: MemoriesById, found: Sequence[Finding]
) -> None:
    """Merge the findings, taking care that none joins a memory which is about to be erased."""
    texts = {rules.normalised(finding.value.text) for finding in found}
    ids = {old.id for finding in found for old in (finding.repeats, finding.replaces) if old}
    touched = (
        m for m in memories.values() if m.id in ids or rules.normalised(m.current.text) in texts
    )
    user_memories.drop_erased(memories, list(touched))
    for finding in found:
        # The memory that it draws on may have been erased while the model was writing.
        if finding.inherited:
            if not (left := user_memories.surviving([finding.memory])):
                continue
            finding = finding._replace(inherited=left[0].current.origins)
        merge(memories, finding, new_id())


def _batch(snapshot: Snapshot, progress: ExtractionProgress) -> tuple[list[Entry], int]:
    """Return the next messages to read, and the last seq that the batch covers."""
    entries: list[Entry] = []
    # Each failure halves the batch, in case the model's reply was cut off.
    room = max(progress.characters >> progress.failures, _LEAST_CHARACTERS)
    excluded, first = exclusions.excluded(snapshot), progress.through + 1
    first = max((seqs.stop for seqs in excluded if first in seqs), default=first)
    for entry in snapshot.entries(first):
        is_excluded = any(entry.seq in seqs for seqs in excluded)
        if entry.role != "system" and entry.text.strip() and not is_excluded:
            room -= len(line_of(entry))
            if room < 0 and entries:
                return entries, entries[-1].seq
            entries.append(entry)
    return entries, snapshot.state.counters.last_seq


def _known_memories(
    snapshot: Snapshot, user_memories: UserMemories, entries: Sequence[Entry]
) -> list[UserMemory]:
    """Return the memories that these messages are most likely to repeat or contradict."""
    memories = [
        memory for memory in user_memories.read() if memory.subject[1] in (None, snapshot.head.id)
    ]
    memories.sort(key=lambda memory: (memory.kind != "profile", -memory.current.confirmed_at))
    if len(memories) > _KNOWN:
        with no_fork():
            from threadkeep.memories.matching import matching

        close = matching(
            snapshot.service, user_memories, memories, "\n".join(map(line_of, entries))
        )
        memories = list(
            {memory.id: memory for memory in (*close[: _KNOWN // 2], *memories)}.values()
        )
    shown = list(islice(user_memories.each_surviving(memories, _KNOWN), _KNOWN))
    sizes = accumulate(len(memory.current.text) for memory in shown)
    return shown[: sum(size <= _KNOWN_CHARACTERS for size in sizes)]


def _failed(
    progress: ExtractionProgress, skipped: ExtractionProgress, failure: ModelFailure, now: float
) -> ExtractionProgress:
    """Return the progress after a failure, with a time to retry.

    An outage is retried with backoff. The batch is skipped, by continuing from `skipped`, if it
    keeps failing after being billed or is too long even at the smallest size.
    """
    failures, characters = progress.failures + 1, progress.characters
    gives_up = failure.tokens_spent > 0 and failures % _BILLED_FAILURES == 0
    if isinstance(failure, InputTooLong):
        gives_up, characters = characters <= _LEAST_CHARACTERS, characters // 2
    wait = _FIRST_RETRY_SECONDS * 2 ** min(progress.failures, _RETRIES)
    return (skipped if gives_up else progress)._replace(
        characters=max(characters, _LEAST_CHARACTERS),
        failures=failures,
        retry_at=now + min(wait, _LONGEST_RETRY_SECONDS),
        last_error=str(failure),
        tokens=progress.tokens + failure.tokens_spent,
    )
