"""What a process holds of one scope: its passages by conversation, ready to rank. No I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from threadkeep.concurrency import no_fork
from threadkeep.search.keywords import Scores
from threadkeep.search.packs import Run
from threadkeep.search.passages import Found, Passage
from threadkeep.search.ranking import Question, Ranking
from threadkeep.search.scopes import Identity

if TYPE_CHECKING:
    from threadkeep.search.meanings import Meanings


@dataclass(eq=False)
class Thread:
    """One conversation's part of the corpus."""

    id: str
    identity: Identity
    group: int
    removals: int
    through: int = 0
    numbers: list[int] = field(default_factory=list)


class Corpus:
    def __init__(self) -> None:
        self.threads: dict[str, dict[Identity, Thread]] = {}
        """By log. One has several only until its conversation is next read."""
        self._groups = 0
        self._start()

    def _start(self) -> None:
        self.ranking, self.size = Ranking(), 0
        self.unembedded: dict[int, None] = {}
        self._owners: list[Thread] = []
        self._meanings: Meanings | None = None

    def add(self, log: str, run: Run) -> None:
        """Passages that are known already only bring their vectors."""
        identities = self.threads.setdefault(log, {})
        if run.identity not in identities:
            self._groups += 1
            identities[run.identity] = Thread(
                run.conversation_id, run.identity, self._groups, run.removals
            )
        thread, passages = identities[run.identity], self.ranking.passages
        known: dict[tuple[int, int], int] = {}
        if run.vectors and run.passages[0].seq <= thread.through:
            known = {passages[number][:2]: number for number in thread.numbers}
        numbers = [
            self._append(thread, passage)
            if passage.seq > thread.through
            else known.get(passage[:2])
            for passage in run.passages
        ]
        if run.through > thread.through:
            thread.through, thread.removals = run.through, min(thread.removals, run.removals)
        self.embed({n: v for n, v in zip(numbers, run.vectors, strict=False) if n is not None})

    def _append(self, thread: Thread, passage: Passage) -> int:
        number = self.ranking.add(thread.group, passage)
        thread.numbers.append(number)
        self._owners.append(thread)
        self.size += passage.size
        if passage.is_embedded:
            self.unembedded[number] = None
        return number

    def embed(self, vectors: dict[int, bytes]) -> None:
        if vectors := {number: vector for number, vector in vectors.items() if vector}:
            with no_fork():
                from threadkeep.search.meanings import Meanings

            self._meanings = self._meanings or Meanings()
            self._meanings.put(vectors)
            for number in vectors:
                self.unembedded.pop(number, None)

    def rebuild(self) -> None:
        """Index again, with only the passages that the threads still list."""
        passages, meanings = self.ranking.passages, self._meanings
        self._start()
        for identities in self.threads.values():
            for thread in identities.values():
                old, thread.numbers = thread.numbers, []
                moved = {self._append(thread, passages[number]): number for number in old}
                if meanings:
                    self.embed({new: meanings.get(number) for new, number in moved.items()})

    def find(
        self, question: Question, vector: bytes, depth: int, within: Thread | None, *, widen: bool
    ) -> tuple[Iterator[Found], bool]:
        """Each message once, best first; and whether a greater depth could find more."""
        numbers, group = (within.numbers, within.group) if within else (None, None)
        near: Scores = {}
        if vector and self._meanings:
            near = self._meanings.best(vector, depth, numbers)
        ranked, own = self.ranking.rank(question, depth, group, near, widen=widen)
        return self._messages(ranked, own or near), len(own) >= depth

    def _messages(self, ranked: Sequence[tuple[float, int]], own: Scores) -> Iterator[Found]:
        passages, owners = self.ranking.passages, self._owners
        # A long message is shown by the passage that matches best, not by one that is beside it.
        shown = {
            (owners[number], passages[number].seq): number
            for number in sorted(own, key=own.__getitem__)
        }
        seen = set()
        for score, number in ranked:
            if (message := (owners[number], passages[number].seq)) not in seen:
                seen.add(message)
                yield Found(message[0].id, passages[shown.get(message, number)], score)
