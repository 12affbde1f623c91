"""Times a run of each framework's agent on a canned model, with and without its adapter."""

import asyncio
from collections.abc import Callable
from itertools import count
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import agents
import peargent
import pydantic_ai
import strands
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from openai.types.responses import ResponseOutputMessage, ResponseOutputText
from pydantic_ai.models.function import FunctionModel

from benchmarks import report
from benchmarks.features import SIZES
from benchmarks.peers import CannedForStrands
from benchmarks.workload import Contender, filled, new_id, race, text
from threadkeep import Memory
from threadkeep.integrations.langchain import ThreadkeepMiddleware
from threadkeep.integrations.openai_agents import ThreadkeepSession
from threadkeep.integrations.peargent import ThreadkeepHistory
from threadkeep.integrations.pydantic_ai import ThreadkeepCapability
from threadkeep.integrations.strands import ThreadkeepSessionManager

Run = Callable[[str], object]


class _CannedForAgents(agents.Model):
    stream_response: Any = None

    async def get_response(self, *arguments: Any, **options: Any) -> agents.ModelResponse:
        said = ResponseOutputText(type="output_text", text=text(1200), annotations=[])
        message = ResponseOutputMessage(
            type="message", id=new_id(), role="assistant", status="completed", content=[said]
        )
        return agents.ModelResponse([message], agents.Usage(), None)


def _openai_agents(memory: Memory, id: str | None) -> Run:
    agent, loop = agents.Agent("agent", model=_CannedForAgents()), asyncio.new_event_loop()
    session = ThreadkeepSession(id, memory) if id else None
    config = session.run_config() if session else None
    return lambda prompt: loop.run_until_complete(
        agents.Runner.run(agent, prompt, session=session, run_config=config)
    )


def _langchain(memory: Memory, id: str | None) -> Run:
    model = GenericFakeChatModel(messages=(text(1200) for _ in count()))
    agent = create_agent(model, middleware=[ThreadkeepMiddleware(memory, id)] if id else [])
    return lambda prompt: agent.invoke({"messages": [{"role": "user", "content": prompt}]})


def _pydantic_ai(memory: Memory, id: str | None) -> Run:
    model = FunctionModel(lambda *_: pydantic_ai.ModelResponse([pydantic_ai.TextPart(text(1200))]))
    capabilities = [ThreadkeepCapability(memory, id)] if id else []
    return pydantic_ai.Agent(model, capabilities=capabilities).run_sync


def _strands(memory: Memory, id: str | None) -> Run:
    return lambda prompt: strands.Agent(
        CannedForStrands(text(1200)),
        session_manager=ThreadkeepSessionManager(id, memory) if id else None,
        callback_handler=None,
    )(prompt)


def _peargent(memory: Memory, id: str | None) -> Run:
    model = SimpleNamespace(generate=lambda *_, **options: text(1200), model_name="canned")
    history = ThreadkeepHistory(memory, id) if id else None
    run: Run = peargent.create_agent("agent", "Answers", "You help.", model, history=history).run
    return run


_FRAMEWORKS = {
    "OpenAI Agents SDK": _openai_agents,
    "LangChain": _langchain,
    "Pydantic AI": _pydantic_ai,
    "Strands": _strands,
    "Peargent": _peargent,
}


def _contender(memory: Memory, run: Run) -> Contender:
    return Contender(lambda turn: run(turn[0]["content"]), 10, memory.drain)


def run() -> None:
    rows = []
    with TemporaryDirectory() as folder, Memory(f"sqlite:///{folder}/chat.db") as memory:
        originals = [filled(memory, size) for size in SIZES]
        for name, build in _FRAMEWORKS.items():
            chats = [original.fork() for original in originals]
            ids = [None, *(chat.id for chat in chats)]
            times = race({str(id): _contender(memory, build(memory, id)) for id in ids}, rounds=5)
            for chat, size in zip(chats, SIZES, strict=True):
                assert chat.status().message_count >= 2 * (size + 60), f"{name} did not save"
            rows.append([name, *(timing.ms for timing in times.values())])
    report.table("adapters", ["ms a run", "No memory", *(f"At {n:,} turns" for n in SIZES)], rows)
