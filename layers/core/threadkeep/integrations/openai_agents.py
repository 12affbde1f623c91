"""A session for the OpenAI Agents SDK."""

import asyncio
from dataclasses import replace
from typing import Any, cast

from threadkeep.client.options import PolicyLike
from threadkeep.core.entry import Message
from threadkeep.formats.objects import as_messages
from threadkeep.integrations import needs_extra
from threadkeep.integrations.link import Link, MemoryLike, memory_of

with needs_extra("openai-agents"):
    from agents import RunConfig, SessionSettings, TResponseInputItem
    from agents.memory.session import await_session_mutation
    from agents.run_config import CallModelData, ModelInputData


class ThreadkeepSession:
    """Use it as `Runner.run(agent, text, session=session, run_config=session.run_config())`.

    The SDK reads a session once a run. The run config bounds each model call within the run.
    """

    session_settings: SessionSettings | None = None

    def __init__(
        self,
        session_id: str,
        memory: MemoryLike = None,
        *,
        user_id: str | None = None,
        policy: PolicyLike | None = None,
    ) -> None:
        self.session_id, self.memory = session_id, memory_of(memory)
        self._link = Link(
            self.memory, session_id, "openai-responses", user_id=user_id, policy=policy
        )
        if self._link.asks_for_reserve:  # with no run config, the instructions are never known
            self._link.make_room("")
        self._known: list[object] | None = None
        """Outlines of the context that the run began with, and of what it has added."""

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The context. With a limit, the newest items as stored: the SDK checks its writes so."""
        if limit is not None:
            return await asyncio.to_thread(self._newest, limit)
        self._link.erasure_token = None  # A run begins here.
        context = await asyncio.to_thread(self._link.context)
        items, open_calls = context.messages, {call.id for call in context.report.open_calls}
        # The SDK drops a call that has no result.
        self._known = [_outline(item) for item in items if item.get("call_id") not in open_calls]
        return cast("list[TResponseInputItem]", items)

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        messages = as_messages(items, "items")
        await await_session_mutation(asyncio.to_thread(self._link.save, messages))
        if messages and messages[-1].get("role") == "assistant":  # The run is over.
            self._link.erasure_token = None
        if self._known is not None:
            self._known += map(_outline, messages)

    async def pop_item(self) -> TResponseInputItem | None:
        self._known = None
        return await await_session_mutation(asyncio.to_thread(self._pop))

    async def clear_session(self) -> None:
        self._known = self._link.erasure_token = None
        await await_session_mutation(asyncio.to_thread(self._link.chat.clear))

    def run_config(self, config: RunConfig | None = None) -> RunConfig:
        """A copy of `config` that keeps every model call in budget, before its own filter."""
        config = config or RunConfig()
        own = config.call_model_input_filter

        async def bounded(call: CallModelData[Any]) -> ModelInputData:
            data = await asyncio.to_thread(self._bounded, call.model_data)
            filtered = own(replace(call, model_data=data)) if own else data
            return filtered if isinstance(filtered, ModelInputData) else await filtered

        return replace(config, call_model_input_filter=bounded)

    def _bounded(self, data: ModelInputData) -> ModelInputData:
        items, known = as_messages(data.input, "input"), self._known
        self._link.make_room(data.instructions or "")
        if known is not None and [*map(_outline, items[: len(known)])] == known:
            shown = self._link.context(items[len(known) :]).messages
        else:
            # A handoff's filter or a callback chose these items: nothing else may come back.
            shown = self._link.chat.turn(history=items).messages
        return ModelInputData(
            input=cast("list[TResponseInputItem]", shown), instructions=data.instructions
        )

    def _newest(self, limit: int) -> list[Any]:
        chat = self._link.chat
        stored = list(chat.messages(order="desc", limit=max(limit, 0)))
        if all(record.format == chat.format for record in stored):
            return [record.message for record in reversed(stored)]
        return chat.context(strategy="trim_last", max_messages=limit).messages[-limit:]

    def _pop(self) -> TResponseInputItem | None:
        for stored in self._link.chat.messages(order="desc", limit=1):
            self._link.chat.erase_message(stored.seq)
            return cast("TResponseInputItem", stored.message)
        return None


def _outline(item: Message) -> object:
    """What an item says, without the ids and marks that the SDK changes on the way."""
    return [item.get(name) for name in ("role", "content", "call_id", "arguments", "output")]
