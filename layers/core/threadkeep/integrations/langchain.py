"""Middleware for LangChain's `create_agent`, alone or as a node of a LangGraph graph."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from itertools import dropwhile, takewhile
from typing import Annotated, Any, NotRequired
from uuid import uuid4

from pydantic_core import to_jsonable_python

from threadkeep.client.options import PolicyLike
from threadkeep.core.entry import Message
from threadkeep.core.errors import ConfigurationError, Conflict
from threadkeep.formats import shapes
from threadkeep.integrations import envelope, needs_extra
from threadkeep.integrations.message_sync import MessageSync
from threadkeep.integrations.session import AdapterSession, MemoryLike, memory_of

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


class _MiddlewareState(AgentState[Any]):
    threadkeep_mark: NotRequired[Annotated[dict[str, Any], PrivateStateAttr]]
    """The conversation's id, its last stored message's id, the reserve and the erasure token.

    Checkpointers store this, so its name and its keys must not change.
    """


class ThreadkeepMiddleware(AgentMiddleware[_MiddlewareState, Any, Any]):
    """Stores an agent's messages and gives each model call a context that fits the budget.

    Put it first among the middleware, so that the others see the context that it supplies.
    `conversation_id` and `user_id` are used by runs whose `configurable` has no `thread_id` or
    `user_id`.
    """

    state_schema = _MiddlewareState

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

    def after_agent(self, state: _MiddlewareState, runtime: Runtime[Any]) -> dict[str, Any]:
        sync = self._resume_sync(state)
        reserved = state.get("threadkeep_mark", {}).get("reserved")
        if reserved is not None:
            sync.session.reserve(reserved)
        sync.save(_history_newest_first(state["messages"]), finished=True)
        sync.session.erasure_token = None
        return sync.state_update(reserved)

    async def aafter_agent(self, state: _MiddlewareState, runtime: Runtime[Any]) -> dict[str, Any]:
        return await asyncio.to_thread(self.after_agent, state, runtime)

    def _prepare(self, request: ModelRequest[Any]) -> tuple[ModelRequest[Any], dict[str, Any]]:
        """Save new messages, and return the request with a context and the update for the state.

        A reply is stored only at the next call, after other middleware has reviewed or redacted it.
        """
        sync = self._resume_sync(request.state)
        opening = _leading_system_messages(request.messages)
        prompts = [request.system_message, *opening]
        reserved = sync.session.reserve_for_prompt(
            "\n\n".join(prompt.text for prompt in prompts if prompt)
        )
        unsaved = sync.save(_history_newest_first(request.messages), finished=False)
        shown: list[Any] = [*opening, *sync.from_context(sync.session.context(unsaved))]
        return request.override(messages=shown), sync.state_update(reserved)

    def _resume_sync(self, state: Any) -> "_LangChainSync":
        """Return a sync for this run's conversation, resumed from the graph's state."""
        run = get_config().get("configurable", {})
        conversation_id, user_id = run.get("thread_id"), run.get("user_id")
        session = AdapterSession(
            self.memory,
            self._conversation_id if conversation_id is None else str(conversation_id),
            "openai-chat",
            user_id=self._user_id if user_id is None else str(user_id),
            policy=self._policy,
        )
        if session.chat.id is None:
            raise ConfigurationError(
                'name the conversation: run with {"configurable": {"thread_id": …}}, or give '
                "ThreadkeepMiddleware a conversation_id",
                "conversation_id",
            )
        saved = state.get("threadkeep_mark", {})
        if saved.get("id") != session.chat.id:
            return _LangChainSync(session, None)
        session.erasure_token = saved.get("erasure_token")
        sync = _LangChainSync(session, saved["message"])
        is_new_run = not state["messages"] or state["messages"][-1].type == "human"
        if is_new_run and session.erasure_token:
            sync.close_unfinished_run(state["messages"])
        return sync


class _LangChainSync(MessageSync[lc.BaseMessage]):
    def close_unfinished_run(self, messages: Sequence[lc.BaseMessage]) -> None:
        """Save what a checkpointer kept of the last run, or skip it if there was an erase since."""
        earlier = list(dropwhile(lambda m: m.type == "human", _history_newest_first(messages)))
        try:
            self.save(earlier, finished=False)
        except Conflict as error:
            if error.param != "erasure_token":
                raise
            self.last_saved_key = self.key(earlier[0])
        self.session.erasure_token = None

    def state_update(self, reserved: int | None) -> dict[str, Any]:
        """Return the state update from which the next step resumes."""
        saved = {"id": self.session.chat.id, "message": self.last_saved_key, "reserved": reserved}
        return {"threadkeep_mark": saved | {"erasure_token": self.session.erasure_token}}

    def key(self, item: lc.BaseMessage) -> str:
        item.id = item.id or str(uuid4())  # The graph assigns missing ids this way too.
        return item.id

    def to_openai(self, item: lc.BaseMessage) -> Message:
        if isinstance(item, lc.BaseMessageChunk):
            item = lc.message_chunk_to_message(item)
        fields = {name: value for name, value in item if value or name == "content"}
        inner = to_jsonable_python(fields, bytes_mode="base64", inf_nan_mode="null", fallback=str)
        return envelope.pack(
            _openai_message(item), _FRAMEWORK, inner, _encrypted_reasoning_length(item)
        )

    def from_openai(self, message: Message) -> lc.BaseMessage:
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
            item.content = [
                b for b in item.content if shapes.optional_string(b, "type") not in _SIGNED
            ]
        return item


def _leading_system_messages(messages: Sequence[lc.BaseMessage]) -> list[lc.BaseMessage]:
    """Return the system messages that open the input. They belong to the prompt."""
    return list(takewhile(lambda message: isinstance(message, lc.SystemMessage), messages))


def _history_newest_first(messages: Sequence[lc.BaseMessage]) -> Iterator[lc.BaseMessage]:
    """Yield the messages newest first, without the prompt and its repeats."""
    prompts = [message.content for message in _leading_system_messages(messages)]
    return (m for m in reversed(messages) if m.type != "system" or m.content not in prompts)


def _openai_message(message: lc.BaseMessage) -> Message:
    """Return the `openai-chat` message with the same content."""
    if isinstance(message, lc.AIMessage):
        blocks: list[Any] = message.content_blocks
        calls: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
        # The results of a provider's built-in tools go back to the model, so count as reasoning.
        thoughts = (
            shapes.optional_string(block, "reasoning")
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
        content = [*map(_openai_block, message.content_blocks)] or ""
    if isinstance(message, lc.ToolMessage):
        return {"role": "tool", "tool_call_id": message.tool_call_id, "content": content}
    return {"role": "user", "content": content}


def _encrypted_reasoning_length(message: lc.BaseMessage) -> int:
    blocks = message.content_blocks if isinstance(message, lc.AIMessage) else []
    thoughts = (block for block in blocks if block["type"] == "reasoning")
    return sum(
        len(shapes.optional_string(block, "extras", "encrypted_content")) for block in thoughts
    )


def _openai_block(block: Any) -> Message:
    if block["type"] in _MEDIA:
        mime = block.get("mime_type") or block["type"]
        return envelope.media_block(mime, url=block.get("url", ""), data=block.get("base64", ""))
    return envelope.text_block(block.get("text") or shapes.readable(block))


def _read_call(call: Message) -> lc.ToolCall:
    arguments = shapes.as_object(call["function"]["arguments"], "input")
    return lc.ToolCall(id=call["id"], name=call["function"]["name"], args=arguments)
