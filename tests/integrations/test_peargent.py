import json

import pytest
from peargent import HistoryConfig, create_history, create_pool
from pydantic import BaseModel

from tests.integrations.frameworks import peargent_agent, peargent_model
from tests.integrations.support import POLICY, ask, both_ways, turn
from tests.support.model import completion
from threadkeep import ConfigurationError
from threadkeep.integrations.peargent import ThreadkeepHistory


@pytest.fixture
def ours(place):
    return lambda thread="shed": ThreadkeepHistory(place.memory, thread, policy=POLICY)


@pytest.mark.parametrize("summariser", ["cheap", None])
def test_the_config_sets_the_policy_and_who_summarises(summariser, place, bot, monkeypatch):
    place.close()
    monkeypatch.delenv("THREADKEEP_MODEL")
    history = ThreadkeepHistory(place.url, "shed")
    model = summariser and peargent_model(bot, summariser)
    agent = peargent_agent(bot, HistoryConfig(True, 6, "summarize", model, history))
    agent.model.model_name = "own"
    with history.memory as memory:
        for number in range(1, 7):
            agent.run(ask(number, 0))
            memory.drain()
        policy = memory.conversation("shed").status().policy
        assert history.get_message_count() == 12

    assert (policy.max_messages, policy.strategy) == (6, "summarize")
    assert {request["model"] for request in bot.summaries} == {summariser or "own"}
    assert "SCRIPTED SUMMARY ITEM-1" in bot.last
    assert "Assistant: ANSWER for ITEM-1" not in bot.last
    assert "Assistant: ANSWER for ITEM-5" in bot.last


def test_a_strategy_that_is_not_offered_is_refused(bot, ours):
    with pytest.raises(ConfigurationError, match="first_last"):
        peargent_agent(bot, HistoryConfig(True, strategy="first_last", store=ours()))


@both_ways
def test_thread_and_message_operations_persist(place, ours):
    history = ours(None)
    empty, thread = history.create_thread(), history.create_thread({"topic": ["seeds"]})
    call = {"name": "stock", "args": {"item": "rake"}, "output": {"left": 3}}
    history.add_user_message("One")
    history.add_user_message("Two", {"source": "web"})
    history.add_tool_message(call, "shed")
    unwanted = history.add_tool_message(call)
    history.add_assistant_message({"rakes": 3}, "shed")
    assert history.delete_message(unwanted.id)
    assert history.trim_messages("last", 3) == 1
    place.restart()

    history = ours(None)
    history.use_thread(thread)
    assert history.get_thread().metadata == {"topic": ["seeds"]}
    assert [
        (m.role, m.content, m.agent, m.tool_call, m.metadata) for m in history.get_messages()
    ] == [
        ("user", "Two", None, None, {"source": "web"}),
        ("tool", {"left": 3}, "shed", call, {}),
        ("assistant", {"rakes": 3}, "shed", None, {}),
    ]
    assert len(place.history(thread)) == 4
    assert sorted(history.list_threads()) == sorted([empty, thread])
    assert history.delete_thread(thread)
    assert history.list_threads() == [empty]
    with pytest.raises(ValueError, match="not found"):
        history.use_thread(thread)


def test_summarising_by_hand_keeps_the_messages(place, bot, ours):
    agent = peargent_agent(bot, ours())
    for number in 1, 2:
        agent.run(ask(number))

    assert "ITEM-1" in agent.history.summarize_messages(agent.model).content
    assert place.said() == [*turn(1), *turn(2)]


def test_a_stream_sees_the_past_and_is_stored(place, bot, ours):
    agent = peargent_agent(bot, ours(None))
    for number in 1, 2:
        assert "".join(agent.stream(ask(number, 0))) == f"ANSWER for ITEM-{number}"

    assert "ANSWER for ITEM-1" in bot.last
    assert place.said(agent.history.current_thread_id) == [*turn(1, 0), *turn(2, 0)]


def test_a_retry_for_structured_output_sees_the_past(place, bot, model, ours):
    class Count(BaseModel):
        rakes: int

    peargent_agent(bot, ours()).run(ask(1, 0))
    model.script += [completion("Three"), completion('{"rakes": 3}')]

    assert peargent_agent(bot, ours(), output_schema=Count).run("How many?").rakes == 3
    assert "ANSWER for ITEM-1" in json.dumps(model.requests[-1])
    assert [message["role"] for message in place.history()] == ["user", "assistant"] * 3


def test_a_pool_stores_each_message_once_under_its_agent(place, bot, ours):
    agents = [peargent_agent(bot, None, name) for name in ("clerk", "owner")]
    pool = create_pool(agents, max_iter=2, history=ours())
    create_pool(agents, history=ours("other"))
    pool.run(ask(1))

    assert "User: ANSWER for ITEM-1" in bot.last
    assert [(m.role, m.agent) for m in ours().get_messages()] == [
        ("user", None),
        ("assistant", "clerk"),
        ("tool", "clerk"),
        ("assistant", "clerk"),
        ("assistant", "owner"),
    ]
    assert place.history("other") == []

    restarted = create_pool(agents, max_iter=1, history=ours())
    restarted.run(ask(2, 0))
    assert restarted.state.history[0]["content"] == ask(1)


def test_an_agent_with_peargents_own_history_runs_as_before(bot):
    agent = peargent_agent(bot, create_history())
    for number in 1, 2:
        agent.run(ask(number))

    assert "ANSWER for ITEM-1" in bot.last
    assert agent.history.get_message_count() == 8
