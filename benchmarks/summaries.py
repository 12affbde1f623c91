"""Measures the slowest turn while a model takes three seconds over each summary."""

import os
import time
from collections.abc import Callable
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import report
from benchmarks.workload import Messages, ms_of, new_id, text, turns
from tests.support.model import ScriptedModel, completion
from threadkeep import Memory, Policy

_MODEL_SECONDS, _PAUSE_SECONDS, _SUMMARIES, _MOST_TURNS = 3, 0.05, 2, 1_000


def _summary(written: list[str]) -> str:
    time.sleep(_MODEL_SECONDS)
    written.append(text(2_000))
    return written[-1]


def _until_summarised(turn: Callable[[Messages], object], written: list[str]) -> list[float]:
    times: list[float] = []
    while len(written) < _SUMMARIES:
        assert len(times) < _MOST_TURNS, "no summary was written"
        times.append(ms_of(turn, turns()))
        time.sleep(_PAUSE_SECONDS)
    return times


def _threadkeep() -> list[float]:
    """Time turns with the real SDK, so that the worker's import of it is included."""
    written: list[str] = []
    endpoint = ScriptedModel()
    endpoint.default = lambda request: completion(_summary(written))
    os.environ["OPENAI_BASE_URL"] = endpoint.url
    with TemporaryDirectory() as folder, Memory(f"sqlite:///{folder}/db", model="slow") as memory:
        chat = memory.conversation(new_id())
        return _until_summarised(lambda turn: chat.append(turn, context=True), written)


def _langchain() -> list[float]:
    from langchain.agents import create_agent
    from langchain.agents.middleware import SummarizationMiddleware
    from langchain_core.language_models import GenericFakeChatModel
    from langgraph.checkpoint.memory import InMemorySaver

    written: list[str] = []
    summariser = GenericFakeChatModel(messages=(_summary(written) for _ in range(_MOST_TURNS)))
    budget = Policy().max_tokens
    agent = create_agent(
        GenericFakeChatModel(messages=(text(1200) for _ in range(_MOST_TURNS))),
        middleware=[
            SummarizationMiddleware(
                summariser, trigger=("tokens", budget), keep=("tokens", budget // 2)
            )
        ],
        checkpointer=InMemorySaver(),
    )
    thread: Any = {"configurable": {"thread_id": new_id()}}
    return _until_summarised(lambda turn: agent.invoke({"messages": [*turn[:1]]}, thread), written)


def run() -> None:
    times = {"threadkeep": _threadkeep(), "LangChain `SummarizationMiddleware`": _langchain()}
    rows = ([name, median(each), max(each)] for name, each in times.items())
    report.table("summaries", ["Memory", "Median turn, ms", "Slowest turn, ms"], rows)
    share = max(times["threadkeep"]) / 1000 / _MODEL_SECONDS
    report.target(
        "Slowest turn while a model summarises",
        "under 10% of one model call",
        f"{share:.1%}",
        met=share < 0.1,
    )
