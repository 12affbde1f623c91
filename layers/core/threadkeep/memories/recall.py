"""Chooses the memories and earlier messages that a context may quote from outside its window."""

from itertools import chain, islice, zip_longest

from threadkeep.core.context import Recollection
from threadkeep.log.snapshot import Snapshot
from threadkeep.memories.matching import matching
from threadkeep.memories.rules import UserMemory
from threadkeep.memories.user_memories import UserMemories
from threadkeep.search import words
from threadkeep.search.finder import Finder, SearchRequest
from threadkeep.search.passages import Found
from threadkeep.search.scopes import scope_of

_TURNS = 12
_LIVE_TURNS = 40
_MEMORIES = 8
_PROFILE = 40
_LEAST_SHARE_OF_BEST = 0.2


def recollections(
    snapshot: Snapshot, user_id: str | None, query: str | None, budget: int, *, profile: bool
) -> list[Recollection]:
    """Return the candidates, best first.

    Memories and messages alternate, so that a small budget gets some of each.
    """
    turns = _turns(snapshot, user_id, query, budget) if query else []
    if user_id is None:
        return turns
    user_memories = UserMemories(snapshot.service, scope_of(snapshot.log, user_id))
    memories = user_memories.read()
    matches = matching(snapshot.service, user_memories, memories, query) if query else []
    own = [memory for memory in memories if memory.kind == "profile"] if profile else []
    own.sort(key=lambda memory: -memory.current.confirmed_at)
    chosen = chain(
        islice(user_memories.each_surviving(matches, _MEMORIES), _MEMORIES),
        islice(user_memories.each_surviving(own, _PROFILE), _PROFILE),
    )
    return [item for pair in zip_longest(map(_quoted, chosen), turns) for item in pair if item]


def _turns(snapshot: Snapshot, user_id: str | None, query: str, budget: int) -> list[Recollection]:
    here = snapshot.head.id if snapshot.exists else None

    def is_live(hit: Found) -> bool:
        """Return whether the hit is live here. If it is in the window, it is not quoted."""
        return hit.conversation_id == here and hit.passage.seq > snapshot.head.archived_through

    first_seen_in: dict[str, str] = {}

    def is_uncounted(hit: Found) -> bool:
        """Leave live hits and forks' copies out of the count, as they may not be quoted."""
        first = first_seen_in.setdefault(hit.passage.text, hit.conversation_id)
        return first != hit.conversation_id or is_live(hit)

    finder, request = snapshot.service.component(Finder), SearchRequest(query, _TURNS, is_uncounted)
    if user_id is None:
        hits = finder.in_conversation(snapshot, request) if here else []
    else:
        hits = finder.in_scope(scope_of(snapshot.log, user_id), request, also=snapshot.log)
    # A fork's copy of this conversation's own message may be in the window.
    own = {hit.passage for hit in hits if hit.conversation_id == here}
    hits = [hit for hit in hits if hit.conversation_id == here or hit.passage not in own]
    floor = _LEAST_SHARE_OF_BEST * next((hit.score for hit in hits if not is_live(hit)), 0)
    surplus = set(islice(filter(is_live, hits), _LIVE_TURNS, None))
    # A context cuts the middle out of a longer line, where the match may be, so take an excerpt.
    characters = max(budget // 16, 128) * 2
    return [
        Recollection(
            words.excerpt(passage.text, query, characters),
            passage.at,
            None if id == here else id,
            passage.seq,
            passage.role,
        )
        for id, passage, _ in (hit for hit in hits if hit.score >= floor and hit not in surplus)
    ]


def _quoted(memory: UserMemory) -> Recollection:
    value = memory.current
    id, seq = value.sources[0][:2] if value.sources else (None, None)
    return Recollection(value.text, value.confirmed_at, id, seq, memory.kind)
