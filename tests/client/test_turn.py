import asyncio
import inspect
import math
from contextlib import suppress

import pytest

from tests.client.talk import assistant, call, history, result, turns, user
from threadkeep import (
    AsyncConversation,
    AsyncMemory,
    AsyncTurn,
    BudgetTooSmall,
    Conversation,
    InvalidRequest,
    Memory,
    Policy,
    TooLarge,
    Turn,
    Unavailable,
)
from threadkeep.client.options import ContextPolicyOptions
from threadkeep.core.policy import ContextPolicy
from threadkeep.formats import FORMATS
from threadkeep.stores.memory import MemoryStore


def test_a_turn_is_saved_whole_when_its_block_ends(chat):
    chat.append(turns(1))

    with chat.turn("Where?", agent="scout") as turn:
        assert turn.messages == [*turns(1), user("Where?")]
        turn.add(call("c1"), [result("c1", "Oslo")])
        assert turn.messages[-1] == result("c1", "Oslo")
        turn.add("In Oslo.")
        assert history(chat) == turns(1)

    saved = [record.message for record in chat.messages(agent="scout")]
    assert saved == [user("Where?"), call("c1"), result("c1", "Oslo"), assistant("In Oslo.")]
    with pytest.raises(InvalidRequest, match="has ended"):
        turn.add("Too late.")


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt, GeneratorExit])
def test_only_what_was_committed_survives_an_exception(chat, error):
    with suppress(error), chat.turn("Refund me.") as turn:
        turn.add(call("c1"), result("c1", "Refunded"))
        turn.commit()
        turn.add("Done.")
        assert len(turn.messages) == 4
        raise error

    assert history(chat) == [user("Refund me."), call("c1"), result("c1", "Refunded")]


def test_a_handles_budget_holds_through_a_tool_loop_in_a_new_conversation(memory):
    chat = memory.conversation("chat", policy=Policy(max_tokens=1000))

    with chat.turn("Read all.") as turn:
        for n in range(10):
            turn.add(call(f"c{n}"), result(f"c{n}", "word " * 300))
            assert turn.context().tokens <= 1000
            assert user("Read all.") in turn.messages
            assert turn.messages[-1]["tool_call_id"] == f"c{n}"

    assert history(chat)[2::2] == [result(f"c{n}", "word " * 300) for n in range(10)]


def test_the_context_is_loaded_again_only_after_a_change():
    loads = []
    with Memory("memory://", worker=False, window=lambda groups, _: loads.append(1) or groups) as m:
        m.conversation("chat").append(turns(1))
        with m.turn("Hi", conversation_id="chat") as turn:
            assert (len(turn.messages), turn.system, len(loads)) == (3, None, 1)
            turn.add("Hello")
    assert len(loads) == 1


@pytest.mark.parametrize("format", FORMATS)
def test_plain_text_takes_the_conversations_format(memory, format):
    with memory.conversation("chat", format=format).turn("One") as turn:
        turn.add("Two")
    with memory.conversation("chat").turn("Three", system="Be brief.") as turn:
        assert "Be brief." in str(turn.messages[0] if turn.system is None else turn.system)
        turn.add("Four")

    said = [("user", "One"), ("assistant", "Two"), ("user", "Three"), ("assistant", "Four")]
    context = memory.conversation("chat").context()
    assert context.messages == [FORMATS[format].say(*pair) for pair in said]
    assert context.system is None


def test_a_budget_too_small_stops_a_turn_before_the_model_is_called(chat):
    with pytest.raises(BudgetTooSmall), chat.turn("Hello there", max_tokens=2):
        pytest.fail("the block ran")


def test_explicit_history_memory_off_and_no_id_load_and_save_nothing(memory, chat):
    chat.append(user("Stored"))
    cases = [
        (chat.turn("Hi", history=turns(50), max_messages=2, strategy="trim_last"), turns(50)[-1:]),
        (chat.turn("Hi", history=[]), []),
        (chat.turn("Hi", memory=False, recall="Stored"), []),
        (memory.turn("Hi"), []),
    ]

    for turn, before in cases:
        with turn:
            assert turn.messages == [*before, user("Hi")]
            turn.add("Hello")
            turn.commit()
            assert turn.messages[-2:] == [user("Hi"), assistant("Hello")]

    assert [status.message_count for status in memory.conversations()] == [1]
    with pytest.raises(InvalidRequest, match="no conversation id"):
        memory.conversation().append(user("Hi"))


def test_a_default_id_serves_until_a_call_gives_another(make_memory):
    memory = make_memory(conversation_id="usual")

    with memory.turn("One"), memory.turn("Two", conversation_id="other"):
        pass

    assert history(memory.conversation()) == [user("One")]
    assert history(memory.conversation("other")) == [user("Two")]


@pytest.mark.parametrize("make_memory", ["remote"], indirect=True)
def test_a_turn_too_large_to_send_says_so_while_it_can_still_be_committed(chat):
    with chat.turn([user("Hi")] * 1000) as turn:
        with pytest.raises(TooLarge, match="commit"):
            turn.add("Hello")
        turn.commit()
        turn.add("Hello")

    assert chat.status().message_count == 1001


def test_a_bad_message_is_refused_at_once_and_the_rest_of_the_turn_is_saved(chat):
    with chat.turn("Refund me.") as turn:
        turn.add(call("c1"), result("c1", "Refunded"))
        for bad in ({"role": "robot", "content": "Hi"}, None, user(b"Hi")):
            with pytest.raises(InvalidRequest):
                turn.add(bad)

    assert history(chat) == [user("Refund me."), call("c1"), result("c1", "Refunded")]


def test_a_bad_agent_or_policy_stops_a_turn_before_the_model_is_called(memory, chat):
    with pytest.raises(InvalidRequest, match="agent"), chat.turn("Hi", agent="a/b"):
        pytest.fail("the block ran")
    with pytest.raises(InvalidRequest, match="policy"):
        memory.conversation("chat", policy="smart")


class Failing(MemoryStore):
    """Fails the next write of messages, before or after it lands."""

    lands = None

    def insert(self, partition, key, value, **options):
        if self.lands is None or b'"entries"' not in value:
            return super().insert(partition, key, value, **options)
        lands, self.lands = self.lands, None
        if lands:
            super().insert(partition, key, value, **options)
        raise Unavailable("no answer")


@pytest.mark.parametrize("lands", [True, False])
@pytest.mark.parametrize("before", [0, 3])
@pytest.mark.parametrize("reloads", [True, False])
def test_an_embedded_commit_of_unknown_outcome_is_stored_once(lands, before, reloads):
    store, same = Failing(), [user("Again"), assistant("Yes")]
    with Memory(store, worker=False) as memory:
        chat = memory.conversation("chat")
        for _ in range(before):
            chat.append(same)

        with chat.turn("Again") as turn:
            turn.add("Yes")
            store.lands = lands
            with pytest.raises(Unavailable):
                turn.commit()
            chat.append(user("Other"))
            turn.add("More")
            if reloads:
                assert turn.messages.count(user("Again")) == before + 1

        middle = [*same, user("Other")] if lands else [user("Other"), *same]
        assert history(chat) == [*same * before, *middle, assistant("More")]


def test_commits_that_overlap_store_the_turn_once(memory):
    async def main():
        async with AsyncMemory.of(memory).turn("Hi", conversation_id="chat") as turn:
            await asyncio.gather(*(turn.commit() for _ in range(8)))

    asyncio.run(main())
    assert history(memory.conversation("chat")) == [user("Hi")]


def test_a_calls_options_are_the_fields_that_a_request_may_override():
    assert ContextPolicyOptions.__annotations__.keys() == ContextPolicy.model_fields.keys()


@pytest.mark.parametrize(
    ("sync", "twin"), [(Memory, AsyncMemory), (Conversation, AsyncConversation), (Turn, AsyncTurn)]
)
def test_the_async_classes_have_the_same_methods(sync, twin):
    for name, method in vars(sync).items():
        if not name.startswith("_"):
            other = getattr(twin, name)
            if callable(method):
                assert inspect.signature(other).parameters == inspect.signature(method).parameters


def test_async_turns_run_side_by_side_and_a_cancelled_one_saves_nothing(memory):
    shared = AsyncMemory.of(memory)

    async def talk(id, seconds):
        async with shared.conversation(id).turn("Where?") as turn:
            await turn.add(call("c1"), result("c1", "Oslo"))
            assert len(turn.messages) == 3
            await asyncio.sleep(seconds)
            turn.add("In Oslo.")

    async def main():
        slow = asyncio.create_task(talk("slow", math.inf))
        await asyncio.gather(*(talk("chat", 0) if n else talk("other", 0) for n in range(2)))
        slow.cancel()
        with pytest.raises(asyncio.CancelledError):
            await slow
        copy = await shared.conversation("chat").fork("copy")
        await shared.drain()
        assert [record.seq async for record in copy.messages()] == [1, 2, 3, 4]
        assert {status.id async for status in shared.conversations()} == {"chat", "other", "copy"}

    asyncio.run(main())
