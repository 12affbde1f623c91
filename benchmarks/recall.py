"""Measures evidence recall at 2,000 tokens on LoCoMo, through `POST /v1/search`.

Run `.ci/models` first, then `python -m benchmarks.recall FOLDER`.
"""

import benchmarks.offline  # noqa: F401  # isort: skip

import argparse
import os
from pathlib import Path
from statistics import mean

from benchmarks import locomo
from tests.support.api import Api
from threadkeep.stores import open_storage

MINILM = "local:Xenova/all-MiniLM-L6-v2"
LAYOUTS = {
    "name": "One conversation, speakers in `name`",
    "label": "A conversation a sitting, `Speaker: ` in the text",
    "none": "One conversation, speakers not given",
}
DOCUMENTED = ("conv-26", "conv-30", "conv-41", "conv-42", "conv-43")
"""The five of LoCoMo's ten conversations that the figures in docs/performance.md come from."""
_BUDGET = 2_000
_HOUR = 3_600

StoredTurns = dict[tuple[str, int], locomo.Turn]
"""LoCoMo's turns by the conversation id and seq that they are stored under."""


def load(api: Api, sample: locomo.Sample, layout: str) -> StoredTurns:
    """Append the sample one session at a time, and let the worker index each session."""
    turns: StoredTurns = {}
    user = sample.sessions[0].turns[0].speaker
    for number, session in enumerate(sample.sessions):
        messages = []
        for turn in session.turns:
            role = "user" if turn.speaker == user else "assistant"
            text = f"{turn.speaker}: {turn.text}" if layout == "label" else turn.text
            named = {"name": turn.speaker} if layout == "name" else {}
            messages.append({"role": role, "content": text, **named})
        chat = api.chat(f"{sample.id}-{number if layout == 'label' else 0}")
        added = chat.append(messages, user_id=sample.id, created_at=session.time)
        for seq, turn in enumerate(session.turns, added["first_seq"]):
            turns[chat.id, seq] = turn
        api.wait(_HOUR)
    return turns


def recalls(api: Api, sample: locomo.Sample, turns: StoredTurns, limit: int) -> list[float]:
    """Search for each question, and return the share of its evidence that was found."""
    shares = []
    for question in sample.questions:
        search = {"query": question.text, "user_id": sample.id, "limit": limit}
        hits = api.ok("POST", "/v1/search", search)["data"]
        ranked = (turns[hit["conversation_id"], hit["seq"]] for hit in hits)
        shares.append(locomo.evidence_recall(question, ranked, _BUDGET))
    return shares


def _chosen_samples() -> list[locomo.Sample]:
    parser = argparse.ArgumentParser(description=__doc__, epilog=locomo.WHERE_TO_GET)
    parser.add_argument("folder", type=Path, help="the folder that holds locomo10.json")
    parser.add_argument(
        "--all", action="store_true", help="use every conversation, not only the documented five"
    )
    arguments = parser.parse_args()
    try:
        samples = locomo.read(arguments.folder)
    except ValueError as error:
        parser.error(str(error))
    if arguments.all:
        return samples
    if missing := set(DOCUMENTED) - {sample.id for sample in samples}:
        parser.error(f"The data lacks {', '.join(sorted(missing))}. Pass --all to use what it has.")
    return [sample for sample in samples if sample.id in DOCUMENTED]


def main() -> None:
    samples = _chosen_samples()
    ids = " | ".join(sample.id for sample in samples)
    print(f"| Model | Layout | {ids} | All | In the first 10 hits |")
    print("|---|---|" + "--:|" * (len(samples) + 2))
    for model in ("", MINILM):
        os.environ["THREADKEEP_EMBEDDING_MODEL"] = model
        for layout, name in LAYOUTS.items():
            api = Api(open_storage("memory://"))
            by_sample, in_first_ten = [], []
            for sample in samples:
                turns = load(api, sample, layout)
                by_sample.append(recalls(api, sample, turns, 200))
                in_first_ten += recalls(api, sample, turns, 10)
            overall = mean(share for shares in by_sample for share in shares)
            means = [*map(mean, by_sample), overall, mean(in_first_ten)]
            cells = " | ".join(f"{share:.1%}" for share in means)
            print(f"| {'MiniLM' if model else 'None'} | {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
