"""The strategies: which groups a context shows, and what stands in for the rest."""

from collections.abc import Sequence
from dataclasses import dataclass

from threadkeep.core.context.blocks import Block
from threadkeep.core.context.quotes import (
    Recollection,
    quote_bridge,
    quote_summary,
    summary_allowance_for,
)
from threadkeep.core.context.reader import Reader, limit_of
from threadkeep.core.context.render import UNLIMITED
from threadkeep.core.context.window import Kept, Window, WindowPolicy
from threadkeep.core.parts import Role
from threadkeep.core.policy import ContextPolicy
from threadkeep.core.transcript import Summary

_NO_SUMMARY = Summary()
_QUOTE_TOKENS = 32  # About what the marks around a summary take.


@dataclass(slots=True)
class Selection:
    kept: Kept
    whole: bool = False
    """It is the conversation from its first turn."""
    quote: Block | None = None
    summary: Summary = _NO_SUMMARY
    """What `quote` shows."""
    lagging: bool = False
    bridged: Sequence[tuple[int, int]] = ()
    recall: Block | None = None
    recalled: Sequence[Recollection] = ()

    @property
    def tokens(self) -> int:
        blocks = self.kept.scattered + self.kept.run
        return sum([block.tokens for block in blocks]) + (self.quote.tokens if self.quote else 0)


class Selector:
    def __init__(
        self,
        reader: Reader,
        policy: ContextPolicy,
        view: ContextPolicy,
        room: int,
        chooser: WindowPolicy | None,
    ) -> None:
        transcript = reader.transcript
        self.reader, self.view, self.chooser = reader, view, chooser
        self.floor = transcript.prompt_through
        self.summary = _NO_SUMMARY
        self.allowance = 0
        self.may_be_whole = True
        if view.summarises:
            self.allowance = summary_allowance_for(room) + _QUOTE_TOKENS
            if transcript.summary.cut > self.floor or transcript.summary.text:
                self.summary = transcript.summary
                larger = transcript.widened or (view is not policy and view.exceeds(policy))
                self.floor = max(self.floor, 0 if larger else self.summary.cut)
                self.may_be_whole = larger
        count = UNLIMITED if view.strategy == "none" else limit_of(view.max_messages)
        choice = 2 if chooser else 1  # A policy needs more than fits, or it has no choice.
        self.window = Window(reader, reader.tail(self.floor, choice * room, choice * count))

    def select(self, tokens: int, count: int) -> Selection:
        window, strategy = self.window, self.view.strategy
        if self.chooser:
            quote = self._quote(min(2 * self.allowance, tokens - window.required_tokens))
            kept = window.keep_chosen(self.chooser, tokens - (quote.tokens if quote else 0), count)
            return Selection(kept, False, quote, self.summary if quote else _NO_SUMMARY)
        if self.may_be_whole:
            start = window.start(tokens, count)
            whole = start == window.base and window.tail.complete
            if strategy == "trim_first" and not whole:
                return Selection(window.keep_oldest(tokens, count))
            if whole or not self.view.summarises:
                return Selection(window.keep(start), whole)
        if count > 2 and self._role == "user":
            count -= 1  # So that the limit also holds for the messages returned.
        return self._summarised(tokens, count) or self._bridged(tokens, count)

    @property
    def _role(self) -> Role:
        return "system" if self.view.summary_in == "system" else "user"

    def _quote(self, tokens: int) -> Block | None:
        if self.summary is _NO_SUMMARY:
            return None
        return quote_summary(self.summary, self.reader.lens, self._role, tokens)

    def _summarised(self, tokens: int, count: int) -> Selection | None:
        """Show the summary and all that follows it, if they fit."""
        window, summary = self.window, self.summary
        blocks, after = window.blocks, window.base
        while after < len(blocks) and 0 < blocks[after].first <= summary.cut:
            after += 1
        if summary is _NO_SUMMARY or not (window.tail.complete or after > window.base):
            return None
        # The summary has few sizes, since each change of it would cost the cached prefix.
        free = tokens - window.required_tokens
        for size in (UNLIMITED, min(self.allowance, free)):
            quote = self._quote(size)
            left = tokens - (quote.tokens if quote else 0)
            if left >= tokens - free and window.start(left, count) <= after:
                start = after if after == window.base else window.stepped_start(left, count)
                kept = window.keep(min(start, after))
                return Selection(kept, False, quote, summary if quote else _NO_SUMMARY)
        return None

    def _bridged(self, tokens: int, count: int) -> Selection:
        """Compaction is behind: cut in steps, and roll up what the summary does not reach."""
        window, summary = self.window, self.summary
        size = self.allowance * 3 // 2 if summary is not _NO_SUMMARY else self.allowance
        size = min(size, tokens - window.required_tokens)
        newest = window.newest
        if newest is not None and newest not in window.required:
            left = tokens - window.required_tokens - window.blocks[newest].tokens
            size = min(size, left) if left >= 0 else size
        kept = window.keep(window.stepped_start(tokens - size, count))
        quote, bridged = quote_bridge(self.reader, summary, kept, self._role, size)
        if quote is None:
            return Selection(kept, lagging=True)
        return Selection(kept, False, quote, summary, True, bridged)
