"""Extracting memories from a conversation, a batch of messages at a time."""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, islice
from typing import NamedTuple

from threadkeep.concurrency import no_fork
from threadkeep.core.compactor import InputTooLong, ModelFailure
from threadkeep.core.entry import Entry
from threadkeep.core.errors import DamagedData, NewerData, describe
from threadkeep.log.service import Snapshot
from threadkeep.memories import exclusions, rules
from threadkeep.memories.extractor import line_of, propose
from threadkeep.memories.proposals import Finding, absorb, findings
from threadkeep.memories.rules import UserMemory
from threadkeep.memories.user_memories import MemoriesById, UserMemories, new_id, source_of
from threadkeep.search.indexing import quiet_at
from threadkeep.search.scopes import Identity, scope_of
from threadkeep.telemetry import Facts

logger = logging.getLogger("threadkeep")

_BATCH_CHARACTERS = 48_000
_LEAST_CHARACTERS = 3_000
# A small window compacts on almost every turn, which must not mean a call each time.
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
    """After a compaction, or once the conversation is quiet. A failing model is given a pause."""
    waiting = snapshot.state.counters.last_seq - progress.through
    if not (snapshot.service.settings.model and snapshot.head.user_id and waiting > 0):
        return None
    failed_at = progress.retry_at - _LONGEST_RETRY_SECONDS
    if progress.failures >= _RETRIES and snapshot.state.counters.appended_at < failed_at:
        return None  # until the conversation goes on
    # A fork is born with nothing live, a moment before its copies are excluded.
    compacted = snapshot.head.archived_through > progress.compacted and snapshot.state.live
    enough = waiting >= _LEAST_MESSAGES or not progress.through
    return max(snapshot.now if compacted and enough else quiet_at(snapshot), progress.retry_at)


def extract(snapshot: Snapshot, progress: ExtractionProgress, facts: Facts) -> ExtractionProgress:
    """Make at most one model call, and store what it finds. `facts` is told of the call."""
    try:
        return _extract(snapshot, progress, facts)
    except (DamagedData, NewerData) as error:
        # Waited out like an outage, so that the job goes on to set the conversation's timer.
        logger.warning("could not extract memories from %s: %s", snapshot.log, error)
        return _failed(progress, progress, ModelFailure(error.message), snapshot.service.clock())


def _extract(snapshot: Snapshot, progress: ExtractionProgress, facts: Facts) -> ExtractionProgress:
    service, model, user_id = (
        snapshot.service,
        snapshot.service.settings.model,
        snapshot.head.user_id,
    )
    assert model, "only then is extraction due"
    assert user_id
    entries, through = _batch(snapshot, progress)
    caught_up = through == snapshot.state.counters.last_seq
    compacted = snapshot.head.archived_through if caught_up else progress.compacted
    done = ExtractionProgress(through, compacted, progress.characters, tokens=progress.tokens)
    if not entries:
        return done
    user_memories = UserMemories(service, scope_of(snapshot.log, user_id))
    known: dict[int | None, UserMemory] = dict(
        enumerate(_known(snapshot, user_memories, entries), 1)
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
        overtaken = False

        def edit(notes: MemoriesById) -> None:
            nonlocal overtaken
            # Even a message that is not cited may have shaped the reply.
            overtaken = service.using(snapshot.log, lambda now: _has_lost(now, snapshot))
            if not overtaken:
                barred = exclusions.excluded(snapshot)
                _absorb_all(user_memories, notes, [f for f in found if not _cites(f, barred)])

        user_memories.change(user_id, edit)
        done = progress if overtaken else done
    return done._replace(tokens=progress.tokens + spent)


def _has_lost(now: Snapshot, then: Snapshot) -> bool:
    same = (
        Identity.of(now.head) == Identity.of(then.head) and now.head.removals == then.head.removals
    )
    return not (now.exists and same)


def _cites(finding: Finding, ranges: Sequence[range]) -> bool:
    return any(source.seq in seqs for source in finding.value.sources for seqs in ranges)


def _absorb_all(user_memories: UserMemories, notes: MemoriesById, found: Sequence[Finding]) -> None:
    """Nothing may merge into a memory that is about to be erased."""
    texts = {rules.plain(finding.value.text) for finding in found}
    ids = {old.id for finding in found for old in (finding.repeats, finding.replaces) if old}
    touched = (n for n in notes.values() if n.id in ids or rules.plain(n.current.text) in texts)
    user_memories.settle(notes, list(touched))
    for finding in found:
        # The memory that it draws on may have been erased while the model was writing.
        if finding.inherited:
            if not (left := user_memories.standing([finding.note])):
                continue
            finding = finding._replace(inherited=left[0].current.origins)
        absorb(notes, finding, new_id())


def _batch(snapshot: Snapshot, progress: ExtractionProgress) -> tuple[list[Entry], int]:
    """The next messages, and the seq that they reach."""
    entries: list[Entry] = []
    # After a failure it is smaller, in case the reply was cut off.
    room = max(progress.characters >> progress.failures, _LEAST_CHARACTERS)
    barred, first = exclusions.excluded(snapshot), progress.through + 1
    for entry in snapshot.entries(
        max((seqs.stop for seqs in barred if first in seqs), default=first)
    ):
        is_barred = any(entry.seq in seqs for seqs in barred)
        if entry.role != "system" and entry.text.strip() and not is_barred:
            room -= len(line_of(entry))
            if room < 0 and entries:
                return entries, entries[-1].seq
            entries.append(entry)
    return entries, snapshot.state.counters.last_seq


def _known(
    snapshot: Snapshot, user_memories: UserMemories, entries: Sequence[Entry]
) -> list[UserMemory]:
    """The memories that these messages are most likely to repeat or contradict."""
    notes = [note for note in user_memories.read() if note.subject[1] in (None, snapshot.head.id)]
    notes.sort(key=lambda note: (note.kind != "profile", -note.current.confirmed_at))
    if len(notes) > _KNOWN:
        with no_fork():
            from threadkeep.memories.matching import matching

        close = matching(snapshot.service, user_memories, notes, "\n".join(map(line_of, entries)))
        notes = list({note.id: note for note in (*close[: _KNOWN // 2], *notes)}.values())
    shown = list(islice(user_memories.each_standing(notes, _KNOWN), _KNOWN))
    sizes = accumulate(len(note.current.text) for note in shown)
    return shown[: sum(size <= _KNOWN_CHARACTERS for size in sizes)]


def _failed(
    progress: ExtractionProgress, skipped: ExtractionProgress, failure: ModelFailure, now: float
) -> ExtractionProgress:
    """An outage is waited out. A batch that is paid for and keeps failing is passed over."""
    failures, characters = progress.failures + 1, progress.characters
    hopeless = failure.tokens_spent > 0 and failures % _BILLED_FAILURES == 0
    if isinstance(failure, InputTooLong):
        hopeless, characters = characters <= _LEAST_CHARACTERS, characters // 2
    wait = _FIRST_RETRY_SECONDS * 2 ** min(progress.failures, _RETRIES)
    return (skipped if hopeless else progress)._replace(
        characters=max(characters, _LEAST_CHARACTERS),
        failures=failures,
        retry_at=now + min(wait, _LONGEST_RETRY_SECONDS),
        last_error=str(failure),
        tokens=progress.tokens + failure.tokens_spent,
    )
