"""Estimating what a conversation's transcript was at an earlier time, for the growth plot."""

from bisect import bisect_right
from dataclasses import replace

from threadkeep.core import compaction
from threadkeep.core.entry import Entry
from threadkeep.core.policy import ContextPolicy
from threadkeep.core.tokens import TokenCounter
from threadkeep.core.transcript import Summary, Transcript

# A roll-up grows to its full size within a few compactions. For later ones, today's is as large.
_REPLAYED_COMPACTIONS = 8


class EarlierTranscripts:
    """Rebuilds transcripts from the messages and from where each compaction cut.

    `cuts` maps the last seq at each compaction to the seq that it cut at. `is_whole` says whether
    `entries` starts with the conversation's first message.
    """

    def __init__(
        self,
        now: Transcript,
        entries: list[Entry],
        cuts: dict[int, int],
        policy: ContextPolicy,
        counter: TokenCounter | None,
        *,
        is_whole: bool,
    ) -> None:
        self._now, self._entries, self._policy, self._counter = now, entries, policy, counter
        self._cuts = [(0, 0), *sorted(cuts.items())]
        self._replayed = _REPLAYED_COMPACTIONS if is_whole else 0
        self._summaries = {0: Summary()}

    def at(self, end: int, compactions: int) -> Transcript:
        """Return the transcript when it had `end` messages and this many compactions."""
        return self._transcript(end, compactions, self._summary_after(compactions))

    def _summary_after(self, compactions: int) -> Summary:
        if compactions in self._summaries:
            return self._summaries[compactions]
        summary = self._todays_summary(compactions)
        if summary.cut:
            is_replayed = compactions <= self._replayed
            earlier = self._summary_after if is_replayed else self._todays_summary
            end = self._count_through(self._cuts[compactions][0])
            before = self._transcript(end, compactions - 1, earlier(compactions - 1))
            planned = compaction.plan_cut(before, self._policy, self._counter)
            summary = replace(summary, stubbed_through=planned.stubbed_through)
            if is_replayed:
                left = (e for e in before.live if before.prompt_through < e.seq <= summary.cut)
                rollup = compaction.extended_rollup(before, self._policy, self._counter, left)
                summary = replace(summary, rollup=rollup)
        return self._summaries.setdefault(compactions, summary)

    def _todays_summary(self, compactions: int) -> Summary:
        """Return the present summary, as if it ended at the cut of that time."""
        today = self._now.summary
        cut = min(self._cuts[compactions][1], today.cut)
        return Summary(today.text, min(cut, today.through), today.rollup, cut) if cut else Summary()

    def _transcript(self, end: int, compactions: int, summary: Summary) -> Transcript:
        cut = self._cuts[compactions][1]
        split = min(self._count_through(cut), end)
        archived = self._entries[:split]
        last_seq = self._entries[end - 1].seq if end else 0
        return replace(
            self._now,
            live=self._entries[split:end],
            summary=summary,
            pins=[replace(pin) for pin in self._now.pins if pin.seq <= last_seq],
            request=None,
            archived_through=cut,
            archive_newest_first=archived.__reversed__,
            archive_oldest_first=archived.__iter__,
            just_appended=True,
        )

    def _count_through(self, seq: int) -> int:
        return bisect_right(self._entries, seq, key=lambda entry: entry.seq)
