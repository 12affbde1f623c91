"""Moving a summary forward: by template at once, and by the compactor a chunk at a time."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from threadkeep.core import compaction
from threadkeep.core.compactor import (
    Compactor,
    InputTooLong,
    ModelFailure,
    ModelOutput,
    SummaryRequest,
)
from threadkeep.core.entry import Entry
from threadkeep.core.head import Head, SummaryStatus
from threadkeep.core.rollup import roll_up
from threadkeep.core.tokens import count_text
from threadkeep.core.transcript import Summary
from threadkeep.log.service import Snapshot

_CHUNK_TOKENS = 12_000
_SMALLEST_CHUNK_TOKENS = 500
_ALWAYS_ACCEPTED_TOKENS = 1_000
# A failing model is tried for about an hour, then once for each further compaction.
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS, _RETRIES = 5, 840, 12


class SummaryWriter:
    """`default` says whether the compactor can serve a conversation that names no model."""

    def __init__(self, compactor: Compactor, *, default: bool) -> None:
        self._compactor, self.default = compactor, default
        self._chunk_tokens: dict[str | None, int] = {}

    def serves(self, snapshot: Snapshot) -> bool:
        return snapshot.policy.summarises and (self.default or _model_of(snapshot) is not None)

    def advance(self, snapshot: Snapshot, cut: int) -> Head:
        """The head with a summary that stands in for the messages up to `cut`."""
        head, old = snapshot.head, snapshot.head.summary
        summary, summary_status = replace(old, cut=cut), head.summary_status
        if self.serves(snapshot) and cut > old.through and self._is_worth_a_call(snapshot, cut):
            summary_status = replace(summary_status, owed=True, retry_at=0.0)
            # A model that is failing may take minutes to, and the archive does not wait for that.
            if not summary_status.failures:
                summary, summary_status = self._fold(snapshot, summary, summary_status)
        if summary.through < cut and old.cut < cut:
            entries = _turns(snapshot, old.cut, cut)
            summary = replace(summary, rollup=roll_up(old.rollup, entries, _allowance(snapshot)))
        return replace(head, summary=summary, summary_status=summary_status)

    def catch_up(self, snapshot: Snapshot) -> Head:
        """The head with one more chunk of the roll-up's originals summarised, or the failure."""
        summary, summary_status = self._fold(
            snapshot, snapshot.head.summary, snapshot.head.summary_status
        )
        return replace(snapshot.head, summary=summary, summary_status=summary_status)

    def _is_worth_a_call(self, snapshot: Snapshot, cut: int) -> bool:
        head = snapshot.head
        if snapshot.policy.strategy == "summarize" or head.compact_now or head.summary_status.owed:
            return True
        return not compaction.is_small(_turns(snapshot, head.summary.through, cut))

    def _fold(
        self, snapshot: Snapshot, summary: Summary, status: SummaryStatus
    ) -> tuple[Summary, SummaryStatus]:
        try:
            written, through = self._write(snapshot, summary)
        except ModelFailure as failure:
            wait = min(_FIRST_RETRY_SECONDS * 2**status.failures, _LONGEST_RETRY_SECONDS)
            return summary, SummaryStatus(
                owed=True,
                failures=status.failures + 1,
                retry_at=snapshot.service.clock() + wait if status.failures < _RETRIES else None,
                last_error=str(failure),
                tokens=status.tokens + failure.tokens_spent,
            )
        owed = through < summary.cut
        return (
            Summary(written.text, through, summary.rollup if owed else "", summary.cut),
            SummaryStatus(owed, tokens=status.tokens + written.tokens_spent),
        )

    def _write(self, snapshot: Snapshot, summary: Summary) -> tuple[ModelOutput, int]:
        """Summarise the next chunk, and say through which seq that is."""
        turns, model = partial(_turns, snapshot, summary.through, summary.cut), _model_of(snapshot)
        if next(turns(), None) is None:
            return ModelOutput(summary.text), summary.cut
        size, was_too_long = self._chunk_tokens.get(model, _CHUNK_TOKENS), False
        while True:
            entries, transcript = compaction.take_chunk(turns(), size)
            instructions = snapshot.policy.summary_instructions
            request = SummaryRequest(
                summary.text, entries, transcript, _allowance(snapshot), model, instructions
            )
            try:
                written = self._ask(request)
            except InputTooLong:
                size = min(size, count_text(transcript)) // 2
                if size < _SMALLEST_CHUNK_TOKENS:
                    raise
                was_too_long = True
            else:
                if was_too_long:
                    self._chunk_tokens[model] = size
                more = next(_turns(snapshot, entries[-1].seq, summary.cut), None)
                return written, entries[-1].seq if more else summary.cut

    def _ask(self, request: SummaryRequest) -> ModelOutput:
        try:
            answer = self._compactor(request)
            text, spent = ModelOutput(answer) if isinstance(answer, str) else answer
            text = text.strip()
        except ModelFailure:
            raise
        except Exception as error:
            # A plug-in's own words may quote a message.
            raise ModelFailure(f"the compactor raised {type(error).__name__}") from None
        if not text:
            raise ModelFailure("the summary was empty", spent)
        if count_text(text) > max(2 * request.max_tokens, _ALWAYS_ACCEPTED_TOKENS):
            raise ModelFailure(f"the summary was far over {request.max_tokens} tokens", spent)
        return ModelOutput(text, spent)


def _model_of(snapshot: Snapshot) -> str | None:
    """The conversation's own choice, for as long as the operator allows it."""
    settings, chosen = snapshot.service.settings, snapshot.policy.summary_model
    return chosen if chosen in (settings.model, *settings.models) else None


def _turns(snapshot: Snapshot, after: int, last: int) -> Iterator[Entry]:
    """The messages to summarise: neither the system prompt nor a resend of it."""
    prompt = {entry.text for entry in snapshot.head.system}
    entries = snapshot.entries(max(after, *snapshot.head.opening, 0) + 1, last)
    return (entry for entry in entries if entry.role != "system" or entry.text not in prompt)


def _allowance(snapshot: Snapshot) -> int:
    return compaction.summary_allowance(
        snapshot.transcript(), snapshot.policy, snapshot.service.counter
    )
