"""The two operations that the inspector adds to the API."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import shared
from tests.support.api import Api
from threadkeep.log.keys import Principal
from threadkeep.operations import timeline
from threadkeep.stores import open_storage


def replay(chat, messages, **policy):
    """Append one by one. Return the real context's tokens before each model call, by seq."""
    real = {}
    for seq, message in enumerate(messages):
        if message["role"] == "assistant" and seq and messages[seq - 1]["role"] != "assistant":
            real[seq] = chat.context()["tokens"]
        chat.api.work()
        chat.append([message], policy=policy)
    chat.api.work()
    return real | {len(messages): chat.context()["tokens"]}


def tool_turns(count):
    for number in range(count):
        call = {"id": "c", "type": "function", "function": {"name": "read", "arguments": "{}"}}
        yield {"role": "user", "content": f"Read file {number}."}
        yield {"role": "assistant", "content": None, "tool_calls": [call]}
        yield {"role": "tool", "tool_call_id": "c", "content": "a line\n" * (number % 5) ** 4 * 3}
        yield {"role": "assistant", "content": "It is as expected. " * 8}


def growth(chat):
    return chat.ok("GET", "/growth")


@settings(max_examples=15)
@given(limit=st.integers(1, 30), order=st.sampled_from(["asc", "desc"]))
def test_pages_cover_the_history_once_and_pair_results_across_their_edges(limit, order):
    chat = Api(open_storage("memory://")).chat()
    chat.append(list(tool_turns(6)), policy={"max_tokens": 600})
    chat.api.work()
    assert chat.status()["archived_through"]

    items, query, more = [], {"limit": limit, "order": order}, True
    while more:
        page = chat.ok("GET", "/timeline", query=query)
        items, more = items + page["data"], page["has_more"]
        query["after"] = items[-1]["seq"]

    assert [item["seq"] for item in items] == sorted(range(1, 25), reverse=order == "desc")
    results = [(item["seq"], item["parts"][0]) for item in items if item["role"] == "tool"]
    assert len(results) == 6
    assert all((part["name"], part["call_seq"]) == ("read", seq - 1) for seq, part in results)


def test_another_format_reads_in_the_same_shape(chat):
    use = {"type": "tool_use", "id": "t1", "name": "weather", "input": {"city": "Oslo"}}
    answer = {"type": "tool_result", "tool_use_id": "t1", "content": "x" * 5000, "is_error": True}
    messages = [
        {"role": "user", "content": "Weather?"},
        {"role": "assistant", "content": [{"type": "text", "text": "Looking."}, use]},
        {"role": "user", "content": [answer]},
    ]
    chat.append(messages, format="anthropic")

    request, step, result = chat.ok("GET", "/timeline")["data"]

    assert (request["opens_turn"], result["opens_turn"], result["role"]) == (True, False, "tool")
    assert [part["kind"] for part in step["parts"]] == ["text", "call"]
    assert result["parts"] == [
        {
            "kind": "result",
            "name": "weather",
            "text": "x" * 400,
            "length": 5000,
            "failed": True,
            "call_seq": 2,
            "call_index": 0,
        }
    ]


def test_the_largest_page_fits_a_reply(chat):
    function = {"name": "\x01" * 70, "arguments": "\x01" * 90}
    calls = [{"id": f"c{n}", "type": "function", "function": function} for n in range(17)]
    for _ in range(4):
        chat.append([{"role": "assistant", "tool_calls": calls}] * 50, agent="🧵" * 256)

    items = chat.ok("GET", "/timeline", query={"limit": 200})["data"]

    assert (len(items), len(items[0]["parts"]), items[0]["part_count"]) == (200, 16, 17)


@pytest.mark.parametrize("path", ["/timeline", "/growth"])
def test_a_users_key_does_not_reach_anothers_conversation(api, chat, path):
    chat.talk(1, user_id="ada")

    assert api.chat(caller=Principal(user="bo")).send("GET", path).status == 403


def test_an_unknown_id_has_an_empty_timeline_and_no_growth(chat):
    assert chat.ok("GET", "/timeline") == {"data": [], "has_more": False}
    assert chat.send("GET", "/growth").status == 404


@pytest.mark.parametrize("strategy", ["trim_last", "trim_first", "none"])
def test_without_a_summary_the_rebuilt_contexts_are_the_real_ones(chat, strategy):
    real = replay(chat, list(tool_turns(20)), strategy=strategy, max_tokens=1500)

    assert {point["seq"]: point["context"] for point in growth(chat)["points"]} == real


def test_with_a_summary_they_stay_close_and_end_on_the_present_context(chat):
    real = replay(chat, list(tool_turns(30)), max_tokens=2000)

    points = growth(chat)["points"]
    errors = [abs(point["context"] - real[point["seq"]]) for point in points]

    assert [point["seq"] for point in points] == list(real)
    assert sum(errors) / len(errors) < 0.03 * 2000
    assert points[-1]["context"] == real[120]
    assert points[-1]["history"] == chat.context(strategy="none")["tokens"]


def test_each_compaction_is_marked_once_and_an_erase_is_not_one(chat):
    marks = set()
    for turn in range(1, 31):
        chat.talk(1, turn, policy={"max_tokens": 1000})
        marks.add(chat.status()["archived_through"])
    chat.ok("DELETE", "/messages/59")
    chat.api.work()

    assert sum(point["compactions"] for point in growth(chat)["points"]) == len(marks - {0}) > 2


def test_a_long_history_is_sampled_from_its_newest_messages(chat, monkeypatch):
    monkeypatch.setattr(timeline, "_READ_MESSAGES", 60)
    monkeypatch.setattr(timeline, "_POINTS", 10)
    real = replay(chat, list(tool_turns(30)), strategy="trim_last", max_tokens=1500)

    reply = growth(chat)

    assert reply["first_seq"] == 61
    assert 5 < len(reply["points"]) <= 10 < reply["steps"]
    assert all(point["context"] == real[point["seq"]] for point in reply["points"])


@pytest.mark.shared
def test_rebuilt_contexts_follow_the_real_ones_on_real_transcripts(api):
    errors = []
    for transcript in shared.json_lines("agent-transcripts.jsonl"):
        chat = api.chat(transcript["id"])
        real = replay(chat, transcript["messages"], max_tokens=4000)
        errors += [abs(point["context"] - real[point["seq"]]) for point in growth(chat)["points"]]

    print(f"{len(errors)} points, mean error {sum(errors) / len(errors):.0f}, worst {max(errors)}")
    # Today's summary can tip a context that was within a few tokens of its budget into a cut.
    assert sum(error > 4000 / 8 for error in errors) <= len(errors) / 200
    assert sum(errors) / len(errors) <= 4000 / 200
