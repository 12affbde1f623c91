"""The worker's part in search and memories: erase, index and extract, behind each conversation."""

from threadkeep import telemetry
from threadkeep.core.head import Remains
from threadkeep.memories import cursors, exclusions, extraction
from threadkeep.memories.book import Book
from threadkeep.memories.cursors import Cursor, cursor_of
from threadkeep.memories.extraction import Progress
from threadkeep.search.indexing import Indexer
from threadkeep.search.scopes import Life, scope_of
from threadkeep.service.journal import GRACE
from threadkeep.service.service import Conversation, Service
from threadkeep.worker.followers import Follower

__all__ = ["Cursor", "Upkeep", "cursor_of", "progress_of"]


def progress_of(chat: Conversation) -> Progress:
    # Erasing messages answers with the status, which must not fail then.
    cursor = cursor_of(chat.service, chat.log, refuse_newer=not chat.head.hidden)
    return cursor.extraction if cursor and cursor.life == Life.of(chat.head) else Progress()


def _extract(chat: Conversation, before: Progress) -> Progress:
    with (
        telemetry.request(chat.state.cause),
        telemetry.step("extraction", subject=chat.log) as facts,
    ):
        return extraction.extract(chat, before, facts)


class Upkeep(Follower):
    """A follower, and the job for a user."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def follow(self, chat: Conversation) -> float | None:
        log, head = chat.log, chat.head
        cursor = cursor_of(self._service, log)
        if cursor and (head.id is None or cursor.life != Life.of(head)):
            self._scrub(log, cursor.scope)
            exclusions.clear(self._service, log, cursor.life.epoch, cursor.life.created_at)
            cursors.remove(self._service, log)
            cursor = None
        if head.id is None:
            Indexer(self._service, log).collect()
            return None
        cursor = self._scrubbed(chat, cursor or Cursor(Life.of(head), log))
        indexer = Indexer.of(chat)
        uses_index = cursor.indexed or indexer.is_due(chat, 0)
        if uses_index and (build := indexer.build()) != cursor.build:
            cursor = self.save(log, cursor._replace(build=build, indexed=0))
        # The mark goes on before the slow steps and comes off after them.
        is_marked = indexer.activate(chat, cursor.indexed)
        if indexer.is_due(chat, cursor.indexed):
            with telemetry.request(chat.state.cause), telemetry.step("index", subject=log) as facts:
                indexed = indexer.extend(chat, cursor.indexed, cursor.build)
                facts["indexed"] = f"{cursor.indexed + 1}-{indexed}"
            cursor = self.save(log, cursor._replace(indexed=indexed))
        due_at = extraction.due_at(chat, cursor.extraction)
        if due_at is not None and due_at <= chat.now:
            cursor = self.save(log, cursor._replace(extraction=_extract(chat, cursor.extraction)))
        times = [
            indexer.rest(chat, cursor.indexed, is_marked=is_marked),
            extraction.due_at(chat, cursor.extraction),
            chat.now if cursor.scope == log and indexer.embed_more() else None,
        ]
        return min((max(time, chat.now) for time in times if time is not None), default=None)

    def prepare(self, chat: Conversation) -> None:
        Indexer.of(chat).activate(chat, 0)

    def scrub(self, chat: Conversation) -> None:
        self._scrub(chat.log, scope_of(chat.log, chat.head.user_id))

    def forget(self, chat: Conversation, remains: Remains) -> None:
        cursor, scope = cursor_of(self._service, chat.log), scope_of(chat.log, remains.user_id)
        if cursor and remains.user_id is None:
            scope = cursor.scope  # A damaged log may not have told whose it was.
        self._scrub(chat.log, scope)
        exclusions.clear(self._service, chat.log, remains.epoch)
        if cursor is None or cursor.life.epoch == remains.epoch:
            cursors.remove(self._service, chat.log)

    def tend(self, user: str) -> bool:
        """Embed one more pack or, with none left, sweep. Say whether there is more to do."""
        indexer = Indexer(self._service, user)
        indexer.announce()
        if indexer.embed_more():
            return True
        indexer.collect()
        Book(self._service, user).collect()
        return False

    def _scrubbed(self, chat: Conversation, cursor: Cursor) -> Cursor:
        """Catch up with erased messages, and with the conversation's getting a user."""
        log, removals = chat.log, chat.head.removals
        scope = scope_of(log, chat.head.user_id)
        if cursor.scope != scope:
            if cursor.indexed:
                Indexer(self._service, log).scrub(log)
            cursor = self.save(log, cursor._replace(scope=scope, indexed=0))
        if cursor.removals != removals:
            self._scrub(log, scope)
            return self.save(log, cursor._replace(removals=removals, scrubbed_at=chat.now))
        if scope == log and 0 < cursor.scrubbed_at <= chat.now - GRACE:
            Indexer(self._service, log).collect()
            return self.save(log, cursor._replace(scrubbed_at=0.0))
        return cursor

    def _scrub(self, log: str, scope: str) -> None:
        Indexer(self._service, log).scrub(log)
        if scope != log:
            Indexer(self._service, scope).scrub(log)
            Book(self._service, scope).scrub(log)

    def save(self, log: str, cursor: Cursor) -> Cursor:
        cursors.save(self._service, log, cursor)
        return cursor
