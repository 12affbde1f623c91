"""A capability for Pydantic AI."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from itertools import takewhile
from typing import Any, Self

from threadkeep.client.options import PolicyLike
from threadkeep.integrations import needs_extra
from threadkeep.integrations.link import Link, MemoryLike, memory_of

with needs_extra("pydantic-ai"):
    from pydantic_ai import AgentRunResult, RunContext
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.messages import ModelMessage, ModelRequest, SystemPromptPart
    from pydantic_ai.models import Model, ModelRequestContext

    from threadkeep.integrations.pydantic_ai.messages import PydanticMirror, split


class ThreadkeepCapability(AbstractCapability[Any]):
    """`conversation_id` and `user_id` are for runs that are given none."""

    _mirror: PydanticMirror
    """Only the copy that serves one run has it."""

    def __init__(
        self,
        memory: MemoryLike = None,
        conversation_id: str | None = None,
        *,
        user_id: str | None = None,
        policy: PolicyLike | None = None,
    ) -> None:
        self.memory = memory_of(memory)
        self._conversation_id, self._user_id, self._policy = conversation_id, user_id, policy

    def get_ordering(self) -> CapabilityOrdering:
        """First, so that the others' changes to a request are made to the context."""
        return CapabilityOrdering(position="outermost")

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return self._conversation_id or self.memory.conversation_id

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        user_id = self._user_id if ctx.user_id is None else ctx.user_id
        link = Link(
            self.memory, ctx.conversation_id, "openai-chat", user_id=user_id, policy=self._policy
        )
        capability = copy(self)
        capability._mirror = PydanticMirror(link, None)
        return capability

    async def before_run(self, ctx: RunContext[Any]) -> None:
        """Stand in for `message_history`, where the agent finds its open calls and loaded tools."""
        if ctx.messages or not (past := await asyncio.to_thread(self._past, ctx)):
            return
        assert ctx.agent
        model = ctx.model if isinstance(ctx.model, Model) else None
        # The agent writes its system prompt only into an empty history.
        prompt = await ctx.agent.system_prompt_parts(
            deps=ctx.deps, model=model, prompt=ctx.prompt, usage=ctx.usage
        )
        ctx.messages[:] = _joined(prompt, past)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        instructions = request_context.model_request_parameters.instruction_parts or []
        prompt = _prompt(ctx.messages)
        self._mirror.link.make_room("\n\n".join(p.content for p in [*prompt, *instructions]))
        shown = await asyncio.to_thread(self._context, ctx.messages)
        request_context.messages = _joined(prompt, shown)
        return request_context

    async def after_run(
        self, ctx: RunContext[Any], *, result: AgentRunResult[Any]
    ) -> AgentRunResult[Any]:
        await asyncio.to_thread(self._mirror.save, _turns(result.all_messages()), finished=True)
        return result

    def _past(self, ctx: RunContext[Any]) -> list[ModelMessage]:
        mirror = self._mirror
        # A request after them closes the calls that were left open, as the agent demands.
        request = [] if ctx.prompt is None else [{"role": "user", "content": "."}]
        context = mirror.link.context(request)
        said = context.messages[: len(context.messages) - len(request)]
        context.messages = [message for message in said if message["role"] != "system"]
        past = mirror.items(context)
        mirror.mark = mirror.key(past[-1]) if past else None
        return past

    def _context(self, messages: Sequence[ModelMessage]) -> list[ModelMessage]:
        unsaved = self._mirror.save(_turns(messages), finished=False)
        return self._mirror.items(self._mirror.link.context(unsaved))


def _prompt(messages: Sequence[ModelMessage]) -> list[Any]:
    parts = messages[0].parts if messages else ()
    return list(takewhile(lambda part: isinstance(part, SystemPromptPart), parts))


def _turns(messages: Sequence[ModelMessage]) -> Iterator[ModelMessage]:
    """All but the prompt, newest first, and split as it is stored."""
    for index in reversed(range(len(messages))):
        message = messages[index]
        if index == 0 and isinstance(message, ModelRequest):
            message = replace(message, parts=message.parts[len(_prompt(messages)) :])
        yield from reversed(split(message))


def _joined(prompt: Sequence[Any], messages: Iterable[ModelMessage]) -> list[ModelMessage]:
    joined: list[ModelMessage] = [ModelRequest(prompt)] if prompt else []
    for message in messages:
        if joined and isinstance(message, ModelRequest) and isinstance(joined[-1], ModelRequest):
            joined[-1] = replace(message, parts=[*joined[-1].parts, *message.parts])
        else:
            joined.append(message)
    return joined
