import asyncio

from agents import Agent, RunConfig, Runner, RunState, function_tool, handoff
from agents.extensions.handoff_filters import remove_all_tools
from agents.memory import Session

from tests.client.talk import call, result, user
from tests.integrations.frameworks import sdk_agent
from tests.integrations.support import POLICY, ask, both_ways, stock, turn
from threadkeep import AsyncMemory
from threadkeep.integrations.openai_agents import ThreadkeepSession


def run(agent, input, session, config=None):
    options = {"session": session, "run_config": session.run_config(config), "max_turns": 30}
    return asyncio.run(Runner.run(agent, input, **options))


@both_ways
def test_the_session_lists_pops_and_clears_items_as_stored(place):
    session = ThreadkeepSession("shed", AsyncMemory.of(place.memory))
    items = [{"role": "user", "content": f"Note {number}"} for number in range(1200)]

    async def use():
        assert isinstance(session, Session)
        assert await session.pop_item() is None
        await session.add_items([])
        await session.add_items(items)
        assert await session.get_items(0) == []
        assert await session.pop_item() == items[-1]
        assert await session.get_items(2) == items[-3:-1]
        assert place.history() == items[:-1]
        await session.clear_session()
        assert await session.get_items() == []

    asyncio.run(use())


def test_a_summary_written_during_a_run_reaches_that_run(place, bot):
    def slow_stock(item: str) -> str:
        place.memory.drain()
        return stock(item)

    agent = sdk_agent(bot, function_tool(slow_stock, name_override="stock"))
    session = ThreadkeepSession("shed", place.memory, policy=POLICY)
    run(agent, ask(1), session)
    run(agent, ask(2, 12), session)

    assert "SCRIPTED SUMMARY ITEM-1 ITEM-2" in bot.last


def test_an_approval_is_resumed_by_another_process_with_no_doubles(place, bot):
    def parts():
        agent = sdk_agent(bot, function_tool(stock, needs_approval=True))
        return agent, ThreadkeepSession("shed", place.memory, policy=POLICY)

    agent, session = parts()
    paused = run(agent, ask(1), session).to_state().to_json()
    place.restart()
    agent, session = parts()
    state = asyncio.run(RunState.from_json(agent, paused))
    state.approve(state.get_interruptions()[0])

    assert run(agent, state, session).final_output == "ANSWER for ITEM-1"
    assert place.said() == turn(1)
    bot.check()


def test_what_a_handoff_filters_out_does_not_come_back(place, bot):
    clerk = Agent("clerk", model=sdk_agent(bot).model)
    agent = sdk_agent(bot, handoffs=[handoff(clerk, "stock_clerk", input_filter=remove_all_tools)])
    session = ThreadkeepSession("shed", place.memory, policy=POLICY)
    run(agent, ask(1), session)
    answer = bot.responses

    def hand_over(request):
        status, body = answer(request)
        if request["tools"]:
            body["output"] = [
                {"type": "function_call", "call_id": "h", "name": "stock_clerk", "arguments": "{}"}
            ]
        return status, body

    bot.model.routes["/v1/responses"] = hand_over
    run(agent, ask(2, 0), session)

    assert "ANSWER for ITEM-1" in bot.last
    assert "STOCK of" not in bot.last


def test_a_filter_of_your_own_runs_on_the_context(place, bot):
    def shout(call):
        call.model_data.instructions += " SHOUT."
        return call.model_data

    session = ThreadkeepSession("shed", place.memory, policy=POLICY)
    run(sdk_agent(bot), ask(1), session, RunConfig(call_model_input_filter=shout))

    assert "SHOUT." in bot.last


def test_the_newest_items_of_another_format_come_as_responses_items(place):
    place.memory.conversation("shed").append([user("Hi"), call("c1"), result("c1", "Oslo")])

    items = asyncio.run(ThreadkeepSession("shed", place.memory).get_items(3))

    assert [item.get("type") for item in items[1:]] == ["function_call", "function_call_output"]
