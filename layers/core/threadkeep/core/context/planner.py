"""Deciding what leaves the window of a summarising policy, and when.

The window grows until it reaches a high mark. Then one step makes room, in the cheapest way that
is enough: it replaces old tool output by stubs or, if that frees too little, it also cuts the
oldest turns, which go into the roll-up. Between steps the start of the prompt does not change, so
the provider's cache holds.

The steps follow from the messages alone. The planner replays them from the stored cut, so a context
gets its stubs and its roll-up even if the worker has fallen behind, or cannot see the messages
because their turn is not saved yet. The worker only stores the cuts.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, islice, takewhile
from operator import attrgetter
from typing import NamedTuple

from threadkeep.core import rollup
from threadkeep.core.context.blocks import Block, newest_index
from threadkeep.core.context.groups import MAX_LATENESS
from threadkeep.core.context.reader import Reader, Tail, message_limit, request_index
from threadkeep.core.context.summary_message import FRAME_TOKENS
from threadkeep.core.context.window import roundest_first
from threadkeep.core.entry import Entry
from threadkeep.core.memo import Memo
from threadkeep.core.policy import ContextPolicy
from threadkeep.core.transcript import Summary

# These are shares of the room, which is what the system prompt leaves of the budget.
HIGH = 0.95
"""A step is due when the window and the summary message together take this much."""
LOW = 0.25
"""A cut keeps this much of the newest turns."""
AFTER_CUT = 0.55
"""It keeps less if the summary message and those turns together would take more than this."""
LOWEST = 0.15
"""But it never keeps less than this."""
WHOLE_TURN = 0.45
"""A cut keeps the current turn whole if it takes no more than this."""
# A step first tries stubs alone. Each pair is the share of the newest messages that get none, and
# the share that the context may then take for that to be enough.
_STUB_TRIES = ((0.20, 0.70), (0.10, 0.75))
# The same marks for `max_messages`. A cut keeps more, since the summary takes only one message.
_HIGH_COUNT = 0.92
_LOW_COUNT = 0.40

MAX_LIVE_BYTES = 4_000_000
# If the worker is further behind than this many windows, the replay skips the oldest messages,
# apart from those that opened the conversation.
_BACKLOG_WINDOWS = 4
_OPENING_MESSAGES = 64

# Each is kept on the last message that it covers. The key says what it was made from.
_SUMMARIES: Memo[tuple[object, ...], Summary] = Memo(4)
_FIRST = attrgetter("first")


class Marks(NamedTuple):
    """Where a step leaves the window."""

    start: int
    """The index of the window's first block."""
    stubbed_through: int
    """Blocks that begin at or before this seq are shown as stubs."""


class Load(NamedTuple):
    """How much a context takes of each of its limits."""

    tokens: int
    messages: int
    size: int
    """The bytes of the stored messages."""
    entries: int
    """The number of stored messages, including those that are not shown."""


class Plan(NamedTuple):
    summary: Summary
    """The stored summary, carried on to the window's start, with the values behind the stubs."""
    tail: Tail
    """The window, with its stubs."""
    rolled_up: list[tuple[int, int]]
    """The ranges of seqs that this plan added to the stored roll-up."""
    is_as_stored: bool
    """Whether the window has no stubs and starts at the stored cut."""


def summary_allowance_for(room: int) -> int:
    """The size for a model's summary: an eighth of the room up to 1,000 tokens, then less."""
    return max(min(room // 8, 1_000), min(room // 16, 4_000), 32)


def rollup_allowance_for(room: int, policy: ContextPolicy) -> int:
    """The size for a roll-up: half of a small room, and less of a large one.

    It is stored with every checkpoint, so it must not grow with the budget without limit.
    """
    by_tokens = min(room // 2, 400 + room * 4 // 10, 6_000 + room // 20, 12_000)
    return max(min(by_tokens, 200 + 50 * message_limit(policy.max_messages)), 32)


class Planner:
    """Plans for one transcript under one policy. With `stubs=False` it only ever cuts."""

    def __init__(
        self, reader: Reader, policy: ContextPolicy, *, stubs: bool = True, widened: bool = False
    ) -> None:
        self.reader, self._policy, self._makes_stubs = reader, policy, stubs
        self.room = max(reader.options.budget - reader.prompt_tokens, 0)
        self.count = message_limit(policy.max_messages)
        self.rollup_allowance = rollup_allowance_for(self.room, policy)
        self.summary_allowance = summary_allowance_for(self.room)
        self._stored = reader.transcript.summary
        self.floor = max(self._stored.cut, reader.transcript.prompt_through)
        self._limit = _BACKLOG_WINDOWS * self.room, _BACKLOG_WINDOWS * (self.count + MAX_LATENESS)
        self.tail = reader.backlog(self.floor, *self._limit)
        self._blocks = self.tail.blocks
        # For each field of a Load, the sum over the blocks before each index.
        self._running_totals = [
            [0, *accumulate(amounts)]
            for amounts in (
                [self._weight(b) if b.is_request else b.tokens for b in self._blocks],
                [block.count for block in self._blocks],
                [block.stored_size for block in self._blocks],
                [block.length for block in self._blocks],
            )
        ]
        self._pins = reader.pins
        self._pinned = {entry.seq for pin in reader.pins for entry in pin.entries}
        # With more room than when the stubs were made, they are worked out afresh.
        self._first_marks = Marks(0, 0 if widened else self._stored.stubbed_through)

    def for_context(self) -> Plan:
        """Take as few steps as make the window fit."""
        summary, marks, due_from = self._stored, self._first_marks, 0
        rolled_up: list[tuple[int, int]] = []
        if skipped := self._too_far_behind():
            marks = marks._replace(start=skipped)
            summary, rolled_up = self._skip_to(skipped)
        replay_start = marks.start
        while True:
            due_at, fits = self._scan(summary, marks, due_from)
            if fits or due_at is None:
                break
            after = self._step(summary, marks, due_at + 1)
            summary = self.rolled_on(summary, self._blocks[marks.start : after.start])
            marks, due_from = after, due_at + 1
        if marks.start > replay_start:
            rolled_up.append((self._blocks[replay_start].first, summary.cut))
        return self._plan(summary, marks, rolled_up)

    def for_worker(self) -> Marks | None:
        """Return the marks for a cut, if the steps so far have come to one."""
        if not self.reader.transcript.just_appended:
            self._pins = []  # A pin alone must not cause a cut, since unpinning cannot undo it.
        marks, due_from, end = self._first_marks, 0, len(self._blocks)
        while self.tail.complete:
            due_at, fits = self._scan(self._stored, marks, due_from)
            if due_at is None:
                return None
            after = self._step(self._stored, marks, due_at + 1)
            if after.start:
                if fits and self._is_thinking():
                    return None
                break
            marks, due_from = after, due_at + 1
        return self._cut(self._stored, marks, end)

    def rolled_on(self, summary: Summary, leaving: Sequence[Block]) -> Summary:
        """Return the summary with these blocks added to its roll-up."""
        if not leaving:
            return summary
        entries = _entries_of(leaving)
        key = summary, entries[0], len(entries), self.rollup_allowance, self.reader.options
        if (known := _SUMMARIES.get(entries[-1], key)) is None:
            count = self.reader.options.meter.count
            text = rollup.roll_up(summary.rollup, entries, self.rollup_allowance, count)
            cut = max(summary.cut, *(block.last for block in leaving))
            known = _SUMMARIES.put(entries[-1], key, replace(summary, rollup=text, cut=cut))
        return known

    def _plan(self, summary: Summary, marks: Marks, rolled_up: list[tuple[int, int]]) -> Plan:
        if not marks.start and marks.stubbed_through <= self.floor:
            return Plan(summary, self.tail, rolled_up, is_as_stored=True)
        whole = self._blocks[marks.start :]
        shown = self._shown(whole, marks)
        stubbed = [block for block, stub in zip(whole, shown, strict=True) if stub is not block]
        if stubbed:
            saved = _tokens_of(whole) - _tokens_of(shown)
            summary = self._with_values(summary, stubbed, self._rollup_tokens(summary, saved))
        tail = Tail.of(shown, shown, complete=True)
        return Plan(summary, tail, rolled_up, is_as_stored=not (marks.start or stubbed))

    def _with_values(self, summary: Summary, stubbed: list[Block], tokens: int) -> Summary:
        entries = _entries_of(stubbed)
        key = "values", summary, entries[0], len(entries), tokens, self.reader.options
        if (known := _SUMMARIES.get(entries[-1], key)) is None:
            steps = [_entries_of([block]) for block in stubbed]
            count = self.reader.options.meter.count
            text = rollup.with_values_of(summary.rollup, steps, tokens, count)
            known = _SUMMARIES.put(entries[-1], key, replace(summary, rollup=text))
        return known

    def _shown(self, blocks: list[Block], marks: Marks) -> list[Block]:
        """Return the blocks with stubs for the old ones, except for those that are pinned."""
        old = bisect_right(blocks, marks.stubbed_through, key=_FIRST)
        shown = [block.as_stub for block in blocks[:old]] + blocks[old:]
        for index in range(old) if self._pinned else ():
            if not self._pinned.isdisjoint(entry.seq for entry in blocks[index].entries):
                shown[index] = blocks[index]
        return shown

    def _load(self, summary: Summary, marks: Marks, stubs_end: int) -> Callable[[int], Load]:
        """Return a function that gives the context's load if the window ended before an index.

        That index must not be before `stubs_end`, which is the index after the last stub.
        """
        stubbed = self._blocks[marks.start : stubs_end]
        saved = _tokens_of(stubbed) - _tokens_of(self._shown(stubbed, marks))
        tokens, count = self._outside_window(marks.start)
        message = self._message_tokens(summary, saved)
        outside = Load(tokens + message - saved, count, 0, 0)
        totals = list(zip(outside, self._running_totals, strict=True))
        return lambda end: Load(*[more + total[end] - total[marks.start] for more, total in totals])

    def _stubs_end(self, marks: Marks) -> int:
        return bisect_right(self._blocks, marks.stubbed_through, lo=marks.start, key=_FIRST)

    def _scan(self, summary: Summary, marks: Marks, due_from: int) -> tuple[int | None, bool]:
        """Return the first index from `due_from` at which a step is due, and whether all fits."""
        room, end, stubs_end = self.room, len(self._blocks), self._stubs_end(marks)
        load_before = self._load(summary, marks, stubs_end)
        text = self._text_tokens(summary)
        # A summary that is longer than it should be brings a step forward, but can be shortened.
        overrun = min(text, room // 4) - min(text, self.summary_allowance)

        def is_due(index: int) -> bool:
            load = load_before(index + 1)
            is_full = (
                load.tokens + overrun > HIGH * room or load.messages > _HIGH_COUNT * self.count
            )
            return is_full or load.size > MAX_LIVE_BYTES or load.entries > self.reader.max_entries

        first = max(due_from, marks.start, stubs_end - 1)
        if first >= end or not is_due(end - 1):
            return None, True
        load = load_before(end)
        has_message = bool(summary.text or summary.rollup) or stubs_end > marks.start
        fits = load.tokens <= room and load.messages + has_message <= self.count
        return bisect_left(range(end), True, lo=first, key=is_due), fits

    def _step(self, summary: Summary, marks: Marks, end: int) -> Marks:
        """Make room in the window as it was when it ended before the index `end`."""
        window = self._blocks[marks.start : end]
        load = self._load(summary, marks, marks.start)(end)
        is_only_tokens = (
            load.messages <= _HIGH_COUNT * self.count
            and load.size <= HIGH * MAX_LIVE_BYTES
            and load.entries <= self.reader.max_entries
        )
        for untouched, enough in _STUB_TRIES if is_only_tokens and self._makes_stubs else ():
            after = self._with_stubs(marks, window, untouched)
            if self._load(summary, after, self._stubs_end(after))(end).tokens <= enough * self.room:
                return after
        return self._cut(summary, marks, end)

    def _with_stubs(self, marks: Marks, window: list[Block], untouched: float) -> Marks:
        """Move the stubs up to the newest blocks that take this share. The last one gets none."""
        if not self._makes_stubs:
            return marks
        first_whole = min(self._first_within(window, untouched * self.room, 1), _newest(window))
        through = window[first_whole - 1].first if first_whole > 0 else 0
        return marks._replace(stubbed_through=max(marks.stubbed_through, through))

    def _cut(self, summary: Summary, marks: Marks, end: int) -> Marks:
        """Cut the window down to the low mark, at the start of a turn if one is near."""
        marks = self._with_stubs(marks, self._blocks[marks.start : end], _STUB_TRIES[0][0])
        window = self._shown(self._blocks[marks.start : end], marks)
        pins = sum(pin.tokens for pin in self._pins)
        room = max(self.room - pins - self._text_tokens(summary), 0)
        left = AFTER_CUT * room - self._rollup_tokens(summary, 0)
        kept = min(max(left, LOWEST * room), LOW * room)
        low = self._first_within(window, kept, _LOW_COUNT)
        request = request_index(window)
        if request is None:
            start = low
        elif low <= request:
            turn = next(i for i in range(low, len(window)) if window[i].is_request)
            keeps_half = turn <= self._first_within(window, kept / 2, _LOW_COUNT / 2)
            start = turn if keeps_half else low
        elif self._first_within(window, WHOLE_TURN * room, 1.5 * _LOW_COUNT) <= request:
            start = request
        else:
            # The request stays in any case, so a cut just after it would free nothing.
            start = request if min(low, _newest(window)) <= request + 1 else low
        return marks._replace(start=marks.start + clean_start(window, start))

    def _first_within(self, blocks: list[Block], tokens: float, share: float) -> int:
        """Return the first index from which the blocks fit `tokens` and `share` of other limits."""
        count, size = share * self.count, share * MAX_LIVE_BYTES
        entries = share * self.reader.max_entries
        for index in reversed(range(len(blocks))):
            block = blocks[index]
            tokens, count = tokens - self._weight(block), count - block.count
            size, entries = size - block.stored_size, entries - block.length
            if min(tokens, count, size, entries) < 0:
                return index + 1
        return 0

    def _weight(self, block: Block) -> int:
        """A request that makes the default budget give way takes only half of that budget."""
        if block.is_request and gives_way(self._policy, self.room, block.tokens):
            return self.room // 2
        return block.tokens

    def _outside_window(self, start: int) -> tuple[int, int]:
        """Return the tokens and messages of the pins and the current request before `start`."""
        first = self._blocks[start].first if start < len(self._blocks) else self.reader.last_seq + 1
        blocks = [pin for pin in self._pins if pin.first < first]
        if self.tail.request is None:
            blocks += filter(None, [self.reader.earlier_request()])
        elif self.tail.request < start:
            blocks.append(self._blocks[self.tail.request])
        return sum(map(self._weight, blocks)), sum(block.count for block in blocks)

    def _message_tokens(self, summary: Summary, saved: int) -> int:
        """Return the room for the summary message, when stubs have saved this many tokens."""
        text = min(self._text_tokens(summary), self.summary_allowance)
        tokens = text + self._rollup_tokens(summary, saved)
        return tokens and tokens + FRAME_TOKENS

    def _rollup_tokens(self, summary: Summary, saved: int) -> int:
        """The values behind the stubs may take half of what the stubs have saved."""
        stored = summary.tokens(self.reader.options.meter.count)[1]
        return min(stored + saved // 2, self.rollup_allowance)

    def _text_tokens(self, summary: Summary) -> int:
        return summary.tokens(self.reader.options.meter.count)[0]

    def _is_thinking(self) -> bool:
        """Say whether a turn is in progress whose signed thinking a cut would make invalid."""
        if not self.reader.options.format.binds_thinking or self.tail.newest is None:
            return False
        newest = self._blocks[self.tail.newest]
        in_turn = newest.has_calls or newest.is_request
        return in_turn and any(block.has_thinking for block in self.tail.stored)

    def _too_far_behind(self) -> int:
        """Return the index at which the replay starts, if it has to skip some blocks.

        It is at a round seq, so that it stays the same while more messages arrive.
        """
        tokens, count = self._limit
        if self.tail.complete and self.tail.tokens <= tokens and self.tail.count <= count:
            return 0
        saved = [block for block in self._blocks if block.first <= self.reader.last_seq]
        stubs = [block.as_stub for block in saved]
        first = _first_from(stubs, tokens, count)
        if self.tail.complete and not first:
            return 0
        last = min(_first_from(stubs, tokens // 2, count // 2), _newest(saved))
        choices = roundest_first(saved, range(max(first, 1), last + 1))
        return clean_start(self._blocks, choices[0] if choices else max(last, 1))

    def _skip_to(self, start: int) -> tuple[Summary, list[tuple[int, int]]]:
        """Return a summary that ends before `start`, and the seqs that were read for it."""
        summary, first = self._stored, self._blocks[start].first
        opening: list[Entry] = []
        if not (summary.text or summary.rollup):
            earlier = takewhile(lambda entry: entry.seq < first, self.reader.forwards())
            opening = list(islice(earlier, _OPENING_MESSAGES))
            summary = self.rolled_on(summary, self.reader.blocks(opening))
        read = [(opening[0].seq, opening[-1].seq)] if opening else []
        return summary, read


def gives_way(policy: ContextPolicy, room: int, request_tokens: int) -> bool:
    """Say whether the budget grows for this request. Only one that nobody has chosen does."""
    return request_tokens > room * 3 // 4 > 0 and not policy.has_chosen_budget


def clean_start(blocks: Sequence[Block], start: int) -> int:
    """Return the index nearest to `start` at which no call is parted from a late result.

    It never passes the newest block, nor the current request unless `start` already has.
    """
    if not blocks:
        return 0
    newest, request = _newest(blocks), request_index(blocks)
    start = min(start, newest)
    reach = [0, *accumulate((block.last for block in blocks), max)]
    clean = [index for index in range(newest + 1) if reach[index] < blocks[index].first]
    limit = newest if request is None or start > request else request
    later = next((index for index in clean if start <= index <= limit), None)
    return max(index for index in clean if index <= start) if later is None else later


def _newest(blocks: Sequence[Block]) -> int:
    index = newest_index(blocks)
    return len(blocks) - 1 if index is None else index


def _first_from(blocks: Sequence[Block], tokens: int, count: int) -> int:
    for index in reversed(range(len(blocks))):
        tokens, count = tokens - blocks[index].tokens, count - blocks[index].count
        if tokens < 0 or count < 0:
            return index + 1
    return 0


def _tokens_of(blocks: Sequence[Block]) -> int:
    return sum([block.tokens for block in blocks])


def _entries_of(blocks: Sequence[Block]) -> list[Entry]:
    return [entry for block in blocks for entry in block.entries]
