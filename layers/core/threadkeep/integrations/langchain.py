"""Middleware for LangChain's `create_agent`, alone or as a node of a LangGraph graph."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from itertools import takewhile
from typing import Annotated, Any, NotRequired
from uuid import uuid4

from pydantic_core import to_jsonable_python

from threadkeep.client.options import PolicyLike
from threadkeep.core.entry import Message
from threadkeep.core.errors import ConfigurationError
from threadkeep.formats import shapes
from threadkeep.integrations import envelope, needs_extra
from threadkeep.integrations.link import Link, MemoryLike, memory_of
from threadkeep.integrations.mirror import Mirror

with needs_extra("langchain"):
    from langchain.agents.middleware.types import (
        AgentMiddleware,
        AgentState,
        ExtendedModelResponse,
        ModelRequest,
        ModelResponse,
        PrivateStateAttr,
    )
    from langchain_core import messages as lc
    from langgraph.config import get_config
    from langgraph.runtime import Runtime
    from langgraph.types import Command

_FRAMEWORK = "langchain"
_SIGNED = ("thinking", "redacted_thinking", "reasoning_content")
_MEDIA = ("image", "audio", "video", "file")


class _State(AgentState[Any]):
    threadkeep_mark: NotRequired[Annotated[dict[str, Any], PrivateStateAttr]]
    """The conversation, the id of its last stored message, the reserve and the erasure token."""


class ThreadkeepMiddleware(AgentMiddleware[_State, Any, Any]):
    """Put it first among the middleware, so that the others see the context that it supplies.

    `conversation_id` and `user_id` are for runs whose `configurable` has no `thread_id` or
    `user_id`.
    """

    state_schema = _State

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

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        request, update = self._prepare(request)
        return ExtendedModelResponse(handler(request), Command(update=update))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ExtendedModelResponse[Any]:
        request, update = await asyncio.to_thread(self._prepare, request)
        return ExtendedModelResponse(await handler(request), Command(update=update))

    def after_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any]:
        mirror = self._mirror(state)
        reserved = state.get("threadkeep_mark", {}).get("reserved")
        if reserved is not None:
            mirror.link.reserve(reserved)
        mirror.save(_turns(state["messages"]), finished=True)
        mirror.link.erasure_token = None
        return mirror.update(reserved)

    async def aafter_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any]:
        return await asyncio.to_thread(self.after_agent, state, runtime)

    def _prepare(self, request: ModelRequest[Any]) -> tuple[ModelRequest[Any], dict[str, Any]]:
        """A reply is stored only at the next call, when reviews and redactions are done with it."""
        mirror, opening = self._mirror(request.state), _opening(request.messages)
        prompts = [request.system_message, *opening]
        reserved = mirror.link.make_room("\n\n".join(prompt.text for prompt in prompts if prompt))
        unsaved = mirror.save(_turns(request.messages), finished=False)
        shown: list[Any] = [*opening, *mirror.items(mirror.link.context(unsaved))]
        return request.override(messages=shown), mirror.update(reserved)

    def _mirror(self, state: Any) -> "_Mirror":
        run = get_config().get("configurable", {})
        conversation_id, user_id = run.get("thread_id"), run.get("user_id")
        link = Link(
            self.memory,
            self._conversation_id if conversation_id is None else str(conversation_id),
            "openai-chat",
            user_id=self._user_id if user_id is None else str(user_id),
            policy=self._policy,
        )
        if link.chat.id is None:
            raise ConfigurationError(
                'name the conversation: run with {"configurable": {"thread_id": …}}, or give '
                "ThreadkeepMiddleware a conversation_id",
                "conversation_id",
            )
        mark = state.get("threadkeep_mark", {})
        if mark.get("id") != link.chat.id:
            return _Mirror(link, None)
        if state["messages"] and state["messages"][-1].type != "human":  # The same run goes on.
            link.erasure_token = mark.get("erasure_token")
        return _Mirror(link, mark["message"])


class _Mirror(Mirror[lc.BaseMessage]):
    def update(self, reserved: int | None) -> dict[str, Any]:
        mark = {"id": self.link.chat.id, "message": self.mark, "reserved": reserved}
        return {"threadkeep_mark": mark | {"erasure_token": self.link.erasure_token}}

    def key(self, item: lc.BaseMessage) -> str:
        item.id = item.id or str(uuid4())  # as the graph does, when it takes the message in
        return item.id

    def write(self, item: lc.BaseMessage) -> Message:
        if isinstance(item, lc.BaseMessageChunk):
            item = lc.message_chunk_to_message(item)
        fields = {name: value for name, value in item if value or name == "content"}
        inner = to_jsonable_python(fields, bytes_mode="base64", inf_nan_mode="null", fallback=str)
        return envelope.pack(_outer(item), _FRAMEWORK, inner, _hidden(item))

    def read(self, message: Message) -> lc.BaseMessage:
        if inner := envelope.unpack(message, _FRAMEWORK):
            return lc.messages_from_dict([{"type": inner["type"], "data": inner}])[0]
        content = message.get("content") or ""
        match message["role"]:
            case "assistant":
                calls = [call for call in message.get("tool_calls") or () if "function" in call]
                return lc.AIMessage(content, tool_calls=[*map(_read_call, calls)])
            case "tool":
                return lc.ToolMessage(content, tool_call_id=message["tool_call_id"])
            case "system" | "developer":
                return lc.SystemMessage(content)
        return lc.HumanMessage(content)

    def without_signed_thinking(self, item: lc.BaseMessage) -> lc.BaseMessage:
        if isinstance(item.content, list):
            item.content = [b for b in item.content if shapes.loose(b, "type") not in _SIGNED]
        return item


def _opening(messages: Sequence[lc.BaseMessage]) -> list[lc.BaseMessage]:
    """System messages that open the input belong to the prompt."""
    return list(takewhile(lambda message: isinstance(message, lc.SystemMessage), messages))


def _turns(messages: Sequence[lc.BaseMessage]) -> Iterator[lc.BaseMessage]:
    """All but the prompt and its repeats, newest first."""
    prompts = [message.content for message in _opening(messages)]
    return (m for m in reversed(messages) if m.type != "system" or m.content not in prompts)


def _outer(message: lc.BaseMessage) -> Message:
    if isinstance(message, lc.AIMessage):
        blocks: list[Any] = message.content_blocks
        calls: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
        # What a provider's own tools found goes back to the model, so it counts as its reasoning.
        thoughts = (
            shapes.loose(block, "reasoning")
            if block["type"] == "reasoning"
            else shapes.readable(block)
            for block in blocks
            if block["type"] not in ("text", "tool_call", "invalid_tool_call")
        )
        return envelope.reply(
            str(message.text),
            [envelope.tool_call(call["id"], call["name"] or "", call["args"]) for call in calls],
            "\n".join(filter(None, thoughts)),
        )
    if isinstance(message, lc.SystemMessage):
        return {"role": "system", "content": str(message.text)}
    content: Any = message.content
    if not isinstance(content, str):
        content = [*map(_outer_block, message.content_blocks)] or ""
    if isinstance(message, lc.ToolMessage):
        return {"role": "tool", "tool_call_id": message.tool_call_id, "content": content}
    return {"role": "user", "content": content}


def _hidden(message: lc.BaseMessage) -> int:
    blocks = message.content_blocks if isinstance(message, lc.AIMessage) else []
    thoughts = (block for block in blocks if block["type"] == "reasoning")
    return sum(len(shapes.loose(block, "extras", "encrypted_content")) for block in thoughts)


def _outer_block(block: Any) -> Message:
    if block["type"] in _MEDIA:
        mime = block.get("mime_type") or block["type"]
        return envelope.media_block(mime, url=block.get("url", ""), data=block.get("base64", ""))
    return envelope.text_block(block.get("text") or shapes.readable(block))


def _read_call(call: Message) -> lc.ToolCall:
    arguments = shapes.as_object(call["function"]["arguments"], "input")
    return lc.ToolCall(id=call["id"], name=call["function"]["name"], args=arguments)
