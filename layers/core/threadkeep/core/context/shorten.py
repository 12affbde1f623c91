"""Cutting the middle out of a text."""

from collections.abc import Callable

from threadkeep.core.rollup import values_line
from threadkeep.core.rollup.values import exact_in
from threadkeep.core.tokens import TokenCounter

# This many characters stay, however small the limit.
_LEAST = 36
_LEAST_VALUES_TOKENS = 50


def gap(start: int, end: int) -> str:
    return f"[… {end - start} characters left out …]"


def pointer(seq: int, offset: int) -> Callable[[int, int], str]:
    """Return a function like `gap`, whose mark also says where to fetch the missing text.

    An unsaved message cannot be fetched, so it gets the plain mark.
    """
    if not seq:
        return gap
    return lambda start, end: (
        f"[… left out: message {seq}, start={offset + start}, end={offset + end} …]"
    )


def shorten(
    text: str, limit: int, count_tokens: TokenCounter, mark: Callable[[int, int], str] = gap
) -> str:
    """Return the text's start and end around a mark, within `limit` tokens if that can be done."""
    shown, keep = text, len(text)
    while (tokens := count_tokens(shown)) > limit and keep > _LEAST:
        keep = max(min(keep * max(limit, 0) // tokens, keep * 31 // 32), _LEAST)
        start, end = keep - keep // 3, len(text) - keep // 3
        shown = f"{text[:start]}\n{mark(start, end)}\n{text[end:]}"
    return shown if len(shown) < len(text) else text


def shorten_keeping_values(
    text: str, limit: int, count_tokens: TokenCounter, mark: Callable[[int, int], str]
) -> str:
    """Like `shorten`, with up to a third of the room given to the exact values of the middle."""
    share = limit // 3
    ends = set(exact_in(shorten(text, limit - share, count_tokens)))
    values = values_line(text, ends, share, count_tokens) if share >= _LEAST_VALUES_TOKENS else ""
    listed = f"\n[Exact values in that part: {values}]" if values else ""
    return shorten(text, limit, count_tokens, lambda start, end: mark(start, end) + listed)
