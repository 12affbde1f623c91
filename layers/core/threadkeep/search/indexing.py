"""Keeping a scope's stored index in step with its conversations.

A conversation is marked active while it may have messages that no pack holds, and searches read
those straight from its log. So packs can be written seldom, and nothing is written per turn.

An index that cannot be read is emptied and built again as a whole: without one of its packs, a
conversation would have a gap that nothing fills.
"""

import logging
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial

from threadkeep.concurrency import no_fork
from threadkeep.core import limits, names
from threadkeep.core.errors import DamagedData, NewerData
from threadkeep.log.journal import GRACE
from threadkeep.log.service import Service, Snapshot
from threadkeep.search import packs
from threadkeep.search.blob_list import Blob, Build, Contents, NewBlob, Revision, Unreadable
from threadkeep.search.packs import Run
from threadkeep.search.parallel import fetch_all
from threadkeep.search.scopes import (
    entries_after,
    identity_in,
    index_of,
    key_of,
    logs_of,
    scope_of,
    unless_unreadable,
)

logger = logging.getLogger("threadkeep")

# Past the pause, the next append is sure to wake the worker. The rest allows for clocks' skew.
_QUIET_SECONDS = limits.PAUSE_SECONDS + 120
_STEP_SEGMENTS = 8
_STEP_MESSAGES = 500
_FIRST_MESSAGES_TO_EMBED, _STEP_MESSAGES_TO_EMBED = 8, 32
_EMBEDDING_SECONDS = 60


def quiet_at(snapshot: Snapshot) -> float:
    return snapshot.state.counters.appended_at + _QUIET_SECONDS


def _has_settled(snapshot: Snapshot, indexed: int) -> bool:
    return quiet_at(snapshot) <= snapshot.now and indexed >= snapshot.state.counters.last_seq


class Indexer:
    def __init__(self, service: Service, scope: str) -> None:
        self._service, self._scope, self._blob_list = service, scope, index_of(service, scope)
        self._label = packs.label_of(service.settings.embedding_model)

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Indexer":
        return cls(snapshot.service, scope_of(snapshot.log, snapshot.head.user_id))

    def is_due(self, snapshot: Snapshot, indexed: int) -> bool:
        """A short conversation with no user needs no index, unless there are vectors to keep."""
        waiting = snapshot.state.counters.last_seq - indexed
        if (
            waiting > 0
            and quiet_at(snapshot) <= snapshot.now
            and (snapshot.head.user_id or self._label)
        ):
            return True
        if self._label:
            return waiting >= (_STEP_MESSAGES_TO_EMBED if indexed else _FIRST_MESSAGES_TO_EMBED)
        nodes = [node for node in snapshot.head.manifest if node.last > indexed]
        archived = snapshot.head.archived_through - indexed
        many = len(nodes) >= _STEP_SEGMENTS or any(node.level for node in nodes)
        return many or archived >= _STEP_MESSAGES

    def build(self) -> str:
        """Which build the index is. What was added to an earlier one is gone."""
        try:
            return self._blob_list.using(lambda revision: revision.build.id)
        except Unreadable as unreadable:
            return self.recover(unreadable)

    def recover(self, unreadable: Unreadable) -> str:
        """Start again, unless a later release keeps this index. Only an erase overrides that."""
        if unreadable.newer:
            raise NewerData(unreadable.newer) from None
        return self._start_again(unreadable)

    def _start_again(self, unreadable: Unreadable) -> str:
        """Empty the index, and have the worker fill it from the logs. Return the new build."""
        logger.warning("rebuilding the index of %s, as %s is unreadable", self._scope, unreadable)
        build = Build(secrets.token_hex(8), is_unannounced=names.is_user(self._scope))
        self._service.wake_worker(self._scope, delay=GRACE)  # in case this process dies
        self._blob_list.erase(lambda revision: (), build=build, repairing=True)
        self._service.wake_worker(self._scope)
        return build.id

    def announce(self) -> None:
        """Once the index has been emptied, mark and wake each of the user's conversations."""

        def wake(snapshot: Snapshot) -> None:
            if identity_in(self._scope, snapshot):
                self.activate(snapshot, 0)
                self._service.wake_worker(snapshot.log)

        with self._rebuilding_if_unreadable():
            build = self._blob_list.using(lambda revision: revision.build)
            if build.is_unannounced:
                logs = logs_of(self._service, self._scope)
                fetch_all(self._service, partial(unless_unreadable, self._service, use=wake), logs)
                self._blob_list.change(
                    lambda now: now.blobs if now.build == build else None, build=Build(build.id)
                )

    def erase(self, decide: Callable[[Revision], Contents]) -> None:
        try:
            self._blob_list.erase(decide)
        except Unreadable as unreadable:
            self._start_again(unreadable)

    def collect(self) -> None:
        try:
            self._blob_list.collect()
        except Unreadable as unreadable:
            self._start_again(unreadable)

    @contextmanager
    def _rebuilding_if_unreadable(self) -> Iterator[None]:
        try:
            yield
        except Unreadable as unreadable:
            self.recover(unreadable)

    def extend(self, snapshot: Snapshot, indexed: int, build: str) -> int:
        """Add up to a pack of the messages after `indexed`. Return the seq that is now reached."""
        run = packs.run_after(snapshot, indexed, packs.PACK_SIZE)
        if not run.passages:
            return run.through
        embedded = self._embedded([run])
        runs, label = (embedded, self._label) if embedded else ([run], "")
        reached = indexed

        def decide(revision: Revision) -> Contents | None:
            nonlocal reached
            now = self._now(snapshot.log)
            is_same = (identity_in(self._scope, now), now.head.removals) == (
                run.identity,
                run.removals,
            )
            if not is_same or revision.build.id != build:
                return None
            reached, size = run.through, packs.size_of(runs)
            cut = len(revision.blobs) - packs.to_merge(revision.blobs, size, label)
            older = [
                old
                for pack in fetch_all(self._service, self._load, revision.blobs[cut:])
                for old in pack
            ]
            pack = packs.dump([*older, *runs], label)
            return [*packs.within_limit(revision.blobs[:cut], packs.INDEX_SIZE - pack.size), pack]

        with self._rebuilding_if_unreadable():
            self._blob_list.change(decide)
        return reached

    def activate(self, snapshot: Snapshot, indexed: int) -> bool:
        """Mark the conversation if it needs that. Say whether it has a mark."""
        if snapshot.head.user_id is None:
            return False
        is_marked = self._service.store.get(self._blob_list.name, key_of(snapshot.log)) is not None
        if is_marked or _has_settled(snapshot, indexed):
            return is_marked
        self._mark(snapshot.log)
        if not identity_in(self._scope, self._now(snapshot.log)):
            self._unmark(snapshot)  # it was erased meanwhile
        return True

    def rest(self, snapshot: Snapshot, indexed: int, *, is_marked: bool) -> float | None:
        """Take the mark off a conversation that has settled. Return when to look at it again."""
        if self.is_due(snapshot, indexed):
            return snapshot.now
        if not is_marked:
            return (
                quiet_at(snapshot)
                if self._label and indexed < snapshot.state.counters.last_seq
                else None
            )
        return self._unmark(snapshot) if _has_settled(snapshot, indexed) else quiet_at(snapshot)

    def _mark(self, log: str) -> None:
        self._service.directory.mark_active(self._scope, key_of(log))

    def _unmark(self, snapshot: Snapshot) -> float | None:
        """Another job may have found the mark in place for an append that came meanwhile."""
        self._service.store.delete(self._blob_list.name, [key_of(snapshot.log)])
        now = self._now(snapshot.log)
        if identity_in(self._scope, now) and now.state.counters != snapshot.state.counters:
            self._mark(snapshot.log)
            return quiet_at(now)
        return None

    def _now(self, log: str) -> Snapshot:
        return self._service.using(log, lambda snapshot: snapshot)

    def scrub(self, log: str) -> None:
        """Remove whatever the index has of this log that the conversation no longer has."""

        def decide(revision: Revision) -> Contents:
            try:
                return self._service.using(log, partial(self._scrubbed, revision))
            except DamagedData:  # what it still has cannot be told, so nothing of it is kept
                return self._scrubbed(revision, self._now(log), is_damaged=True)

        self.erase(decide)
        if self._scope != log and not identity_in(self._scope, snapshot := self._now(log)):
            self._unmark(snapshot)

    def _scrubbed(
        self, revision: Revision, snapshot: Snapshot, *, is_damaged: bool = False
    ) -> Contents:
        identity, removals = identity_in(self._scope, snapshot), snapshot.head.removals
        seqs = cache(
            lambda: () if is_damaged else {entry.seq for entry in entries_after(snapshot, 0)}
        )

        def is_stale(run: Run) -> bool:
            is_ours = names.digest(run.conversation_id) == key_of(snapshot.log)
            return is_ours and (run.identity, run.removals) != (identity, removals)

        def stale(blob: Blob) -> list[Run]:
            runs = self._load(blob)
            return runs if any(map(is_stale, runs)) else []

        contents: list[Blob | NewBlob] = []
        for blob, runs in zip(
            revision.blobs, fetch_all(self._service, stale, revision.blobs), strict=True
        ):
            kept = [
                run.only(seqs(), removals) if is_stale(run) else run
                for run in runs
                if run.identity == identity or not is_stale(run)
            ]
            if not runs:
                contents.append(blob)
            elif kept := [run for run in kept if run.passages]:
                contents.append(packs.dump(kept, blob.label))
        return contents

    def embed_more(self) -> bool:
        """Give one pack the vectors of the current model. Say whether one got them."""

        def step(revision: Revision) -> bool:
            old = next((b for b in reversed(revision.blobs) if b.label != self._label), None)
            runs = old and self._embedded(self._load(old))
            if not runs:
                return False
            new = packs.dump(runs, self._label)
            # A pack that is still listed has had nothing erased from it, or soon will.
            self._blob_list.change(
                lambda now: (
                    [new if b == old else b for b in now.blobs] if old in now.blobs else None
                )
            )
            return True

        with self._rebuilding_if_unreadable():
            return bool(self._label) and self._blob_list.using(step)
        return False

    def _load(self, blob: Blob) -> list[Run]:
        return self._blob_list.load(blob, packs.load)

    def _embedded(self, runs: Sequence[Run]) -> list[Run] | None:
        if not self._label:
            return None
        with no_fork():
            from threadkeep.search.embedder import Embedder

        texts = [passage.text for run in runs for passage in run.passages if passage.is_embedded]
        vectors = self._service.part(Embedder).embed(texts, _EMBEDDING_SECONDS)
        if vectors is None:
            return None
        rest = iter(vectors)
        return [
            run._replace(vectors=[next(rest) if p.is_embedded else b"" for p in run.passages])
            for run in runs
        ]
