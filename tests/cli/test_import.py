import json
import re
from pathlib import Path

import pytest

from tests.client.talk import assistant, history, user
from threadkeep import Memory

HELLO = [user("Hé\u2028llo\x85"), assistant("Hi")]
ROWS = [{"id": "a", "messages": HELLO}, {"id": "7", "messages": HELLO[:1]}]
CLEAN = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.fixture
def load(run):
    def load(content, *options):
        Path("in.jsonl").write_bytes(content.encode() if isinstance(content, str) else content)
        return run("import", "in.jsonl", *options)

    return load


def stored(memory):
    return {status.id: history(memory.conversation(status.id)) for status in memory.conversations()}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip("\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n \n" + CLEAN.replace("\n", " \t\n\n"),
        CLEAN.replace("\n", "\n\ufeff"),
        CLEAN.replace('"7"', "7"),
        json.dumps(ROWS),
        "\n" + json.dumps(ROWS, indent=2),
        "".join(json.dumps(row, indent=2) + "\n" for row in ROWS),
    ],
    ids=range(12),
)
def test_a_file_as_people_save_it_imports_like_a_clean_one(memory, load, content):
    assert load(content) == (0, "Imported 2 conversations, 3 messages.\n", "")
    assert stored(memory) == {"a": HELLO, "7": HELLO[:1]}


def test_an_array_of_messages_takes_its_id_user_and_format_from_the_options(memory, load):
    messages = [{"role": "user", "parts": [{"text": "Hi"}]}]

    ran = load(json.dumps(messages, indent=1), "--id", "c", "--user", "ada", "--format", "gemini")

    assert ran.out == "Imported 1 conversation (c), 1 message.\n"
    assert [(c.id, c.user_id, c.format) for c in memory.conversations()] == [("c", "ada", "gemini")]


def test_fine_tuning_lines_get_the_same_ids_in_any_order(memory, load):
    lines = [json.dumps({"messages": row["messages"], "tools": []}) for row in ROWS]

    assert load("\n".join(lines), "--json").json["conversations"] == 2
    again = load("\n".join(reversed(lines)))

    assert again.out == "Imported 0 conversations, 0 messages; 2 already there.\n"
    assert sorted(stored(memory).values(), key=len) == [HELLO[:1], HELLO]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b'{"id": "b", "messages": [', "not valid JSON"),
        (b'{"id": "b", "messages": [{"role": "robot"}]}', r"messages\[0\]\.role"),
        (b'{"id": "b/c", "messages": []}', "must not contain"),
        (b'{"id": "b", "messages": "Hi"}', "a list"),
        (b'{"id": "b", "messages": [], "format": "x"}', "format"),
        (b'{"id": "a", "messages": [{"role": "user", "content": "Other"}]}', "another conv"),
        (b'{"role": "user", "content": "Hi"}', '"messages"'),
        (b'{"id": "b", "messages": [{"role": "user", "content": "caf\xe9"}]}', "UTF-8"),
        (b"[" * 500_000, "nested"),
        (b"3", "expected"),
    ],
    ids=range(10),
)
def test_a_bad_line_is_named_and_the_others_are_imported(memory, load, bad, cause):
    first, second = CLEAN.encode().splitlines()

    code, out, err = load(b"\n".join([first, b"", bad, second]))

    assert (code, out) == (1, "Imported 2 conversations, 3 messages; 1 failed.\n")
    assert re.fullmatch(f"error: line 3: .*{cause}.*\n", err)
    assert stored(memory) == {"a": HELLO, "7": HELLO[:1]}


def test_a_first_line_that_is_cut_short_is_named(load):
    code, _, err = load('{"id": "b", "messages": [\n' + CLEAN)

    assert (code, err[:14]) == (1, "error: line 1:")


@pytest.mark.parametrize("end", ["[", '[{"role": "user", "content": "Hi"}', "[],"])
def test_a_first_line_that_is_cut_short_does_not_take_the_others_with_it(memory, load, end):
    ran = load(f'{{"id": "b", "messages": {end}\n\n{CLEAN}oops')

    assert re.findall(r"error: (line \d+)", ran.err) == ["line 1", "line 5"]
    assert stored(memory) == {"a": HELLO, "7": HELLO[:1]}


def test_a_title_above_an_indented_file_is_its_only_fault(memory, load):
    code, _, err = load("My chats\n" + json.dumps(ROWS, indent=2))

    assert (code, err.count("error"), len(stored(memory))) == (1, 1, 2)


def test_an_empty_file_is_remarked_on(load):
    assert load("\n").err == "The file holds no conversations.\n"


def test_a_fault_in_an_indented_file_is_named_once_by_its_own_line(load):
    code, _, err = load('\n[\n {"role": "user", "content": "Hi"},\n {"role": user}\n]')

    assert code == 1
    assert re.fullmatch(r"error: .* at line 4, column 11\n", err)


def test_a_file_of_another_kind_is_given_up_on(load):
    code, _, err = load("role,content\n" * 1000)

    assert (code, len(err.splitlines())) == (1, 21)


def test_an_export_moves_everything_and_a_file_cut_short_is_noticed(either, run, load):
    with Memory("sqlite:///source.db") as source:
        for _ in range(2):
            source.conversation("long").append([user("Hi " * 50)] * 600)
        source.remember("ada", "Likes tea.")
        source.drain()
    exported = run("export", "--store", "sqlite:///source.db").out

    cut = load(exported.splitlines()[0])
    whole = load(exported)

    assert (cut.code, cut.err.count("line 1: the file is cut short")) == (1, 1)
    assert whole == (0, "Imported 1 conversation (long), 200 messages, 1 memory.\n", "")
    assert run("export").out == exported
