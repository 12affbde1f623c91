"""Rewind, fork, pins, and erasing."""

import json

import pytest

from tests.support.api import Api
from tests.support.dump import RecordingStorage
from tests.support.histories import assistant, calls, reasoned, results, system, user
from tests.support.model import markers_of
from threadkeep import Unavailable
from threadkeep.log.journal import LONGEST_STALL

SUMMARIZE = {"strategy": "summarize", "max_tokens": 2000}


@pytest.fixture
def api(model):
    return Api(RecordingStorage())


def shown(chat):
    return json.dumps([chat.context(), chat.send("GET").body, chat.history()])


@pytest.mark.parametrize("turn", [3, 20, 39])
def test_a_rewind_hides_later_turns_at_once_even_behind_a_summary(chat, turn):
    sent = chat.talk(40, policy=SUMMARIZE)

    status = chat.ok("POST", "/rewind", {"to_seq": 2 * turn})

    assert (status["message_count"], status["last_seq"]) == (2 * turn, 80)
    assert f"FACT-{turn + 1}" not in shown(chat)
    assert chat.context()["messages"][-2:] == sent[2 * turn - 2 : 2 * turn]
    chat.api.work()
    assert f"FACT-{turn + 1}" not in chat.api.storage.text()
    assert "FACT-1 " in json.dumps(chat.context())
    assert chat.append([user("Another way")])["first_seq"] == 81
    assert chat.history() == [*sent[: 2 * turn], user("Another way")]


@pytest.mark.parametrize("forked", [False, True])
def test_a_rewind_summarises_again_only_from_an_earlier_stored_summary(chat, model, forked):
    chat.talk(500, policy=SUMMARIZE)
    if forked:
        chat = chat.api.chat(chat.ok("POST", "/fork")["id"])
    model.requests.clear()

    chat.ok("POST", "/rewind", {"to_seq": 900})
    assert chat.status()["summary"].startswith("SCRIPTED SUMMARY FACT-1 ")
    chat.api.work()

    assert model.requests
    assert "note FACT-300 " not in json.dumps(model.requests)


def test_a_rewind_to_nothing_lets_a_new_prompt_open_the_conversation(chat):
    chat.append([system("Old."), user("Hi")])
    chat.ok("POST", "/rewind", {"to_seq": 0})
    chat.append([system("New."), user("Hello")], policy=SUMMARIZE)
    chat.talk(30)

    assert chat.context()["messages"][0] == system("New.")
    assert "Old." not in chat.api.storage.text()


def test_an_erased_message_leaves_the_table_the_archive_the_pins_and_the_summary(chat):
    chat.append([{**user("SECRET-1"), "spilled": "x" * 300_000}, assistant("ok")], policy=SUMMARIZE)
    chat.append([user("SECRET-2"), assistant("ok")])
    chat.ok("PUT", "/pins/3")
    sent = chat.talk(150)
    assert "SECRET-1" in chat.status()["summary"]

    chat.ok("DELETE", "/messages/1")
    chat.ok("DELETE", "/messages/3")

    assert "SECRET" not in shown(chat)
    chat.api.work()
    assert "SECRET" not in chat.api.storage.text()
    assert chat.history() == [assistant("ok"), assistant("ok"), *sent]
    assert chat.status()["summary"].startswith("SCRIPTED SUMMARY FACT-1 ")
    assert chat.send("DELETE", "/messages/1").status == 404


@pytest.mark.parametrize("path", ["", "/messages/1"])
def test_a_compaction_in_flight_cannot_bring_erased_text_back(chat, model, path):
    def erase_then_answer(request):
        other = chat.api.another()
        other.chat().ok("DELETE", path)
        other.work()
        other.wait(301)
        return markers_of(request)

    model.script.append(erase_then_answer)
    chat.append([user("SECRET-1"), assistant("ok")], policy=SUMMARIZE)
    chat.talk(20, work=False)
    chat.api.work()

    assert "SECRET-1" in json.dumps(model.requests[0])
    assert "SECRET" not in chat.api.storage.text()


def test_an_erased_conversation_leaves_one_row_without_its_id_and_the_id_starts_empty(api):
    chat = api.chat("wilhelmina@example.com")
    chat.talk(40, policy=SUMMARIZE)

    chat.ok("DELETE")
    api.work()
    assert "FACT-" not in api.storage.text()
    api.wait(301)

    assert "wilhelmina" not in api.storage.text()
    api.wait(LONGEST_STALL)
    assert len(api.storage.rows() | api.storage.blobs()) == 1
    assert chat.append([user("Anew")], context=True)["context"]["messages"] == [user("Anew")]
    assert (chat.status()["last_seq"], chat.status()["policy"]["max_tokens"]) == (1, 16_000)


def test_erasing_a_user_erases_their_conversations_only(api):
    for id, owner in (("a", "ada"), ("b", "ada"), ("c", "bo")):
        api.chat(id).append([user(f"said by {owner.upper()}")], user_id=owner)

    api.ok("DELETE", "/v1/users/ada")

    assert [status["id"] for status in api.ok("GET", "/v1/conversations")["data"]] == ["c"]
    api.work()
    assert "by ADA" not in api.storage.text()


def test_a_fork_has_the_past_up_to_its_seq_and_outlives_its_source(chat):
    sent = chat.talk(40, policy=SUMMARIZE)

    status = chat.ok("POST", "/fork", {"id": "branch", "at_seq": 40})
    chat.ok("DELETE")
    branch = chat.api.chat("branch")
    assert "FACT-21" not in shown(branch)
    branch.append([user("Instead")])
    chat.api.wait(301)

    assert (status["id"], status["message_count"], status["last_seq"]) == ("branch", 40, 40)
    assert branch.history() == [*sent[:40], user("Instead")]
    assert "FACT-1 " in json.dumps(branch.context())
    assert "FACT-21" not in chat.api.storage.text()


def test_a_whole_fork_gives_the_same_context_with_no_model_call(chat, model):
    chat.talk(40, policy=SUMMARIZE)
    paid = len(model.requests)

    copy = chat.api.chat(chat.ok("POST", "/fork")["id"])
    chat.api.work()

    assert copy.context() == chat.context()
    assert len(model.requests) == paid


@pytest.mark.parametrize("step", ["write", "insert"])
def test_a_fork_in_flight_does_not_outlive_its_users_erasure(chat, monkeypatch, step):
    api = chat.api
    chat.append([user("SECRET")], user_id="ada")
    place = api.storage.archive if step == "write" else api.storage.store
    real = getattr(place, step)

    def erase_first(where, name, *rest, **options):
        if name[0].isdigit():  # the copy's segment, or its first record
            monkeypatch.setattr(place, step, real)
            api.another().ok("DELETE", "/v1/users/ada")
        return real(where, name, *rest, **options)

    monkeypatch.setattr(place, step, erase_first)

    assert chat.send("POST", "/fork", {"id": "copy"}).status == 404
    api.wait(301)
    assert "SECRET" not in api.storage.text()


def test_a_large_first_append_that_fails_leaves_nothing(chat, monkeypatch):
    store, insert = chat.api.storage.store, chat.api.storage.store.insert

    def refuse_the_record(partition, key, *rest, **options):
        if key.isdigit():
            raise Unavailable("throttled")
        return insert(partition, key, *rest, **options)

    monkeypatch.setattr(store, "insert", refuse_the_record)
    body = {"messages": [user("SECRET " * 50_000)], "user_id": "ada"}
    assert chat.send("POST", "/messages", body).status == 503
    monkeypatch.undo()

    chat.api.wait(301)
    assert "SECRET" not in chat.api.storage.text()
    chat.api.ok("DELETE", "/v1/users/ada")
    chat.api.work()
    assert list(chat.api.service.directory.scan("default")) == []


def test_a_fork_never_replaces_a_conversation(chat):
    chat.append([user("source")])
    chat.api.chat("taken").append([user("mine")])

    assert chat.send("POST", "/fork", {"id": "taken"}).status == 409
    assert chat.send("POST", "/fork", {"at_seq": 2}).body["error"]["param"] == "at_seq"
    assert chat.api.chat("taken").history() == [user("mine")]


def test_a_pinned_call_stays_in_every_context_with_the_result_that_came_later(chat):
    group = [*calls(["c1"]), *results(["c1"], text="the gate code is 4417")]
    chat.append([user("What is the code?"), group[0]], policy=SUMMARIZE)
    assert chat.ok("PUT", "/pins/2")["pins"] == [2]
    chat.append([group[1], assistant("Here.")])
    chat.talk(50)

    messages = chat.api.another().chat().context()["messages"]
    assert [message for message in messages if message in group] == group

    chat.ok("DELETE", "/pins/2")
    assert group[0] not in chat.context()["messages"]


def test_pins_have_a_size_limit(chat):
    chat.append([{**user("big"), "blob": "x" * 70_000}])

    assert chat.send("PUT", "/pins/1").status == 413
    assert chat.send("PUT", "/pins/9").status == 404
    assert chat.status()["pins"] == []


@pytest.mark.parametrize(
    ("change", "still_signed"),
    [
        (lambda chat: chat.ok("POST", "/rewind", {"to_seq": 4}), True),
        (lambda chat: chat.ok("DELETE", "/messages/2"), False),
        (lambda chat: chat.append([assistant("Sure.")], system="Another prompt."), False),
    ],
    ids=["rewind", "erase", "new prompt"],
)
def test_finished_turns_lose_signed_thinking_once_what_precedes_them_changes(
    chat, change, still_signed
):
    thought = reasoned("Blue.", "anthropic", "THOUGHT")
    history = [user("Hi"), assistant("Hello"), user("Colour?"), *thought, user("Why?")]
    chat.append(history, format="anthropic", system="A prompt.")
    assert "THOUGHT" in json.dumps(chat.context())

    change(chat)

    assert ("THOUGHT" in json.dumps(chat.context())) == still_signed
