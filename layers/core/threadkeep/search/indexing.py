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
from threadkeep.search import packs
from threadkeep.search.packs import Run
from threadkeep.search.parallel import fetch_all
from threadkeep.search.scopes import (
    entries_after,
    index_of,
    key_of,
    life_in,
    logs_of,
    scope_of,
    unless_unreadable,
)
from threadkeep.search.shelf import Blob, Build, Contents, Edition, NewBlob, Unreadable
from threadkeep.service.journal import GRACE
from threadkeep.service.service import Conversation, Service

logger = logging.getLogger("threadkeep")

# Past the pause, the next append is sure to wake the worker. The rest allows for clocks' skew.
_QUIET_SECONDS = limits.PAUSE_SECONDS + 120
_STEP_SEGMENTS = 8
_STEP_MESSAGES = 500
_FIRST_MESSAGES_TO_EMBED, _STEP_MESSAGES_TO_EMBED = 8, 32
_EMBEDDING_SECONDS = 60


def quiet_at(chat: Conversation) -> float:
    return chat.state.tally.appended_at + _QUIET_SECONDS


def _has_settled(chat: Conversation, indexed: int) -> bool:
    return quiet_at(chat) <= chat.now and indexed >= chat.state.tally.last_seq


class Indexer:
    def __init__(self, service: Service, scope: str) -> None:
        self._service, self._scope, self._shelf = service, scope, index_of(service, scope)
        self._label = packs.label_of(service.settings.embedding_model)

    @classmethod
    def of(cls, chat: Conversation) -> "Indexer":
        return cls(chat.service, scope_of(chat.log, chat.head.user_id))

    def is_due(self, chat: Conversation, indexed: int) -> bool:
        """A short conversation with no user needs no index, unless there are vectors to keep."""
        waiting = chat.state.tally.last_seq - indexed
        if waiting > 0 and quiet_at(chat) <= chat.now and (chat.head.user_id or self._label):
            return True
        if self._label:
            return waiting >= (_STEP_MESSAGES_TO_EMBED if indexed else _FIRST_MESSAGES_TO_EMBED)
        nodes = [node for node in chat.head.manifest if node.last > indexed]
        archived = chat.head.archived_through - indexed
        many = len(nodes) >= _STEP_SEGMENTS or any(node.level for node in nodes)
        return many or archived >= _STEP_MESSAGES

    def build(self) -> str:
        """Which build the index is. What was added to an earlier one is gone."""
        try:
            return self._shelf.using(lambda edition: edition.build.id)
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
        self._service.ask_worker(self._scope, delay=GRACE)  # in case this process dies
        self._shelf.erase(lambda edition: (), build=build, repairing=True)
        self._service.ask_worker(self._scope)
        return build.id

    def announce(self) -> None:
        """Once the index has been emptied, mark and wake each of the user's conversations."""

        def wake(chat: Conversation) -> None:
            if life_in(self._scope, chat):
                self.activate(chat, 0)
                self._service.ask_worker(chat.log)

        with self._rebuilding_if_unreadable():
            build = self._shelf.using(lambda edition: edition.build)
            if build.is_unannounced:
                logs = logs_of(self._service, self._scope)
                fetch_all(self._service, partial(unless_unreadable, self._service, use=wake), logs)
                self._shelf.change(
                    lambda now: now.blobs if now.build == build else None, build=Build(build.id)
                )

    def erase(self, decide: Callable[[Edition], Contents]) -> None:
        try:
            self._shelf.erase(decide)
        except Unreadable as unreadable:
            self._start_again(unreadable)

    def collect(self) -> None:
        try:
            self._shelf.collect()
        except Unreadable as unreadable:
            self._start_again(unreadable)

    @contextmanager
    def _rebuilding_if_unreadable(self) -> Iterator[None]:
        try:
            yield
        except Unreadable as unreadable:
            self.recover(unreadable)

    def extend(self, chat: Conversation, indexed: int, build: str) -> int:
        """Add up to a pack of the messages after `indexed`. Return the seq that is now reached."""
        run = packs.run_after(chat, indexed, packs.PACK_SIZE)
        if not run.passages:
            return run.through
        embedded = self._embedded([run])
        runs, label = (embedded, self._label) if embedded else ([run], "")
        reached = indexed

        def decide(edition: Edition) -> Contents | None:
            nonlocal reached
            now = self._now(chat.log)
            is_same = (life_in(self._scope, now), now.head.removals) == (run.life, run.removals)
            if not is_same or edition.build.id != build:
                return None
            reached, size = run.through, packs.size_of(runs)
            cut = len(edition.blobs) - packs.to_merge(edition.blobs, size, label)
            older = [
                old
                for pack in fetch_all(self._service, self._load, edition.blobs[cut:])
                for old in pack
            ]
            pack = packs.dump([*older, *runs], label)
            return [*packs.within_limit(edition.blobs[:cut], packs.INDEX_SIZE - pack.size), pack]

        with self._rebuilding_if_unreadable():
            self._shelf.change(decide)
        return reached

    def activate(self, chat: Conversation, indexed: int) -> bool:
        """Mark the conversation if it needs that. Say whether it has a mark."""
        if chat.head.user_id is None:
            return False
        is_marked = self._service.store.get(self._shelf.name, key_of(chat.log)) is not None
        if is_marked or _has_settled(chat, indexed):
            return is_marked
        self._mark(chat.log)
        if not life_in(self._scope, self._now(chat.log)):
            self._unmark(chat)  # it was erased meanwhile
        return True

    def rest(self, chat: Conversation, indexed: int, *, is_marked: bool) -> float | None:
        """Take the mark off a conversation that has settled. Return when to look at it again."""
        if self.is_due(chat, indexed):
            return chat.now
        if not is_marked:
            return quiet_at(chat) if self._label and indexed < chat.state.tally.last_seq else None
        return self._unmark(chat) if _has_settled(chat, indexed) else quiet_at(chat)

    def _mark(self, log: str) -> None:
        self._service.directory.mark_active(self._scope, key_of(log))

    def _unmark(self, chat: Conversation) -> float | None:
        """Another job may have found the mark in place for an append that came meanwhile."""
        self._service.store.delete(self._shelf.name, [key_of(chat.log)])
        now = self._now(chat.log)
        if life_in(self._scope, now) and now.state.tally != chat.state.tally:
            self._mark(chat.log)
            return quiet_at(now)
        return None

    def _now(self, log: str) -> Conversation:
        return self._service.using(log, lambda chat: chat)

    def scrub(self, log: str) -> None:
        """Remove whatever the index has of this log that the conversation no longer has."""

        def decide(edition: Edition) -> Contents:
            try:
                return self._service.using(log, partial(self._scrubbed, edition))
            except DamagedData:  # what it still has cannot be told, so nothing of it is kept
                return self._scrubbed(edition, self._now(log), is_damaged=True)

        self.erase(decide)
        if self._scope != log and not life_in(self._scope, chat := self._now(log)):
            self._unmark(chat)

    def _scrubbed(
        self, edition: Edition, chat: Conversation, *, is_damaged: bool = False
    ) -> Contents:
        life, removals = life_in(self._scope, chat), chat.head.removals
        seqs = cache(lambda: () if is_damaged else {entry.seq for entry in entries_after(chat, 0)})

        def is_stale(run: Run) -> bool:
            is_ours = names.digest(run.conversation_id) == key_of(chat.log)
            return is_ours and (run.life, run.removals) != (life, removals)

        def stale(blob: Blob) -> list[Run]:
            runs = self._load(blob)
            return runs if any(map(is_stale, runs)) else []

        contents: list[Blob | NewBlob] = []
        for blob, runs in zip(
            edition.blobs, fetch_all(self._service, stale, edition.blobs), strict=True
        ):
            kept = [
                run.only(seqs(), removals) if is_stale(run) else run
                for run in runs
                if run.life == life or not is_stale(run)
            ]
            if not runs:
                contents.append(blob)
            elif kept := [run for run in kept if run.passages]:
                contents.append(packs.dump(kept, blob.label))
        return contents

    def embed_more(self) -> bool:
        """Give one pack the vectors of the current model. Say whether one got them."""

        def step(edition: Edition) -> bool:
            old = next((b for b in reversed(edition.blobs) if b.label != self._label), None)
            runs = old and self._embedded(self._load(old))
            if not runs:
                return False
            new = packs.dump(runs, self._label)
            # A pack that is still listed has had nothing erased from it, or soon will.
            self._shelf.change(
                lambda now: (
                    [new if b == old else b for b in now.blobs] if old in now.blobs else None
                )
            )
            return True

        with self._rebuilding_if_unreadable():
            return bool(self._label) and self._shelf.using(step)
        return False

    def _load(self, blob: Blob) -> list[Run]:
        return self._shelf.load(blob, packs.load)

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
