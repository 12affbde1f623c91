"""Building a context."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any

from threadkeep.core.context import quotes
from threadkeep.core.context.blocks import Block, lens_for
from threadkeep.core.context.envelopes import set_apart
from threadkeep.core.context.explain import explain
from threadkeep.core.context.quotes import Recollection
from threadkeep.core.context.reader import Reader, limit_of
from threadkeep.core.context.render import NO_SEQ, UNLIMITED, Note
from threadkeep.core.context.report import Context
from threadkeep.core.context.select import Selection, Selector
from threadkeep.core.context.window import WindowPolicy
from threadkeep.core.entry import Entry, Format, Message
from threadkeep.core.errors import BudgetTooSmall
from threadkeep.core.policy import ContextPolicy
from threadkeep.core.tokens import TokenCounter
from threadkeep.core.transcript import Transcript

MAX_BYTES = 3_900_000
"""Leaves room for the report within 4 MB."""


def build_context(
    transcript: Transcript,
    policy: ContextPolicy,
    *,
    view: ContextPolicy | None = None,
    format: Format | None = None,
    input: Sequence[Entry] = (),
    recall: Sequence[Recollection] = (),
    profile: Sequence[Recollection] = (),
    counter: TokenCounter | None = None,
    window: WindowPolicy | None = None,
) -> Context:
    """Return messages that the provider accepts and that fit the budget.

    `policy` is the conversation's and `view` this request's, if it differs. `input` is not stored
    yet. The messages may be the stored objects themselves, and none is ever changed. Raises
    BudgetTooSmall when the prompt, pins, request and its newest call cannot fit, even shortened.
    """
    view = view or policy
    unbounded = view.strategy == "none"
    budget = UNLIMITED if unbounded else view.budget
    lens = lens_for(format or transcript.format, view, counter, budget)
    builder = _Builder(Reader(transcript, lens, input), policy, view, None if unbounded else window)
    builder.choose([*profile, *recall])
    return builder.assemble()


class _Builder:
    def __init__(
        self,
        reader: Reader,
        policy: ContextPolicy,
        view: ContextPolicy,
        chooser: WindowPolicy | None,
    ) -> None:
        self.reader, self.view, self.lens = reader, view, reader.lens
        self.room = self.lens.budget - reader.prompt_tokens
        self.count = UNLIMITED if view.strategy == "none" else limit_of(view.max_messages)
        self.selector = Selector(reader, policy, view, max(self.room, 0), chooser)
        self.window = self.selector.window
        self.notes: list[Note] = []

    def choose(self, found: Sequence[Recollection]) -> None:
        window, tokens, count = self.window, self.room, self.count
        if not self.lens.format.inline_system and window.opens_on_model:
            tokens, count = tokens - quotes.opener(self.lens).tokens, count - 1
        window.squeeze(tokens, self.selector.allowance)
        if window.tokens > tokens and window.required_tokens > tokens:
            raise self._too_small(self.lens.budget - tokens + window.required_tokens)
        self.selection = self.selector.select(tokens, count)
        if found:
            self._recall(found, tokens, count)

    def _too_small(self, needed: int) -> BudgetTooSmall:
        view = self.view
        reserved = f", less {view.reserve_tokens} reserved" if view.reserve_tokens else ""
        return BudgetTooSmall(
            f"max_tokens is {view.max_tokens}{reserved}, but the system prompt "
            f"({self.reader.prompt_tokens}), pins, current request and its newest call need "
            f"{needed} tokens even when shortened.",
            "max_tokens",
        )

    def _recall(self, found: Sequence[Recollection], tokens: int, count: int) -> None:
        def lines(selection: Selection) -> list[tuple[Recollection, str, int]]:
            shown = self.reader.prompt + selection.kept.scattered + selection.kept.run
            return quotes.recall_lines(found, shown, self.lens)

        fresh, free = lines(self.selection), tokens - self.selection.tokens
        # Between compactions there is room to spare. A full sliding window has to give some up.
        least = quotes.recall_cost(fresh[:1] if self.view.summarises else fresh, self.lens)
        share = min(quotes.recall_cost(fresh, self.lens), tokens // 4)
        share = min(share, tokens - self.window.required_tokens)
        if fresh and free < min(least, share):
            self.selection = self.selector.select(tokens - share, count)
            fresh, free = lines(self.selection), tokens - self.selection.tokens
        selection = self.selection
        selection.recall, selection.recalled = quotes.quote_recall(fresh, self.lens, free)

    def assemble(self) -> Context:
        reader, selection, format = self.reader, self.selection, self.lens.format
        quote, kept = selection.quote, selection.kept
        extras = [block for block in (quote, selection.recall) if block]
        self._shed(MAX_BYTES - sum([block.size for block in reader.prompt + extras]))
        front = [quote] if quote else []
        if not format.inline_system and not (quote and quote.messages):
            front += self._open_on_user()
        blocks = self._with_thinking(kept.scattered + kept.run, front)
        at = self._request_index(blocks) if selection.recall or self.view.cache_markers else 0
        if format.unique_calls or format.linked_items:
            blocks = _with_unique_ids(blocks)
        if selection.recall:
            blocks.insert(at, selection.recall)
        stable = len(reader.prompt) + len(front) + at
        blocks = reader.prompt + front + blocks
        notable = [block for block in blocks if block.is_notable]
        messages, system = self._write(blocks, notable, stable)
        tokens = sum([block.tokens for block in blocks])
        notes = [note for block in notable for note in block.notes] + self.notes
        report = explain(self.view, self.window, selection, blocks, notes, tokens)
        messages, envelopes = set_apart(messages)
        return Context(
            messages=messages, system=system, tokens=tokens, report=report, envelopes=envelopes
        )

    def _request_index(self, blocks: list[Block]) -> int:
        window = self.window
        anchor = window.newest if window.request is None else window.request
        if anchor is None:
            return len(blocks)
        head = window.blocks[anchor].entries[0]
        return next(i for i in reversed(range(len(blocks))) if blocks[i].entries[0] is head)

    def _is_required(self, block: Block) -> bool:
        window = self.window
        return any(window.blocks[index].group is block.group for index in window.required)

    def _shed(self, limit: int) -> None:
        """Bring the encoded size down: the oldest attachments go first, then the oldest groups."""
        selection, window = self.selection, self.window
        lists = selection.kept.scattered, selection.kept.run
        excess = sum([block.size for block in chain(*lists)]) - limit
        if excess <= 0:
            return
        selection.whole = False
        request = None if window.request is None else window.blocks[window.request]
        for blocks in lists:
            for index, block in enumerate(blocks):
                if excess > 0 and block is not request:
                    lighter = block.without_attachments(excess)
                    excess -= block.size - lighter.size
                    blocks[index] = lighter
        if excess > 0 and self.view.strategy != "none":
            sizes = (0 if self._is_required(block) else block.size for block in chain(*lists))
            self._drop_oldest(sum(freed < excess for freed in accumulate(sizes, initial=0)))

    def _drop_oldest(self, groups: int) -> None:
        """Move the cut past this many groups. Those of them that must stay do."""
        kept, self.selection.whole = self.selection.kept, False
        passed = max(groups - len(kept.scattered), 0)
        blocks = kept.scattered + kept.run[:passed]
        kept.scattered = [*filter(self._is_required, blocks[:groups]), *blocks[groups:]]
        kept.run = kept.run[passed:]

    def _open_on_user(self) -> list[Block]:
        """Start at the user's first words, or return a message to put before the model's."""
        selection = self.selection
        blocks = selection.kept.scattered + selection.kept.run
        first = _first_spoken(blocks)
        if first is None or first.role == "user":
            return []
        opener = quotes.opener(self.lens)
        free = self.room - selection.tokens - (selection.recall.tokens if selection.recall else 0)
        fits = opener.tokens <= free and sum(block.count for block in blocks) < self.count
        if not (fits and (selection.whole or self.view.summarises)):
            stays = (b for b in blocks if b.role == "user" or (b.count and self._is_required(b)))
            first = next(stays, None)
            self._drop_oldest(blocks.index(first) if first else len(blocks))
            if first is None or first.role == "user":
                return []
        self.notes.append(Note("repaired", "opened_on_model", first.first))
        return [opener]

    def _with_thinking(self, blocks: list[Block], front: list[Block]) -> list[Block]:
        """Give finished turns their signed thinking back, if all before it is as it was."""
        tail, selection = self.window.tail, self.selection
        if (
            tail.stored is tail.blocks
            or not selection.whole
            or selection.recall
            or self.reader.transcript.revised
            or blocks != tail.blocks
            or any(block.system for block in blocks)
            or not (front or (first := _first_spoken(tail.stored)) is None or first.role == "user")
            or sum([block.tokens for block in front + tail.stored]) > self.room
            or sum([block.count for block in front + tail.stored]) > self.count
            or sum([block.size for block in self.reader.prompt + tail.stored]) > MAX_BYTES
        ):
            return blocks
        return list(tail.stored)

    def _write(
        self, blocks: list[Block], notable: list[Block], stable: int
    ) -> tuple[list[Message], Any]:
        format = self.lens.format
        messages, repairs = format.finish([m for block in blocks for m in block.messages])
        self.notes += [Note("repaired", kind, NO_SEQ) for kind in repairs]
        prompts = [message for block in notable for message in block.system]
        system = format.system(prompts) if prompts else None
        ends = []
        if self.view.cache_markers and messages:
            # The request may bring recall with it, so what precedes it is cached on its own.
            prefix, _ = format.finish([m for block in blocks[:stable] for m in block.messages])
            ends = [len(prefix) - 1, len(messages) - 1]
        if ends or any(block.markers for block in notable):
            marked = format.mark(messages, system, ends)
            if not ends and marked != (messages, system):
                self.notes.append(Note("repaired", "cache_markers", NO_SEQ))
            return marked
        return messages, system


def _first_spoken(blocks: list[Block]) -> Block | None:
    return next((block for block in blocks if block.count), None)


def _with_unique_ids(blocks: list[Block]) -> list[Block]:
    """Rewrite each group that repeats an earlier group's id. The earlier one stays as it is."""
    ids = [id for block in blocks for id in block.ids]
    if len(set(ids)) == len(ids):
        return blocks
    seen: set[str | None] = set()
    repeats: Counter[str | None] = Counter()
    unique = []
    for block in blocks:
        shown = block
        while not seen.isdisjoint(shown.ids):
            repeats[block.ids[0]] += 1
            shown = block.renamed(repeats[block.ids[0]])
        seen.update(shown.ids)
        unique.append(shown)
    return unique
