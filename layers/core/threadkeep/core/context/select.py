"""The strategies: which groups a context shows, and what stands in for the rest."""

from collections.abc import Sequence
from dataclasses import dataclass

from threadkeep.core.context.blocks import Block
from threadkeep.core.context.inserts import (
    Recollection,
    bridge_block_for,
    summary_allowance_for,
    summary_block_for,
)
from threadkeep.core.context.reader import Reader, message_limit
from threadkeep.core.context.render import UNLIMITED
from threadkeep.core.context.window import KeptBlocks, Window, WindowPolicy
from threadkeep.core.parts import Role
from threadkeep.core.policy import ContextPolicy
from threadkeep.core.transcript import Summary

_NO_SUMMARY = Summary()
_QUOTE_TOKENS = 32  # About what the marks around a summary take.


@dataclass(slots=True)
class Selection:
    kept: KeptBlocks
    whole: bool = False
    """It is the conversation from its first turn."""
    summary_block: Block | None = None
    summary: Summary = _NO_SUMMARY
    """What `quote` shows."""
    lagging: bool = False
    bridged: Sequence[tuple[int, int]] = ()
    recall: Block | None = None
    recalled: Sequence[Recollection] = ()

    @property
    def tokens(self) -> int:
        blocks = self.kept.earlier + self.kept.recent
        return sum([block.tokens for block in blocks]) + (
            self.summary_block.tokens if self.summary_block else 0
        )


class Selector:
    def __init__(
        self,
        reader: Reader,
        stored_policy: ContextPolicy,
        policy: ContextPolicy,
        room: int,
        window_policy: WindowPolicy | None,
    ) -> None:
        transcript = reader.transcript
        self.reader, self.policy, self.window_policy = reader, policy, window_policy
        self.floor = transcript.prompt_through
        self.summary = _NO_SUMMARY
        self.allowance = 0
        self.may_be_whole = True
        if policy.summarises:
            self.allowance = summary_allowance_for(room) + _QUOTE_TOKENS
            if transcript.summary.cut > self.floor or transcript.summary.text:
                self.summary = transcript.summary
                larger = transcript.widened or (
                    policy is not stored_policy and policy.exceeds(stored_policy)
                )
                self.floor = max(self.floor, 0 if larger else self.summary.cut)
                self.may_be_whole = larger
        count = UNLIMITED if policy.strategy == "none" else message_limit(policy.max_messages)
        choice = 2 if window_policy else 1  # A policy needs more than fits, or it has no choice.
        self.window = Window(reader, reader.tail(self.floor, choice * room, choice * count))

    def select(self, tokens: int, count: int) -> Selection:
        window, strategy = self.window, self.policy.strategy
        if self.window_policy:
            summary_block = self._summary_block(
                min(2 * self.allowance, tokens - window.required_tokens)
            )
            kept = window.keep_chosen(
                self.window_policy, tokens - (summary_block.tokens if summary_block else 0), count
            )
            return Selection(
                kept, False, summary_block, self.summary if summary_block else _NO_SUMMARY
            )
        if self.may_be_whole:
            start = window.start(tokens, count)
            whole = start == window.base and window.tail.complete
            if strategy == "trim_first" and not whole:
                return Selection(window.keep_oldest(tokens, count))
            if whole or not self.policy.summarises:
                return Selection(window.keep(start), whole)
        if count > 2 and self._role == "user":
            count -= 1  # So that the limit also holds for the messages returned.
        return self._summarised(tokens, count) or self._bridged(tokens, count)

    @property
    def _role(self) -> Role:
        return "system" if self.policy.summary_in == "system" else "user"

    def _summary_block(self, tokens: int) -> Block | None:
        if self.summary is _NO_SUMMARY:
            return None
        return summary_block_for(self.summary, self.reader.options, self._role, tokens)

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
            summary_block = self._summary_block(size)
            left = tokens - (summary_block.tokens if summary_block else 0)
            if left >= tokens - free and window.start(left, count) <= after:
                start = after if after == window.base else window.stepped_start(left, count)
                kept = window.keep(min(start, after))
                return Selection(
                    kept, False, summary_block, summary if summary_block else _NO_SUMMARY
                )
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
        summary_block, bridged = bridge_block_for(self.reader, summary, kept, self._role, size)
        if summary_block is None:
            return Selection(kept, lagging=True)
        return Selection(kept, False, summary_block, summary, True, bridged)
