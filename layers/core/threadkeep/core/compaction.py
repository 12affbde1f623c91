"""When to compact, and where to cut.

The live part grows to a high mark and is then cut down to a low one, so a prompt's prefix holds
still for many turns. Nothing here reads more than a few budgets' worth of messages.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate

from threadkeep.core.chunks import take_chunk
from threadkeep.core.context.blocks import Block, render_options
from threadkeep.core.context.groups import MAX_LATENESS, group_at
from threadkeep.core.context.inserts import summary_allowance_for, summary_block_for
from threadkeep.core.context.reader import Reader, Tail, message_limit
from threadkeep.core.context.render import UNLIMITED
from threadkeep.core.entry import Entry
from threadkeep.core.parts import Part
from threadkeep.core.policy import ContextPolicy
from threadkeep.core.tokens import TokenCounter, meter_for
from threadkeep.core.transcript import Transcript

__all__ = ["group_of", "is_due", "is_small", "plan_cut", "summary_allowance", "take_chunk"]

HIGH = 0.92
"""The share of the room at which compaction is due, summary included."""
LOW = 0.40
"""The share of the room left to turns afterwards. With the summary that is about half."""
WHOLE_TURN = 0.60
"""Up to this share, the current turn is kept whole."""
MAX_LIVE_BYTES = 4_000_000
SMALL_TOKENS = 1_000
_LEAST_STEP = 40  # Messages that a sliding window evicts at once.


def is_due(
    transcript: Transcript, policy: ContextPolicy, counter: TokenCounter | None = None
) -> bool:
    """Say whether `plan_cut` would move the cut. Once its plan is applied, it would not."""
    return plan_cut(transcript, policy, counter) > _current_cut(transcript, policy)


def plan_cut(
    transcript: Transcript,
    policy: ContextPolicy,
    counter: TokenCounter | None = None,
    *,
    now: bool = False,
) -> int:
    """Return the seq through which to archive and, if the policy summarises, to summarise.

    That is the present cut if nothing is due. It never parts a call from its results, and leaves
    the newest group live. With `now`, everything before the current turn goes.
    """
    cut = _current_cut(transcript, policy)
    planner = _Planner(transcript, policy, counter, max(cut, transcript.prompt_through))
    tail, start = planner.plan_summary() if policy.summarises else planner.plan_eviction()
    planned = 0 if start is None else _boundary(tail, start)
    if now:
        if tail.request is not None:
            planned = max(planned, _boundary(tail, tail.request))
        elif request := planner.reader.earlier_request():
            planned = max(planned, request.first - 1)
        else:
            planned = _boundary(tail, len(tail.blocks))
    return planned if planned > planner.floor else cut


def summary_allowance(
    transcript: Transcript, policy: ContextPolicy, counter: TokenCounter | None = None
) -> int:
    """Return the tokens that a summary should aim for."""
    return summary_allowance_for(_Planner(transcript, policy, counter, 0).room)


def is_small(entries: Iterable[Entry]) -> bool:
    """Say whether these are few, plain messages, which a template rolls up well enough."""
    left = SMALL_TOKENS
    for entry in entries:
        left -= meter_for().entry(entry)
        if left < 0 or entry.calls or entry.results:
            return False
    return True


def group_of(seq: int, neighbours: Sequence[Entry]) -> list[Entry]:
    """Return the message with those it cannot be sent without, or nothing if it is not there."""
    claimed: set[Part] = set()
    found: set[Entry] = set()
    index = 0
    while index < len(neighbours) and neighbours[index].seq <= seq:
        group = group_at(neighbours, index, claimed)
        members = [*group.lead, *(answer.entry for answer in group.answers)]
        if any(entry.seq == seq for entry in members):
            found.update(members)
        index += len(group.lead) + len(group.followers)
    return sorted(found, key=lambda entry: entry.seq)


def _current_cut(transcript: Transcript, policy: ContextPolicy) -> int:
    return transcript.summary.cut if policy.summarises else transcript.archived_through


def _boundary(tail: Tail, start: int) -> int:
    """Return the seq before the block at `start`, or at the nearest place that splits no group."""
    blocks = tail.blocks
    if not blocks:
        return 0
    newest = len(blocks) - 1 if tail.newest is None else tail.newest
    start = min(start, newest)
    reach = [0, *accumulate((block.last for block in blocks), max)]
    clean = [i for i in range(newest + 1) if reach[i] < blocks[i].first]
    limit = newest if tail.request is None or start > tail.request else tail.request
    index = next((i for i in clean if start <= i <= limit), None)
    if index is None:
        index = max(i for i in clean if i <= start)
    if index == 0:
        return 0 if tail.complete else blocks[0].first - 1
    return reach[index]


class _Planner:
    def __init__(
        self,
        transcript: Transcript,
        policy: ContextPolicy,
        counter: TokenCounter | None,
        floor: int,
    ) -> None:
        self.transcript, self.policy, self.floor = transcript, policy, floor
        self.reader = Reader(
            transcript, render_options(transcript.format, policy, counter, policy.budget)
        )
        pins = sum([pin.tokens for pin in self.reader.pins])
        self.room = max(policy.budget - self.reader.prompt_tokens - pins, 0)
        self.count = message_limit(policy.max_messages)

    def _start(self, blocks: list[Block], tokens: float, count: float, size: float) -> int:
        """Return the earliest block from which the rest is within the limits."""
        entries = self.reader.max_entries // 2
        for index in reversed(range(len(blocks))):
            block = blocks[index]
            tokens, count = tokens - block.tokens, count - block.count
            size, entries = size - block.stored_size, entries - block.length
            if tokens < 0 or count < 0 or size < 0 or entries < 0:
                return index + 1
        return 0

    def plan_eviction(self) -> tuple[Tail, int | None]:
        """Keep a whole window live, and evict what lies beyond it once that is worth a write."""
        budget, count = max(self.policy.budget, 0), self.count
        step = max(count, _LEAST_STEP)
        tail = self.reader.tail(self.floor, budget + budget // 2, count + step)
        # One group more than fits shows a context that the window is full.
        start = max(self._start(tail.blocks, budget, count, UNLIMITED) - 1, 0)
        beyond = tail.blocks[:start]
        due = (
            not tail.complete
            or sum([block.tokens for block in beyond]) > budget // 2
            or sum([block.count for block in beyond]) >= step
            or sum([block.stored_size for block in beyond]) > MAX_LIVE_BYTES
        )
        return tail, start if due else None

    def plan_summary(self) -> tuple[Tail, int | None]:
        reader, room, count = self.reader, self.room, self.count
        if reader.pins:
            count = max(count - sum([pin.count for pin in reader.pins]), 1)
        tail = reader.tail(self.floor, room, count + MAX_LATENESS)  # To see late results' calls.
        blocks, newest = tail.blocks, tail.newest
        request = reader.earlier_request() if tail.request is None else None
        summary_block = summary_block_for(self.transcript.summary, reader.options, "user")
        tokens = tail.tokens + (min(summary_block.tokens, room // 4) if summary_block else 0)
        # A new summary voids the signed thinking of a turn in progress, so wait while it fits.
        high = HIGH
        if reader.options.format.binds_thinking and newest is not None:
            in_turn = blocks[newest].has_calls or blocks[newest].is_request
            high = 1 if in_turn and any(block.has_thinking for block in tail.stored) else HIGH
        if (
            tail.complete
            and tokens + (request.tokens if request else 0) <= high * room
            and tail.count + bool(request) <= high * count
            and sum([block.stored_size for block in blocks]) <= MAX_LIVE_BYTES
        ):
            return tail, None

        def start(share: float, tokens: int = room) -> int:
            return self._start(blocks, share * tokens, share * count, share * MAX_LIVE_BYTES)

        if tail.request is not None:
            low = start(LOW)
            if low <= tail.request:
                # Prefer the start of a turn, unless most of what could stay would go for it.
                turn = next(i for i in range(low, len(blocks)) if blocks[i].is_request)
                return tail, turn if turn <= start(LOW / 2) else low
            if start(WHOLE_TURN) <= tail.request:
                return tail, tail.request
            request = blocks[tail.request]
        inside = min(start(LOW, room - (request.tokens if request else 0)), newest or len(blocks))
        if tail.request is not None and inside <= tail.request + 1:
            return tail, tail.request
        return tail, inside
