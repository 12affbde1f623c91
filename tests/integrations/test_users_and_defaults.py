"""An adapter reaches only its own user's conversations, and its defaults overwrite nothing."""

import asyncio

import agents
import pytest
from peargent import HistoryConfig

from tests.integrations import frameworks
from tests.integrations.support import ask
from threadkeep import Conflict, Memory
from threadkeep.integrations.langchain import ThreadkeepMiddleware
from threadkeep.integrations.openai_agents import ThreadkeepSession
from threadkeep.integrations.peargent import ThreadkeepHistory
from threadkeep.integrations.pydantic_ai import ThreadkeepCapability
from threadkeep.integrations.strands import ThreadkeepSessionManager

SECRET = {"role": "user", "content": "SECRET"}


def openai_agents(memory, bot, id, **options):
    session = ThreadkeepSession(id, memory, **options)
    agent = frameworks.sdk_agent(bot)
    asyncio.run(agents.Runner.run(agent, ask(1), session=session, run_config=session.run_config()))


def langchain(memory, bot, id, **options):
    middleware = ThreadkeepMiddleware(memory, id, **options)
    frameworks.langchain_agent(middleware).invoke({"messages": ask(1)})


def pydantic_ai(memory, bot, id, **options):
    frameworks.pydantic_agent(ThreadkeepCapability(memory, id, **options)).run_sync(ask(1))


def strands(memory, bot, id, **options):
    frameworks.strands_agent(ThreadkeepSessionManager(id, memory, **options))(ask(1))


def peargent(memory, bot, id, **options):
    history = ThreadkeepHistory(memory, id, **options)
    frameworks.peargent_agent(bot, HistoryConfig(True, store=history)).run(ask(1))


every_adapter = pytest.mark.parametrize(
    "run", [openai_agents, langchain, pydantic_ai, strands, peargent]
)


@pytest.fixture
def memory(bot):
    defaults = {"max_tokens": 9000, "reserve_tokens": 100, "ttl_seconds": 600}
    with Memory("memory://", policy=defaults, worker=False) as memory:
        yield memory


@pytest.fixture
def unchanged(memory):
    """Ada has the conversation `shed`, which the test must leave as it is."""
    memory.conversation("shed", user_id="ada").append(SECRET)
    before = list(memory.export("shed"))
    yield
    assert list(memory.export("shed")) == before


@every_adapter
def test_a_run_on_another_users_conversation_is_refused(run, memory, bot, unchanged):
    with pytest.raises(Conflict, match="another user"):
        run(memory, bot, "shed", user_id="bob")

    assert bot.requests == []


@every_adapter
@pytest.mark.parametrize("id", ["shed", "shed:1"])
def test_a_guests_conversation_is_claimed_and_every_call_names_the_user(
    run, id, memory, bot, monkeypatch
):
    memory.conversation(id).append(SECRET)
    named, call = set(), Memory.call

    def noting(self, operation, fields):
        named.add(fields.get("user_id"))
        return call(self, operation, fields)

    monkeypatch.setattr(Memory, "call", noting)

    run(memory, bot, id, user_id="bob")

    assert named == {"bob"}
    assert "SECRET" in bot.last
    assert memory.conversation(id).status().user_id == "bob"


@pytest.mark.parametrize(
    "use",
    [
        lambda session: session.get_items(),
        lambda session: session.get_items(5),
        lambda session: session.add_items([SECRET]),
        lambda session: session.pop_item(),
        lambda session: session.clear_session(),
    ],
)
def test_no_method_of_a_session_reaches_another_user(use, memory, unchanged):
    with pytest.raises(Conflict, match="another user"):
        asyncio.run(use(ThreadkeepSession("shed", memory, user_id="bob")))


@pytest.mark.parametrize(
    "use",
    [
        lambda history: history.use_thread("shed"),
        lambda history: history.get_thread(),
        lambda history: history.get_messages(),
        lambda history: history.add_user_message("Hi"),
        lambda history: history.delete_message("1"),
        lambda history: history.trim_messages("last", 0),
        lambda history: history.summarize_messages(None),
        lambda history: history.delete_thread("shed"),
    ],
)
def test_no_method_of_a_history_reaches_another_user(use, memory, unchanged):
    history = ThreadkeepHistory(memory, "shed", user_id="bob")

    with pytest.raises(Conflict, match="another user"):
        use(history)

    assert history.list_threads() == []


@every_adapter
def test_a_conversations_own_policy_outlasts_a_run(run, memory, bot):
    own = {"max_tokens": 5000, "reserve_tokens": 700, "ttl_seconds": None}
    own |= {"strategy": "trim_last", "max_messages": 50}
    memory.conversation("shed").append(SECRET, policy=own)

    run(memory, bot, "shed")

    assert memory.conversation("shed").status().policy.model_dump(include=set(own)) == own


@every_adapter
@pytest.mark.parametrize("id", ["shed", "shed:1"])
def test_the_defaults_and_the_prompts_reserve_reach_a_new_conversation(run, id, memory, bot):
    run(memory, bot, id)

    policy = memory.conversation(id).status().policy
    assert (policy.max_tokens, policy.ttl_seconds) == (9000, 600)
    assert policy.reserve_tokens > 200
    assert memory.policy.reserve_tokens == 100


@every_adapter
def test_the_prompt_counts_though_the_conversations_own_reserve_is_smaller(run, memory, bot):
    history = [{"role": role, "content": "Nice day."} for role in ("user", "assistant") * 200]
    own = {"max_tokens": 1500, "reserve_tokens": 0, "strategy": "trim_last", "max_messages": None}
    memory.conversation("shed").append(history, policy=own)

    run(memory, bot, "shed")

    bot.check(1500)


def test_a_new_peargent_thread_takes_the_default_expiry(memory):
    history = ThreadkeepHistory(memory)

    assert memory.conversation(history.create_thread()).status().policy.ttl_seconds == 600
