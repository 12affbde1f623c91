"""A turn in flight, a late retry or an early fork does not keep what was erased."""

import pytest

from tests.client.talk import assistant, history, user
from tests.support.api import Api
from tests.support.dump import RecordingStorage
from threadkeep import Conflict, Memory
from threadkeep.core import limits, names
from threadkeep.log.journal import GRACE, LONGEST_STALL

PIN = user("My pin is zebra4711.")
ERASURES = {
    "the conversation": lambda memory: memory.conversation("chat").clear(),
    "the user": lambda memory: memory.erase_user("ada"),
}


@pytest.fixture
def chat(memory):
    return memory.conversation("chat", user_id="ada")


@pytest.mark.parametrize("erase", ERASURES.values(), ids=ERASURES)
@pytest.mark.parametrize("is_reused", [False, True])
def test_a_turn_in_flight_is_refused_and_the_id_stays_free(memory, chat, erase, is_reused):
    chat.append(PIN)
    turn = chat.turn("What is my pin?")
    assert PIN in turn.messages
    erase(memory)
    anew = [user("Anew.")] if is_reused else []
    for message in anew:
        chat.append(message)
    turn.add("It is zebra4711.")
    assert PIN not in turn.messages

    for _ in range(2):
        with pytest.raises(Conflict, match="erased after this turn began"):
            turn.commit()

    with chat.turn("Hi") as later:
        later.add("Hello")
    assert history(chat) == [*anew, user("Hi"), assistant("Hello")]


@pytest.mark.parametrize("earlier", [[], [user("As a guest.")]], ids=["new", "unowned"])
def test_a_turn_that_would_be_the_users_first_here_is_refused_too(memory, chat, earlier):
    memory.erase_user("ada")
    memory.remember("ada", "Her pin is zebra4711.", kind="profile")
    for message in earlier:
        memory.conversation("chat").append(message)
    turn = chat.turn("What is my pin?", profile=True)
    assert "zebra4711" in str(turn.messages)
    memory.erase_user("ada")
    turn.add("It is zebra4711.")

    with pytest.raises(Conflict, match="the user was erased"):
        turn.commit()

    assert history(chat) == earlier
    assert list(memory.conversations(user_id="ada")) == []


def test_other_erasures_do_not_disturb_a_turn(memory, chat):
    memory.erase_user("ada")
    with chat.turn("Hi") as turn:
        memory.erase_user("bob")
        assert not chat.clear()
        turn.commit()
        memory.conversation("chat").erase_message(1)
        turn.add("Hello")

    assert history(chat) == [assistant("Hello")]


@pytest.mark.parametrize("erase", ERASURES.values(), ids=ERASURES)
def test_a_late_retry_is_refused_and_its_key_stays_free(memory, chat, erase):
    chat.append(PIN, idempotency_key="turn-1")
    erase(memory)
    memory.drain()

    with pytest.raises(Conflict, match="has since been erased"):
        chat.append(PIN, idempotency_key="turn-1")
    chat.append(user("Anew."), idempotency_key="turn-1")
    chat.clear()
    with pytest.raises(Conflict, match="has since been erased"):
        chat.append(PIN, idempotency_key="turn-1")
    chat.append(PIN, idempotency_key="turn-2")

    assert history(chat) == [PIN]


def test_after_an_hour_the_retry_is_a_new_request_and_its_fingerprint_goes():
    api = Api(RecordingStorage())
    retried, left = api.chat("retried"), api.chat("left")
    for chat in (retried, left):
        chat.append([PIN], key="k")
        chat.ok("DELETE")

    api.wait(limits.RETRY_SECONDS - 1)
    again = retried.send("POST", "/messages", {"messages": [PIN]}, headers={"Idempotency-Key": "k"})
    assert again.status == 409
    assert "erased_keys" in api.storage.text()
    api.wait(1)
    assert retried.append([PIN], key="k")["first_seq"] == 1
    for pause in (LONGEST_STALL, GRACE, LONGEST_STALL):
        api.wait(pause)
    assert "erased_keys" not in api.storage.text("default/c/" + names.digest("left"))
    assert api.storage.rows("default/c/" + names.digest("left") + "/work") == {}


def test_the_openai_routes_refuse_a_late_retry(api):
    key = {"Idempotency-Key": "k"}
    create = ("POST", "/v1/conversations", {"items": [PIN]})
    chat = api.chat(api.ok(*create, headers=key)["id"])
    add = ("POST", "/items", {"items": [PIN]})
    chat.ok(*add, headers={"Idempotency-Key": "more"})
    chat.ok("DELETE")

    assert api.send(*create, headers=key).status == 409
    assert chat.send(*add, headers={"Idempotency-Key": "more"}).status == 409
    assert chat.history() == []


def test_a_turn_made_of_two_appends_is_guarded_by_its_token(memory, chat):
    token = chat.append(PIN, context=True, begin_turn=True).context.erasure_token
    chat.append(assistant("Noted."), erasure_token=token)
    memory.erase_user("ada")

    with pytest.raises(Conflict, match="erased after this turn began"):
        chat.append(assistant("Your pin is zebra4711."), erasure_token=token)


def test_a_turn_whose_conversation_expires_is_saved(api):
    chat = api.chat()
    chat.append([PIN], user_id="ada", policy={"ttl_seconds": 60})
    token = chat.context(user_id="ada", begin_turn=True)["erasure_token"]
    api.wait(61)

    assert chat.append([user("Hi")], user_id="ada", erasure_token=token)["first_seq"] == 1


def test_a_repeated_erase_spares_the_ids_next_conversation(api):
    chat, key = api.chat(), {"Idempotency-Key": "k"}
    chat.append([PIN])
    chat.ok("DELETE", headers=key)
    chat.append([user("Anew.")])

    assert chat.ok("DELETE", headers=key)["deleted"]
    assert chat.history() == [user("Anew.")]


@pytest.mark.parametrize("cleared", [[], ["chat", "copy"]], ids=["kept", "cleared"])
def test_forks_made_before_the_user_signed_in_go_with_the_user(memory, chat, cleared):
    template = memory.conversation("template")
    template.append(user("Welcome."))
    guest, other_guest = template.fork("chat"), template.fork("other")
    guest.append(PIN)
    copy = guest.fork("copy")
    copy.fork("copy of the copy")
    guest.fork("bob's"), guest.fork("reused").clear()
    memory.conversation("bob's", user_id="bob").append(user("Mine."))
    memory.conversation("reused").append(user("Unrelated."))
    chat.append(user("I have signed in."))
    for id in cleared:
        memory.conversation(id).clear()
    memory.drain()

    memory.erase_user("ada")

    left = {status.id for status in memory.conversations()}
    assert left == {template.id, other_guest.id, "bob's", "reused"}


@pytest.mark.parametrize("is_restored", [False, True])
@pytest.mark.parametrize("signs_in", ["before the backup", "and clears", "after the backup"])
def test_guest_forks_go_with_the_user_past_another_users_fork_and_a_backup(
    memory, is_restored, signs_in
):
    guest = memory.conversation("chat")
    guest.append(user("An earlier conversation with this id."))
    guest.clear()
    guest.append(PIN)
    guest.fork("bob's").fork("below bob's")
    guest.fork("gone").fork("below the gone one")
    memory.conversation("gone").clear()
    memory.conversation("bob's", user_id="bob").append(user("Mine."))
    memory.conversation("template").append(user("Welcome."))
    memory.conversation("template").fork("unrelated")
    if signs_in != "after the backup":
        memory.conversation("chat", user_id="ada").append(user("I have signed in."))
    if signs_in == "and clears":
        guest.clear()
    for _ in range(2 * is_restored):
        lines, memory = list(memory.export()), Memory("memory://", worker=False)
        for line in lines:
            memory.restore(line)
    if signs_in == "after the backup":
        memory.conversation("chat", user_id="ada").append(user("I have signed in."))

    memory.erase_user("ada")

    assert {status.id for status in memory.conversations()} == {"bob's", "template", "unrelated"}


def test_a_first_turn_is_refused_after_a_later_turn_has_created_the_conversation(memory, chat):
    turn = chat.turn("What is my pin?")
    turn.add("It is zebra4711.")
    memory.erase_user("ada")
    chat.append(user("Anew."))

    with pytest.raises(Conflict, match="the user was erased"):
        turn.commit()

    assert history(chat) == [user("Anew.")]


def test_a_turn_is_refused_after_an_expiry_an_erase_and_a_new_conversation(api):
    chat = api.chat()
    chat.append([PIN], user_id="ada", policy={"ttl_seconds": 60})
    token = chat.context(user_id="ada", begin_turn=True)["erasure_token"]
    api.wait(61)
    api.ok("DELETE", "/v1/users/ada")
    chat.append([user("Anew.")], user_id="ada")

    late = {"messages": [PIN], "user_id": "ada", "erasure_token": token}
    assert chat.send("POST", "/messages", late).status == 409


def test_a_turn_that_names_its_user_only_at_the_end_minds_only_later_erasures(memory, chat):
    memory.erase_user("ada")
    token = memory.conversation("chat").context(begin_turn=True).erasure_token
    chat.append(user("Hi"), erasure_token=token)

    token = memory.conversation("other").context(begin_turn=True).erasure_token
    memory.erase_user("ada")
    with pytest.raises(Conflict, match="the user was erased"):
        memory.conversation("other", user_id="ada").append(PIN, erasure_token=token)
