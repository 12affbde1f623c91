"""Answering a search.

The process keeps each scope's corpus, and brings it up to date from the packs and from the active
conversations. No hit is returned before its conversation has been read in the same search, so what
is erased or expired is hidden at once, whatever the packs still hold.
"""

from collections.abc import Callable, Collection, Iterable
from itertools import islice
from typing import NamedTuple

from threadkeep.concurrency import Cache, Lock, no_fork
from threadkeep.core import limits, names
from threadkeep.core.ports import Row
from threadkeep.log.service import Service, Snapshot
from threadkeep.search import packs
from threadkeep.search.blob_list import REVISIONS, Revision, Unreadable
from threadkeep.search.corpus import Corpus, Thread
from threadkeep.search.indexing import Indexer
from threadkeep.search.packs import Run
from threadkeep.search.parallel import fetch_all
from threadkeep.search.passages import Found
from threadkeep.search.ranking import Question
from threadkeep.search.scopes import (
    Identity,
    entries_after,
    identity_in,
    index_of,
    log_of,
    logs_of,
    scope_of,
    unless_unreadable,
)

_CORPUS_SIZE = packs.INDEX_SIZE * 5 // 4
_EMPTY_SIZE = 256 * limits.KB
# With more conversations active than this, they are read every so often and not on each search.
_FEW_ACTIVE = 16
_REFRESH_SECONDS = 15
_REMIND_SECONDS = 300
_LEAST_DEPTH = 32
_SHORT_LIST = 20
_SPARE_HITS = 200
_EMBEDDED_IN_A_SEARCH = 63
_EMBEDDING_SECONDS = 5
_QUERY_CHARACTERS = 2_000


class Ask(NamedTuple):
    query: str
    limit: int
    spare: Callable[[Found], bool] = lambda found: False
    """Hits that come along without counting toward the limit."""


class Finder:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._views: Cache[str, _View] = Cache(_CORPUS_SIZE + _EMPTY_SIZE, _View.size)

    def in_conversation(self, snapshot: Snapshot, ask: Ask) -> list[Found]:
        scope = scope_of(snapshot.log, snapshot.head.user_id)
        return self._search(scope, ask, snapshot.log, Identity.of(snapshot.head))

    def in_scope(self, scope: str, ask: Ask, also: str | None = None) -> list[Found]:
        """The log `also` is read even if the worker has yet to mark it active."""
        return self._search(scope, ask, also, None)

    def _search(self, scope: str, ask: Ask, log: str | None, only: Identity | None) -> list[Found]:
        view = self._views.get_or_make(scope, lambda: _View(self._service, scope))
        try:
            with view.lock:
                return view.search(ask, log, only)
        finally:
            if view.corpus.size < _CORPUS_SIZE:
                self._views.put(scope, view)
            else:
                self._views.pop(scope)


class _Reading(NamedTuple):
    """A conversation's news: its later passages and, if some may be gone, the seqs it has."""

    run: Run | None = None
    seqs: Collection[int] | None = None


class _View:
    def __init__(self, service: Service, scope: str) -> None:
        self._service, self._scope, self._blob_list = service, scope, index_of(service, scope)
        self._label = packs.label_of(service.settings.embedding_model)
        self.corpus, self.lock = Corpus(), Lock()
        self._root: Row | None = None
        self._revision: Revision | None = None
        self._loaded: set[str] = set()
        self._crowded_at: float | None = None
        self._reminded_at = 0.0
        self._is_pruned = False

    def size(self) -> int:
        return min(self.corpus.size, _CORPUS_SIZE) + _EMPTY_SIZE

    def search(self, ask: Ask, log: str | None, only: Identity | None) -> list[Found]:
        read = {*self._catch_up(everywhere=only is None), *([log] if log else [])}
        self._read(read, required=log if only else None)
        within = self.corpus.threads.get(log, {}).get(only) if log and only else None
        if only and not within:
            return []
        self._rebuild()
        question = self.corpus.ranking.question(ask.query)
        vector, erasures = self._embed(question, within), 0
        while True:
            found = self._find(ask, question, vector, within)
            logs = {self._log(id) for id in {hit.conversation_id for hit in found}} - read
            # After an erase of many conversations, each round would find only the next few.
            logs |= self.corpus.threads.keys() - read if erasures > 1 else set()
            read |= logs
            if not self._read(logs):
                return found
            erasures += self._rebuild()

    def _find(
        self, ask: Ask, question: Question, vector: bytes, within: Thread | None
    ) -> list[Found]:
        depth, widen = max(3 * ask.limit, _LEAST_DEPTH), ask.limit > _SHORT_LIST
        while True:
            ranked, more = self.corpus.find(question, vector, depth, within, widen=widen)
            found, counted = [], 0
            for hit in ranked:
                found.append(hit)
                counted += not ask.spare(hit)
                if counted == ask.limit or len(found) == ask.limit + _SPARE_HITS:
                    return found
            if not more:
                return found
            depth *= 8

    def _log(self, conversation_id: str) -> str:
        return log_of(self._scope, names.digest(conversation_id))

    def _catch_up(self, *, everywhere: bool) -> list[str]:
        """Load the packs that are new, and return the logs that are to be read for their tails.

        A mark goes only once its pack is listed, and marks sort first. So one scan misses nothing.
        """
        now, crowded = self._service.clock(), self._crowded_at
        is_due = everywhere and (crowded is None or not 0 <= now - crowded < _REFRESH_SECONDS)
        rows = self._blob_list.rows("" if is_due else REVISIONS)
        active = [log_of(self._scope, row.key) for row in rows if row.key < REVISIONS]
        root = rows[-1] if len(rows) > len(active) else None
        if self._revision is None or root != self._root:
            try:
                self._revision = self._blob_list.using(
                    self._load, Revision.of(root) if root else None
                )
            except Unreadable as unreadable:
                Indexer(self._service, self._scope).recover(unreadable)
                self._crowded_at = None
                return self._catch_up(everywhere=everywhere)
            self._root = root
        if is_due:
            if self._revision.build.is_unannounced:
                active = logs_of(self._service, self._scope)
            self._crowded_at = now if len(active) > _FEW_ACTIVE else None
        outdated = self._label and any(b.label != self._label for b in self._revision.blobs)
        if outdated and now - self._reminded_at > _REMIND_SECONDS:
            self._reminded_at = now
            self._service.wake_worker(self._scope)
        return active

    def _load(self, revision: Revision) -> Revision:
        new = [blob for blob in revision.blobs if blob.name not in self._loaded]
        loaded = fetch_all(self._service, lambda blob: self._blob_list.load(blob, packs.load), new)
        for blob, runs in zip(new, loaded, strict=True):
            for run in runs:
                usable = run if blob.label == self._label else run._replace(vectors=())
                self.corpus.add(self._log(run.conversation_id), usable)
        self._loaded = {blob.name for blob in revision.blobs}
        return revision

    def _read(self, logs: Collection[str], required: str | None = None) -> bool:
        """Make the corpus agree with these conversations. Say whether that changed it.

        A damaged conversation counts as empty, unless it is the `required` one.
        """

        def read(log: str) -> _Reading:
            if log == required:
                return self._service.using(log, self._reading)
            return unless_unreadable(self._service, log, self._reading) or _Reading()

        corpus, size = self.corpus, self.corpus.size
        readings = fetch_all(self._service, read, logs)
        for log, (run, seqs) in zip(logs, readings, strict=True):
            identities = corpus.threads.pop(log, {})
            thread = identities.pop(run.identity, None) if run else None
            self._is_pruned |= bool(identities)
            if thread and run:
                corpus.threads[log] = {run.identity: thread}
                if seqs is not None:
                    kept = [n for n in thread.numbers if corpus.ranking.passages[n].seq in seqs]
                    self._is_pruned |= kept != thread.numbers
                    thread.numbers, thread.removals = kept, run.removals
            if run and (not thread or run.through > thread.through):
                corpus.add(log, run)
        return self._is_pruned or corpus.size != size

    def _reading(self, snapshot: Snapshot) -> _Reading:
        if (identity := identity_in(self._scope, snapshot)) is None:
            return _Reading()
        thread = self.corpus.threads.get(snapshot.log, {}).get(identity)
        run = packs.run_after(
            snapshot, thread.through if thread else 0, _CORPUS_SIZE - self.corpus.size
        )
        if thread and thread.removals != run.removals:
            return _Reading(run, {entry.seq for entry in entries_after(snapshot, 0)})
        return _Reading(run)

    def _rebuild(self) -> bool:
        pruned, self._is_pruned = self._is_pruned, False
        if pruned:
            self.corpus.rebuild()
        return pruned

    def _embed(self, question: Question, within: Thread | None) -> bytes:
        """The query's vector. The newest passages that lack one get theirs in the same call."""
        corpus, text = self.corpus, question.subject[:_QUERY_CHARACTERS]
        if not (self._label and corpus.size and text.strip()):
            return b""
        with no_fork():
            from threadkeep.search.embedder import Embedder

        newest: Iterable[int] = reversed(within.numbers) if within else reversed(corpus.unembedded)
        numbers = list(
            islice(filter(corpus.unembedded.__contains__, newest), _EMBEDDED_IN_A_SEARCH)
        )
        texts = [text, *(corpus.ranking.passages[number].text for number in numbers)]
        vector, *rest = self._service.part(Embedder).embed(texts, _EMBEDDING_SECONDS) or [b""]
        corpus.embed(dict(zip(numbers, rest, strict=False)))
        return vector
