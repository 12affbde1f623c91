"""Replays recorded messages through the library, and scores the contexts that a model would get.

The scoring shares no code with the roll-up, which has its own idea of an exact value.
"""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

from benchmarks.runs import Message, Run
from threadkeep import Context, Memory, Policy

_CACHED_PRICE = 0.1
_LEAST_CACHED_TOKENS = 1_024
_CHARACTERS_A_TOKEN = 4

_SHORTEST_VALUE = 5
_CANDIDATE = re.compile(rf"[-\w./@]{{{_SHORTEST_VALUE},200}}")
_HARD_TO_GUESS = re.compile(
    r"""\d              # an id, a date or an amount
      | \w[./@_]\w      # a path, an address or snake_case
      | [a-z][A-Z]      # camelCase
      | ^[A-Z]+$        # a code in capitals
    """,
    re.VERBOSE,
)


class Score(NamedTuple):
    calls: int
    """The messages that call a tool with an exact value from an earlier message."""
    served: int
    """Those of them whose context held every such value."""
    bill: float


def score(runs: Iterable[Run], policy: Policy) -> Score:
    served: list[bool] = []
    total = 0.0
    for run in runs:
        prompts = {index: context.messages for index, context in contexts(run, policy).items()}
        total += bill(prompts.values())
        for index, values in needed_values(run).items():
            in_view = "\n".join(text for message in prompts[index] for text in _texts(message))
            served.append(all(value in in_view for value in values))
    return Score(len(served), sum(served), total)


def contexts(run: Run, policy: Policy, *, singly: bool = False) -> dict[int, Context]:
    """Return the context before each assistant message, by its index. The worker keeps up.

    The messages since the last context are appended together, or one at a time if `singly`.
    """
    replies = [index for index in range(1, len(run)) if run[index]["role"] == "assistant"]
    found = {}
    with Memory("memory://", worker=False) as memory:
        chat = memory.conversation("replay", policy=policy)
        for start, reply in pairwise([0, *replies]):
            new = run[start:reply]
            for batch in [[message] for message in new] if singly else [new]:
                chat.append(batch)
                memory.drain()
            found[reply] = chat.context()
    return found


def needed_values(run: Run) -> dict[int, set[str]]:
    """Return the exact values that each message's calls took from earlier messages, by its index.

    A value that a system message holds does not count, since that is always in view.
    """
    in_prompt: set[str] = set()
    earlier: set[str] = set()
    needed = {}
    for index, message in enumerate(run):
        if taken := (_exact_values(_leaves(_arguments(message))) & earlier) - in_prompt:
            needed[index] = taken
        known = in_prompt if message["role"] == "system" else earlier
        known |= _exact_values(_texts(message))
    return needed


def bill(prompts: Iterable[Sequence[Message]]) -> float:
    """Price one conversation's prompts, in full-price tokens of four characters of JSON.

    The messages with which a prompt repeats the start of the one before cost a tenth, if together
    they are long enough for a provider to cache.
    """
    written = ([json.dumps(message, sort_keys=True) for message in prompt] for prompt in prompts)
    total = 0.0
    for before, prompt in pairwise([[], *written]):
        same = takewhile(lambda pair: pair[0] == pair[1], zip(before, prompt, strict=False))
        repeated = _tokens(message for message, _ in same)
        cached = repeated if repeated >= _LEAST_CACHED_TOKENS else 0
        total += _tokens(prompt) - cached + _CACHED_PRICE * cached
    return total


def _tokens(texts: Iterable[str]) -> float:
    return sum(map(len, texts)) / _CHARACTERS_A_TOKEN


def _exact_values(texts: Iterable[str]) -> set[str]:
    words = {word.strip("-./") for word in _CANDIDATE.findall("\n".join(texts))}
    return {word for word in words if len(word) >= _SHORTEST_VALUE and _HARD_TO_GUESS.search(word)}


def _arguments(message: Message) -> list[str]:
    return [call["function"]["arguments"] for call in message.get("tool_calls") or []]


def _texts(message: Message) -> list[str]:
    return _leaves([message.get("content"), _arguments(message)])


def _leaves(value: Any) -> list[str]:
    """Return the strings and numbers in a value, and in any JSON that its strings hold.

    Keys are left out, because a model gets them from the tool's schema.
    """
    match value:
        case None | bool():
            return []
        case dict():
            return _leaves([*value.values()])
        case list():
            return [leaf for item in value for leaf in _leaves(item)]
        case str() if value.startswith(("{", "[")):
            with suppress(ValueError):
                return _leaves(json.loads(value))
    return [str(value)]
