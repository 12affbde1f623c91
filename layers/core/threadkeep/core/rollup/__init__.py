"""The roll-up: what code keeps of the messages that have left the window, with no model.

It has four sections: the user's words, the assistant's notes, the actions that the assistant took,
and exact values such as ids, paths and amounts. Every line names the message that it came from.

A roll-up is stored as the text that the model reads. The next one parses that text back into items
and ranks them together with the new ones, so an item stays until something better needs its room.
"""

from collections.abc import Iterable, Sequence
from collections.abc import Set as AbstractSet
from itertools import islice

from threadkeep.core.entry import Entry
from threadkeep.core.rollup import layout, ranking
from threadkeep.core.rollup.choosing import choose
from threadkeep.core.rollup.extraction import items_in, values_behind_stubs, values_of_text
from threadkeep.core.rollup.layout import (
    is_rollup,
    last_seq,
    only_from,
    user_words_after,
    without_seqs,
)
from threadkeep.core.rollup.values import exact_in
from threadkeep.core.tokens import TokenCounter, count_text

__all__ = [
    "is_rollup",
    "last_seq",
    "only_from",
    "roll_up",
    "user_words_after",
    "values_line",
    "with_values_of",
    "without_seqs",
]

_BATCH_ITEMS = 2_000


def roll_up(
    previous: str,
    entries: Iterable[Entry],
    max_tokens: int,
    count_tokens: TokenCounter = count_text,
) -> str:
    """Add messages to a roll-up, and fit it into `max_tokens`. Memory use stays bounded."""
    items, new = layout.parse(previous), items_in(entries)
    while True:
        batch = list(islice(new, _BATCH_ITEMS))
        items = choose(items + batch, max_tokens, count_tokens)
        if len(batch) < _BATCH_ITEMS:
            return layout.write(items)


def with_values_of(
    previous: str, stubbed: Sequence[Sequence[Entry]], max_tokens: int, count_tokens: TokenCounter
) -> str:
    """Add the exact values of these steps, whose tool output a context shows only as stubs."""
    items, in_view = layout.parse(previous), set[str]()
    most = len(items) + max_tokens // 2  # That is more values than could ever fit.
    for step in reversed(stubbed):
        values, shown = values_behind_stubs(step)
        items += values
        in_view |= shown
        if len(items) > most:
            break
    return layout.write(choose(items, max_tokens, count_tokens, in_view))


def values_line(
    text: str, in_view: AbstractSet[str], max_tokens: int, count_tokens: TokenCounter
) -> str:
    """Return the best of a text's exact values with their keys, on one line within `max_tokens`."""
    chosen, seen = [], set(in_view)
    for item in ranking.values_by_worth(values_of_text(text)):
        if item.text not in seen and exact_in(item.text):
            if (max_tokens := max_tokens - count_tokens(f"{item.key} {item.text};")) < 0:
                break
            seen.add(item.text)
            chosen.append(item)
    return layout.values_text(sorted(chosen))
