"""Where Peargent has to ask the history, and has no hook for it.

An agent reads its whole thread once a run, or not at all when it streams, and works out what is
new by counting. So a few of its methods are wrapped. With any other history they run as they were.
"""

from collections.abc import Callable
from copy import copy
from functools import wraps
from typing import Any

from peargent import Agent, HistoryConfig, Pool  # type: ignore[import-untyped]

from threadkeep.core.entry import Message
from threadkeep.core.tokens import count_text
from threadkeep.integrations.peargent import store
from threadkeep.integrations.peargent.history import ThreadkeepHistory


class _Run:
    """One run of an agent. The agent's `temporary_memory` holds this run's messages alone."""

    def __init__(self, agent: Agent) -> None:
        history: ThreadkeepHistory = agent.history
        self.memory = agent.temporary_memory
        self._link = history.store.link(history.thread_for(agent), agent.name)
        self._saved = 0
        self._handed: list[Message] = []
        self._relay: _Relay | None = vars(agent).get("_threadkeep_relay")
        if self._relay and (said := self._relay.take(self.memory[0]["content"])):
            self._saved = 1  # by the pool. Another agent's reply is shown again, as the request.
            self._handed = store.write("user", said["content"]) if said["role"] != "user" else []

    def make_room(self, *frames: str) -> None:
        """For the longest of the prompts without their messages, so that the budget holds still."""
        self._link.make_room(max(frames, key=count_text))

    def context(self) -> list[dict[str, str]]:
        self.save()
        unsaved, self._handed = self._handed or self._unsaved(), []
        return store.spoken(self._link.context(unsaved).messages)

    def save(self) -> None:
        """A request is saved with its first answer."""
        if len(self.memory) > 1:
            self._link.save(self._unsaved())
            self._saved = len(self.memory)
            if self._relay:
                self._relay.replied = self.memory[-1]["content"]

    def retry(self) -> None:
        """A retry for structured output writes its prompt straight from `temporary_memory`."""
        self.memory[:] = self.context()
        self._saved = len(self.memory)

    def _unsaved(self) -> list[Message]:
        items = self.memory[self._saved :]
        return [message for item in items for message in store.write(item["role"], item["content"])]


class _Relay:
    """Takes a pool's messages, so that what the pool and its agents both see is stored once."""

    def __init__(self, pool: Pool) -> None:
        self._state, self._history = pool.state, pool.history
        self._said: Message | None = None
        self.replied: Any = None

    def take(self, request: str) -> Message | None:
        """The pool's last message, if this is an agent's run on it."""
        said, self._said = self._said, None
        return said if said and said["content"] == request else None

    def add_user_message(self, content: str) -> None:
        chat = self._history.store.chat(self._history.thread_for())
        context = chat.append(store.write("user", content), context=True).context
        assert context
        # A router reads this list, which would otherwise grow, and be empty after a restart.
        self._state.history[:] = [
            {**item, "agent": None} for item in store.spoken(context.messages)
        ]
        self._said, self.replied = {"role": "user", "content": content}, None

    def add_assistant_message(self, content: str, agent: str | None = None) -> None:
        if content != self.replied:
            self._history.add_assistant_message(content, agent)
        self._said, self.replied = {"role": "assistant", "content": content}, None


def _run_of(agent: Agent) -> _Run:
    run: _Run | None = vars(agent).get("_threadkeep_run")
    if run is None or run.memory is not agent.temporary_memory:
        run = agent._threadkeep_run = _Run(agent)
    return run


def _initial_prompt(build: Callable[..., str], agent: Agent, request: str) -> str:
    run = _run_of(agent)
    try:
        agent.temporary_memory = []
        follow_up = Agent._render_follow_up_prompt.__wrapped__(agent, "", bool(agent.tools))
        run.make_room(build(agent, request), follow_up)
        agent.temporary_memory = run.context()
        return build(agent, request)
    finally:
        agent.temporary_memory = run.memory


def _follow_up_prompt(
    render: Callable[..., str], agent: Agent, conversation_history: str, has_tools: bool
) -> str:
    said = _run_of(agent).context()
    lines = (f"{item['role'].capitalize()}: {item['content']}" for item in said)
    return render(agent, "\n".join(lines), has_tools)


def _add_to_memory(add: Callable[..., None], agent: Agent, role: str, content: Any) -> None:
    add(agent, role, content)
    if role == "user" and len(agent.temporary_memory) > 1:
        _run_of(agent).retry()


def _wrap_agent(name: str, ours: Callable[..., Any]) -> None:
    original = getattr(Agent, name)

    @wraps(original)
    def method(agent: Agent, *args: Any, **kwargs: Any) -> Any:
        if isinstance(agent.history, ThreadkeepHistory):
            return ours(original, agent, *args, **kwargs)
        return original(agent, *args, **kwargs)

    setattr(Agent, name, method)


def install() -> None:
    _wrap_agent("_load_history_into_memory", lambda _, agent: None)
    _wrap_agent("_sync_to_history", lambda _, agent: _run_of(agent).save())
    _wrap_agent("_build_initial_prompt", _initial_prompt)
    _wrap_agent("_render_follow_up_prompt", _follow_up_prompt)
    _wrap_agent("_add_to_memory", _add_to_memory)
    create_history, make_pool = HistoryConfig.create_history, Pool.__init__

    @wraps(create_history)
    def configured(config: HistoryConfig) -> Any:
        if isinstance(config.store, ThreadkeepHistory):
            config.store.configure(config)
        return create_history(config)

    @wraps(make_pool)
    def relayed(pool: Pool, *args: Any, **kwargs: Any) -> None:
        make_pool(pool, *args, **kwargs)
        if isinstance(pool.history, ThreadkeepHistory):
            relay = pool.state.history_manager = _Relay(pool)
            # Copies, since the same agents may serve other users' pools.
            for name, agent in pool.agents_dict.items():
                if agent.history in (None, pool.history):
                    member = pool.agents_dict[name] = copy(agent)
                    member.history, member._threadkeep_relay = pool.history, relay

    HistoryConfig.create_history, Pool.__init__ = configured, relayed
