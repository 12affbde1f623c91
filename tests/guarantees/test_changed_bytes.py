"""A changed byte that leaves valid JSON stays within its conversation too."""

import pytest

from tests.guarantees.support import user
from tests.support.dump import RecordingStorage
from threadkeep import Conflict, DamagedData, Memory, NewerData
from threadkeep.core import names
from threadkeep.stores import Storage

LOOKS_NEWER = [
    (b'"entries"', b'"entrier"'),
    (b'"openai-chat"', b'"openai-chau"'),
    (b'"v":1', b'"v":3'),
]
WRONG_SHAPE = [
    (b'"role"', b'"rolf"'),
    (b'"role":"user"', b'"role":"usep"'),
    (b'"seq":1', b'"seq":"1"'),
    (b'"seq":1', b'"seq":-1'),
    (b'"epoch":1', b'"epoch":[]'),
    (b'"last_seq":0', b'"last_seq":null'),
    (b'"id":"hurt"', b'"id":"hurs"'),
    (b'"user_id":"ada"', b'"user_id":12345'),
]


@pytest.fixture
def storage():
    storage = RecordingStorage()
    with Memory(Storage(storage.store, storage.archive)) as memory:
        for id in ("hurt", "sound"):
            for _ in range(2):
                memory.conversation(id, user_id="ada").append(user(f"{id.upper()} words"))
        memory.remember("ada", "Likes OOLONG.")
        memory.drain()
    return storage


def change(storage, old, new, partition=None):
    partition = partition or names.log_name("default", "hurt")
    key, value = next(storage.store.scan(partition))
    assert old in value
    storage.store.put(partition, key, value.replace(old, new))
    return Memory(Storage(storage.store, storage.archive), worker=False)


@pytest.mark.parametrize("bytes", LOOKS_NEWER + WRONG_SHAPE, ids=str)
def test_the_rest_is_listed_exported_and_recalled_and_the_conversation_is_erased(storage, bytes):
    memory, lines = change(storage, *bytes), []

    assert [status.id for status in memory.conversations()] == ["sound"]
    with pytest.raises(NewerData if bytes in LOOKS_NEWER else DamagedData, match="'hurt'"):
        lines.extend(memory.export())
    assert [line.get("id") for line in lines] == ["sound", None]
    assert "OOLONG" in str(memory.conversation("sound").context(recall="oolong words").messages)
    memory.redrive()

    assert memory.conversation("hurt", user_id="ada").clear()
    memory.drain()
    assert "HURT" not in storage.text()


@pytest.mark.parametrize("bytes", WRONG_SHAPE, ids=str)
def test_erasing_the_user_erases_a_record_of_the_wrong_shape(storage, bytes):
    memory = change(storage, *bytes)

    memory.erase_user("ada")
    memory.drain()

    assert not any(text in storage.text() for text in ("HURT", "SOUND", "OOLONG"))


@pytest.mark.parametrize("bytes", LOOKS_NEWER, ids=str)
def test_erasing_the_user_does_the_rest_and_names_what_looks_newer(storage, bytes):
    memory = change(storage, *bytes)

    with pytest.raises(NewerData, match="but conversation 'hurt'"):
        memory.erase_user("ada")
    memory.drain()
    assert not any(text in storage.text() for text in ("SOUND", "OOLONG"))

    memory.conversation("hurt").clear()
    memory.erase_user("ada")
    memory.drain()
    assert "HURT" not in storage.text()


def test_erasing_the_user_names_a_guest_fork_that_looks_newer():
    storage = RecordingStorage()
    with Memory(Storage(storage.store, storage.archive)) as memory:
        memory.conversation("guest").append(user("Hi"))
        memory.conversation("guest").fork("hurt").fork("sound")
        memory.conversation("guest", user_id="ada").append(user("I have signed in."))
        memory.drain()
    memory = change(storage, b'"v":1', b'"v":3')

    for _ in range(2):
        with pytest.raises(NewerData, match="but conversation 'hurt'"):
            memory.erase_user("ada")
    assert list(memory.conversations()) == []


def test_another_user_cannot_erase_what_looks_newer(storage):
    with pytest.raises((Conflict, DamagedData)):
        change(storage, b'"v":1', b'"v":3').conversation("hurt", user_id="bob").clear()

    assert b"HURT" in storage.store.get(names.log_name("default", "hurt"), "0000000001")


def test_a_directory_row_that_looks_newer_hides_nothing(storage):
    memory = change(storage, b'"v":1', b'"v":3', "default/conversations")

    assert [status.id for status in memory.conversations()] == ["hurt", "sound"]
