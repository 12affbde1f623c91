"""A memory that is added during a turn does not bring back an erased user."""

import asyncio

import pytest

from tests.client.talk import user
from tests.support.dump import RecordingStorage
from threadkeep import AsyncMemory, Conflict, Memory
from threadkeep.stores import Storage
from threadkeep.tools import Tools

WAYS = {
    "tool": lambda memory, text: Tools(memory, user_id="ada").remember(text),
    "method": lambda memory, text: memory.remember("ada", text),
}


@pytest.mark.parametrize("remember", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("is_first", [False, True])
def test_it_is_refused_until_the_turn_ends(memory, remember, is_first):
    chat = memory.conversation("chat", user_id="ada")
    memory.erase_user("ada")
    if not is_first:
        chat.append(user("My pin is zebra4711."))

    with chat.turn():
        remember(memory, "Likes tea.")
        memory.erase_user("ada")
        for _ in range(2):
            with pytest.raises(Conflict, match="the memory was not stored"):
                remember(memory, "Her pin is zebra4711.")
    remember(memory, "Is back.")

    assert [stored.text for stored in memory.memories("ada")] == ["Is back."]


def test_it_is_refused_in_an_async_turn():
    async def use():
        async with AsyncMemory("memory://") as memory:
            async with memory.turn(conversation_id="chat", user_id="ada"):
                await memory.erase_user("ada")
                with pytest.raises(Conflict):
                    await memory.remember("ada", "Her pin is zebra4711.")
            await memory.remember("ada", "Is back.")

    asyncio.run(use())


def test_an_erase_just_before_the_memory_is_written_holds():
    storage = RecordingStorage()
    memory = Memory(Storage(storage.store, storage.archive), worker=False)
    insert = storage.store.insert

    def erasing(partition, *arguments, **options):
        if partition.endswith("/memories"):
            storage.store.insert = insert
            memory.erase_user("ada")
        return insert(partition, *arguments, **options)

    with memory.turn(conversation_id="chat", user_id="ada"):
        storage.store.insert = erasing
        with pytest.raises(Conflict):
            memory.remember("ada", "Her pin is zebra4711.")

    memory.drain()
    assert "zebra4711" not in storage.text()
