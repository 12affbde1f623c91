import base64
import json

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelRetryMiddleware,
    PIIMiddleware,
    wrap_model_call,
)
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from tests.integrations.frameworks import THREAD, langchain_agent
from tests.integrations.support import PNG, POLICY, ask, both_ways, turn
from tests.support.histories import step, user
from threadkeep import ConfigurationError
from threadkeep.integrations.langchain import ThreadkeepMiddleware


@pytest.fixture
def ours(place):
    return lambda: ThreadkeepMiddleware(place.memory, policy=POLICY)


def shown(middleware, messages):
    """The messages that the model is given for this input."""
    seen = []

    @wrap_model_call
    def watch(request, handler):
        seen.extend(request.messages)
        return handler(request)

    agent = create_agent(FakeListChatModel(responses=["Fine."]), middleware=[middleware, watch])
    agent.invoke({"messages": messages}, THREAD)
    return seen


@both_ways
def test_an_interrupt_and_its_resume_store_the_edited_call_once(place, bot, ours):
    saver = InMemorySaver()

    def agent():
        review = HumanInTheLoopMiddleware({"stock": True})
        return langchain_agent(ours(), review, checkpointer=saver)

    assert "__interrupt__" in agent().invoke({"messages": ask(1, 2)}, THREAD)
    agent().invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    place.restart()
    edit = {"type": "edit", "edited_action": {"name": "stock", "args": {"item": "ITEM-1/7"}}}
    agent().invoke(Command(resume={"decisions": [edit]}), THREAD)
    agent().invoke({"messages": ask(2, 0)}, THREAD)

    assert place.said() == [*turn(1)[:2], "STOCK of ITEM-1/7", "ANSWER for ITEM-1", *turn(2, 0)]
    bot.check()


def test_history_that_a_checkpointer_already_held_is_taken_in_once(place, bot, ours):
    saver = InMemorySaver()
    for number, middleware in enumerate([(), (), [ours()], [ours()], (), [ours()]]):
        langchain_agent(*middleware, checkpointer=saver).invoke({"messages": ask(number)}, THREAD)

    assert place.said() == [said for number in range(6) for said in turn(number)]


def test_a_checkpointer_does_not_bring_back_a_cleared_conversation(place, bot, ours):
    agent = langchain_agent(ours(), checkpointer=InMemorySaver())
    agent.invoke({"messages": ask(1)}, THREAD)
    place.memory.conversation("shed").clear()
    agent.invoke({"messages": ask(2)}, THREAD)

    assert place.said() == turn(2)


def test_as_a_node_of_a_checkpointed_graph_it_stores_each_message_once(place, bot, ours):
    graph = StateGraph(MessagesState).add_node("agent", langchain_agent(ours()))
    graph = graph.add_edge(START, "agent").compile(InMemorySaver())
    for number in range(5):
        graph.invoke({"messages": ask(number, 2)}, THREAD)

    assert place.said() == [said for number in range(5) for said in turn(number, 2)]
    bot.check()


def test_a_caller_who_resends_the_history_and_a_prompt_doubles_neither(place, ours):
    messages = [{"role": "system", "content": "Be brief."}]
    for _ in range(3):
        messages.append({"role": "user", "content": "Again."})
        seen = shown(ours(), messages)
        assert [message.text for message in seen] == [message["content"] for message in messages]
        messages.append({"role": "assistant", "content": "Fine."})

    assert [message["content"] for message in place.history()] == ["Again.", "Fine."] * 3


def test_a_retried_model_call_stores_its_step_once(place, bot, ours):
    bot.fail_at = 2
    retry = ModelRetryMiddleware(retry_on=(Exception,), initial_delay=0, jitter=False)
    langchain_agent(retry, ours()).invoke({"messages": ask(1)}, THREAD)

    assert place.said() == turn(1)
    assert len(place.history()) == 4


def test_what_other_middleware_redacts_is_never_stored(place, bot, ours):
    agent = langchain_agent(ours(), PIIMiddleware("email"))
    agent.invoke({"messages": f"{ask(1)} Tell ada@example.com"}, THREAD)

    assert "REDACTED" in json.dumps(place.history())
    assert "ada@example.com" not in json.dumps(place.history())


def signed_turn():
    image = {"type": "image", "base64": base64.b64encode(PNG).decode(), "mime_type": "image/png"}
    thinking = {"type": "thinking", "thinking": "A rake, it seems.", "signature": "SIG"}
    use = {"type": "tool_use", "id": "toolu_1", "name": "stock", "input": {"item": "rake"}}
    return [
        HumanMessage([{"type": "text", "text": "What is this?"}, image], id="1", name="ada"),
        AIMessage(
            [thinking, use],
            id="2",
            tool_calls=[{"id": "toolu_1", "name": "stock", "args": {"item": "rake"}}],
            response_metadata={"model_provider": "anthropic"},
        ),
        ToolMessage("None.", id="3", tool_call_id="toolu_1", status="error", artifact={"n": 0}),
    ]


@both_ways
def test_messages_come_back_as_they_were_and_an_image_is_stored_once(place):
    shown(ThreadkeepMiddleware(place.memory), signed_turn())
    place.restart()

    assert shown(ThreadkeepMiddleware(place.memory), "Thanks")[:3] == signed_turn()
    assert json.dumps(place.history()).count(base64.b64encode(PNG).decode()) == 1
    converted = place.memory.conversation("shed").context(format="anthropic").messages
    assert base64.b64decode(converted[0]["content"][1]["source"]["data"]) == PNG


def test_signed_thinking_is_left_out_once_what_preceded_it_is_cut(place):
    middleware = ThreadkeepMiddleware(
        place.memory, policy={"max_messages": 7, "strategy": "trim_last"}
    )
    shown(middleware, "First")
    shown(middleware, signed_turn())
    assert "SIG" in str(shown(middleware, "Third"))

    seen = str(shown(middleware, "Fourth"))

    assert "toolu_1" in seen
    assert "SIG" not in seen


def test_a_huge_result_is_shortened_for_the_model_and_stored_whole(place, bot, ours):
    def stock(item: str) -> str:
        """Look up an item."""
        return f"STOCK of {item} " + "row of seeds " * 5000

    langchain_agent(ours(), tool=stock).invoke({"messages": ask(1)}, THREAD)

    bot.check()
    assert place.history()[2]["content"] == stock("ITEM-1/1")


def test_the_ids_come_with_the_run_and_a_run_without_one_is_refused(place, bot, ours):
    agent = langchain_agent(ours())
    agent.invoke({"messages": ask(1, 0)}, {"configurable": {"thread_id": 7, "user_id": "ada"}})
    agent.invoke({"messages": [SystemMessage("Be brief."), ask(2, 0)]}, THREAD)

    assert "ITEM-1" not in bot.last
    status = place.memory.conversation("7").status()
    assert (status.user_id, status.message_count) == ("ada", 2)
    assert status.policy.reserve_tokens > 100
    with pytest.raises(ConfigurationError, match="thread_id"):
        agent.invoke({"messages": ask(3)})


@pytest.mark.parametrize("responses", [False, True])
def test_a_chats_own_list_of_requests_and_answers_is_stored_once(place, bot, responses):
    middleware = ThreadkeepMiddleware(place.memory, policy=POLICY)
    agent, said = langchain_agent(middleware, responses=responses), []

    for number in range(3):
        said.append(("user", ask(number, number)))
        said.append(("assistant", agent.invoke({"messages": said}, THREAD)["messages"][-1].text))

    assert place.said() == [*turn(0, 0), *turn(1, 1), *turn(2, 2)]


def test_signed_thinking_is_left_out_once_a_result_before_it_is_a_stub(place):
    middleware = ThreadkeepMiddleware(place.memory, policy={"max_tokens": 16_000})
    chat = place.memory.conversation("shed")
    chat.append([user("Read it."), *step("a", text="row of seeds " * 2_000)])
    shown(middleware, signed_turn())
    assert "SIG" in str(shown(middleware, "Third"))

    for id in "bcd":
        chat.append([user("Read more."), *step(id, text="row of seeds " * 1_000)])
    seen = str(shown(middleware, "Fourth"))

    assert "left out" in seen
    assert "Read it." in seen
    assert "The user said" not in seen
    assert "SIG" not in seen
