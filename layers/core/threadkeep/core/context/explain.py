"""Writing the report."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from threadkeep.core.context.blocks import Block
from threadkeep.core.context.reader import limit_of
from threadkeep.core.context.render import NO_SEQ, Note
from threadkeep.core.context.report import Change, OpenCall, Report, Source, Span, Usage
from threadkeep.core.context.select import Selection
from threadkeep.core.context.window import Window
from threadkeep.core.policy import ContextPolicy

_MAX_LISTED = 50
_KIND = re.compile(r"[\w.-]{1,40}", re.ASCII)  # An unknown block's type is the user's text.


def explain(
    view: ContextPolicy,
    window: Window,
    selection: Selection,
    blocks: list[Block],
    notes: list[Note],
    tokens: int,
) -> Report:
    """Account for a context that is made of `blocks`."""
    reader = window.reader
    kept, summary, opening = selection.kept, selection.summary, reader.transcript.prompt_through
    ranges = [(block.first, block.last) for block in kept.scattered]
    if opening and not all(entry.seq for entry in reader.transcript.system):
        replaced = range(1, opening + 1)[-_MAX_LISTED:]
        notes = [*notes, *(Note("repaired", "replaced_prompt", seq) for seq in replaced)]
    else:
        ranges.append((1, opening))
    fields: dict[str, Any] = _changes(notes) if notes else {}
    if kept.run:
        ranges.append((kept.run[0].first, reader.last_seq))
    ranges = _joined(ranges)
    fields["kept"] = _spans(ranges)
    if summary.through > opening:
        fields["summarised"] = Span(first=opening + 1, last=summary.through)
    if summary.cut > (through := max(summary.through, opening)):
        fields["rolled_up"] = Span(first=through + 1, last=summary.cut)
    ranges.append((1, summary.cut))
    if selection.bridged:
        fields["bridged"] = _spans(_joined(selection.bridged))
        ranges += selection.bridged
    if not selection.whole:
        fields["left_out"] = _spans(_uncovered(ranges, reader.last_seq))
    if reader.input:
        shown = [entry for block in kept.scattered + kept.run for entry in block.entries]
        fields["input_left_out"] = len(reader.input) - sum(not entry.seq for entry in shown)
    pins = 0
    if reader.pins:
        fields["pinned"] = _spans(_joined((pin.first, pin.last) for pin in reader.pins))
        pinned = {window.blocks[index].first for index in window.pinned}
        pins = sum(block.tokens for block in blocks if block.first in pinned)
    if window.newest is not None and (group := window.blocks[window.newest].group).open:
        fields["open_calls"] = [
            OpenCall(seq=entry.seq, id=call.id and call.id[:256], name=call.name[:256])
            for entry, call in group.unanswered[:_MAX_LISTED]
        ]
    if selection.recalled:
        fields["recalled"] = [
            Source(label=item.label, conversation_id=item.conversation_id, seq=item.seq)
            for item in selection.recalled[:_MAX_LISTED]
        ]
    quoted = selection.quote.tokens if selection.quote else 0
    recalled = selection.recall.tokens if selection.recall else 0
    usage = Usage(
        system=reader.prompt_tokens,
        summary=quoted,
        pins=pins,
        messages=tokens - reader.prompt_tokens - quoted - pins - recalled,
        recall=recalled,
        reserved=view.reserve_tokens,
    )
    return Report(
        strategy=view.strategy,
        format=reader.lens.format.name,
        max_tokens=view.max_tokens,
        tokens=usage,
        lagging=selection.lagging,
        lossy=bool(quoted) and (selection.lagging or bool(summary.rollup)),
        over_budget=view.strategy == "none"
        and (tokens > view.budget or window.count > limit_of(view.max_messages)),
        **fields,
    )


def _changes(notes: Iterable[Note]) -> dict[str, list[Change]]:
    """Sum the notes up by section and kind."""
    seqs: dict[tuple[str, str], list[int]] = {}
    for section, kind, seq in notes:
        seqs.setdefault((section, kind), []).append(seq)
    sections: dict[str, list[Change]] = {}
    for (name, kind), touched in seqs.items():
        listed = sections.setdefault(name, [])
        if len(listed) < _MAX_LISTED:
            newest = sorted(set(touched) - {NO_SEQ})[-_MAX_LISTED:]
            kind = kind if _KIND.fullmatch(kind) else "unknown"
            listed.append(Change(kind=kind, count=len(touched), seqs=newest))
    return sections


def _joined(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Sort ranges of seqs and join those that touch."""
    merged: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(merged[-1][1], last)
        elif 0 < first <= last:
            merged.append((first, last))
    return merged


def _uncovered(ranges: Iterable[tuple[int, int]], end: int) -> list[tuple[int, int]]:
    gaps, after = [], 0
    for first, last in [*_joined(ranges), (end + 1, end + 1)]:
        if first > after + 1:
            gaps.append((after + 1, first - 1))
        after = last
    return gaps


def _spans(ranges: Sequence[tuple[int, int]]) -> list[Span]:
    return [Span(first=first, last=last) for first, last in ranges[-_MAX_LISTED:]]
