"""Finds the memories that match a query, by keyword."""

from threadkeep.concurrency import Cache
from threadkeep.log.service import Service
from threadkeep.memories.rules import PER_USER, UserMemory
from threadkeep.memories.user_memories import UserMemories
from threadkeep.search import words
from threadkeep.search.keywords import Keywords

_INDEX_OVERHEAD = 200


class _Indexes:
    """Caches a keyword index for each user, and rebuilds it when the texts change."""

    def __init__(self, service: Service) -> None:
        self._cache: Cache[str, tuple[list[str], Keywords]] = Cache(
            10 * PER_USER, lambda cached: len(cached[0]) + _INDEX_OVERHEAD
        )

    def of(self, user: str, texts: list[str]) -> Keywords:
        cached = self._cache.get(user)
        if cached is None or cached[0] != texts:
            cached = texts, Keywords()
            cached[1].add((text, 0, 0) for text in texts)
            self._cache.put(user, cached)
        return cached[1]


def matching(
    service: Service, user_memories: UserMemories, memories: list[UserMemory], query: str
) -> list[UserMemory]:
    """Return the memories whose current text matches the query, best first."""
    if not memories:
        return []
    keywords = service.component(_Indexes).of(
        user_memories.user, [memory.current.text for memory in memories]
    )
    text = words.prepared(query)
    found = keywords.best(keywords.terms(text), len(memories), None, words.identifiers(text))
    return [memories[number] for number in found]
