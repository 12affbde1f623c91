"""Measures whether an agent's context holds the values for its next call, and the prompt bill.

Run `python -m benchmarks.carry_on FOLDER`. The LoCoMo bill is added if the folder holds LoCoMo.
"""

import benchmarks.offline  # noqa: F401  # isort: skip

import argparse
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from benchmarks import constants, locomo, replay, report, runs
from benchmarks.replay import Score
from benchmarks.runs import Run
from threadkeep import Policy, ThreadkeepError

_BUDGETS = {runs.AIRLINE: (3_000, 4_000), runs.CODING: (16_000,)}
_OTHER_BUDGETS = (16_000,)
_NEIGHBOURS = (0.8, 0.9, 0.95, 1, 1.05, 1.1, 1.2)
_LOCOMO_BUDGET = 4_000

Rows = Iterator[Sequence[object]]


class Case(NamedTuple):
    name: str
    runs: list[Run]
    budget: int

    def default(self) -> Score:
        return replay.score(self.runs, Policy(max_tokens=self.budget))

    def sliding(self) -> Score:
        return replay.score(self.runs, Policy(max_tokens=self.budget, strategy="trim_last"))


def comparison(cases: Iterable[Case]) -> Rows:
    yield "Runs", "Budget", "Calls", "Default", "`trim_last`", "Bill", "`trim_last`", "Lower by"
    for case in cases:
        ours, theirs = case.default(), case.sliding()
        shares = _served(ours), _served(theirs)
        bills = round(ours.bill), round(theirs.bill), _saving(ours.bill, theirs.bill)
        yield case.name, case.budget, ours.calls, *shares, *bills


def chat_comparison(chats: dict[str, Run]) -> Rows:
    yield f"LoCoMo at {_LOCOMO_BUDGET:,}", "Text held, against `trim_last`", "Bill lower by"
    for name, chat in chats.items():
        yield name, *_held_and_saving(chat, _sliding_prompts(chat))


def variations(cases: Sequence[Case], chats: dict[str, Run]) -> Rows:
    """Move one constant at a time. A cell has the share of calls or of text, then the saving."""
    columns = {
        f"{case.name} at {case.budget:,}": partial(_served_and_saving, case, case.sliding())
        for case in cases
    }
    for name, chat in islice(chats.items(), 1):  # One is enough to show a trend.
        columns[f"LoCoMo {name}"] = partial(_held_and_saving, chat, _sliding_prompts(chat))
    measures = list(columns.values())
    yield "Constant", "From", "To", *columns
    yield "As chosen", None, None, *(", ".join(measure()) for measure in measures)
    chosen = constants.chosen()
    moves = [(name, value) for name, constant in chosen.items() for value in constant.tried]
    with ProcessPoolExecutor() as pool:
        results = pool.map(partial(_cells_with, measures), moves)
        for (name, value), cells in zip(moves, results, strict=True):
            yield f"`{name}`", f"{chosen[name].value:g}", f"{value:g}", *cells


def _cells_with(
    measures: Sequence[Callable[[], tuple[str, str]]], move: tuple[str, float]
) -> list[str]:
    name, value = move
    with constants.chosen()[name].set_to(value):
        return [", ".join(measure()) for measure in measures]


def _served_and_saving(case: Case, sliding: Score) -> tuple[str, str]:
    score = case.default()
    return _served(score), _saving(score.bill, sliding.bill)


def _sliding_prompts(chat: Run) -> dict[int, Run]:
    """Return the prompts of `trim_last` by index, from the first that leaves a message out."""
    policy = Policy(max_tokens=_LOCOMO_BUDGET, strategy="trim_last")
    return {
        index: context.messages
        for index, context in replay.contexts(chat, policy, singly=True).items()
        # A speaker may end one session and open the next. No model is called between the two.
        if context.report.left_out and chat[index - 1]["role"] == "user"
    }


def _held_and_saving(chat: Run, sliding: dict[int, Run]) -> tuple[str, str]:
    if not sliding:
        return "all of it fits", "no saving"
    contexts = replay.contexts(chat, Policy(max_tokens=_LOCOMO_BUDGET), singly=True)
    ours, theirs = [contexts[index].messages for index in sliding], sliding.values()
    held = _mean_characters(ours) / _mean_characters(theirs)
    return f"{held:.1%}", _saving(replay.bill(ours), replay.bill(theirs))


def _served(score: Score) -> str:
    return f"{score.served / score.calls:.1%}" if score.calls else "no calls"


def _saving(ours: float, theirs: float) -> str:
    return f"{theirs / ours:.2f}x" if ours else "no prompts"


def _mean_characters(prompts: Iterable[Run]) -> float:
    return mean(sum(len(message["content"]) for message in prompt) for prompt in prompts)


def _measure(folder: Path, budgets: Sequence[int], vary: bool) -> None:
    recorded, skipped = runs.read(folder)
    chats = locomo.chats(folder) if locomo.files(folder) else {}
    for file in skipped:
        print(f'Skipped {file.name}: not every line is {{"id", "messages"}} in OpenAI chat format.')
    if not (recorded or chats):
        raise ValueError(f"{folder} holds no recorded runs. {runs.WHERE_TO_GET}")
    cases = [
        Case(name, some, budget)
        for name, some in recorded.items()
        for budget in budgets or _BUDGETS.get(name, _OTHER_BUDGETS)
    ]
    if cases:
        report.show(comparison(cases))
    else:
        print(f"Agent runs skipped. {runs.WHERE_TO_GET}")
    if chats:
        report.show(chat_comparison(chats))
    else:
        print(f"LoCoMo skipped. {locomo.WHERE_TO_GET}")
    if vary and cases:
        # The constants matter most at each file's smallest budget.
        by_budget = sorted(cases, key=lambda case: -case.budget)
        smallest = sorted({case.name: case for case in by_budget}.values())
        nearby = (c._replace(budget=round(c.budget * by)) for c in smallest for by in _NEIGHBOURS)
        report.show(comparison(nearby))
        report.show(variations(smallest, chats))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=runs.WHERE_TO_GET)
    parser.add_argument("folder", type=Path, help="the folder that holds the recorded runs")
    parser.add_argument("--budget", type=int, action="append", help="in tokens; may be repeated")
    parser.add_argument("--vary", action="store_true", help="also move the budget and constants")
    arguments = parser.parse_args()
    try:
        _measure(arguments.folder, arguments.budget or (), arguments.vary)
    except (OSError, ValueError, ThreadkeepError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
