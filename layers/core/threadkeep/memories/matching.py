"""Which memories a query is about."""

from threadkeep.concurrency import Cache
from threadkeep.log.service import Service
from threadkeep.memories.rules import PER_USER, UserMemory
from threadkeep.memories.user_memories import UserMemories
from threadkeep.search import words
from threadkeep.search.keywords import Keywords

_EMPTY_NOTES = 200


class _Indexes:
    def __init__(self, service: Service) -> None:
        self._cache: Cache[str, tuple[list[str], Keywords]] = Cache(
            10 * PER_USER, lambda cached: len(cached[0]) + _EMPTY_NOTES
        )

    def of(self, user: str, texts: list[str]) -> Keywords:
        cached = self._cache.get(user)
        if cached is None or cached[0] != texts:
            cached = texts, Keywords()
            cached[1].add((text, 0, 0) for text in texts)
            self._cache.put(user, cached)
        return cached[1]


def matching(
    service: Service, user_memories: UserMemories, notes: list[UserMemory], query: str
) -> list[UserMemory]:
    """Best first, by the words of their current text."""
    if not notes:
        return []
    keywords = service.part(_Indexes).of(user_memories.user, [note.current.text for note in notes])
    text = words.prepared(query)
    found = keywords.best(keywords.terms(text), len(notes), None, words.identifiers(text))
    return [notes[number] for number in found]
