import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import constants, replay, runs
from tests.support.histories import assistant, user
from tests.support.shared import SHARED, judge
from threadkeep import Policy


def call(id, name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    made = {"id": id, "type": "function", "function": function}
    return {"role": "assistant", "content": "", "tool_calls": [made]}


def result(id, content):
    return {"role": "tool", "tool_call_id": id, "content": content}


RUN = [
    {"role": "system", "content": "You work for shop_north."},
    user("Please refund order ORD-48213 from shop_north."),
    call("a", "find", order="ORD-48213", shop="shop_north", why="refund"),
    result("a", json.dumps({"payment_id": "pay_7731", "cents": 129900})),
    *[assistant("One moment. " * 40), user("Take your time. " * 40)] * 12,
    call("b", "refund", payment="pay_7731", cents=129900, field="payment_id", new="ref_001"),
    result("b", "Done."),
    assistant("It is refunded."),
]
LINE = json.dumps({"id": "refund", "messages": RUN}) + "\n"


def carry_on(*arguments):
    command = [sys.executable, "-m", "benchmarks.carry_on", *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def test_plain_words_keys_new_values_and_those_in_the_prompt_are_not_needed():
    assert replay.needed_values(RUN) == {2: {"ORD-48213"}, 28: {"pay_7731", "129900"}}


@pytest.mark.parametrize(("budget", "served"), [(1_000, 1), (16_000, 2)])
def test_a_call_is_served_only_while_its_values_are_in_view(budget, served):
    score = replay.score([RUN], Policy(max_tokens=budget, strategy="trim_last"))

    assert (score.calls, score.served) == (2, served)


@pytest.mark.parametrize(("tokens", "again"), [(1_023, 1_023), (1_024, 102.4)])
def test_a_long_enough_repeated_prefix_costs_a_tenth(tokens, again):
    def sized(tokens):
        return user("x" * (4 * tokens - len(json.dumps(user("")))))

    first, second = sized(tokens), sized(50)

    assert replay.bill([[first], [first, second]]) == pytest.approx(tokens + again + 50)
    assert replay.bill([[first], [second, first]]) == 2 * tokens + 50


def test_the_command_measures_plain_and_compressed_runs_and_skips_other_data(tmp_path):
    (tmp_path / "plain.jsonl").write_text(LINE)
    (tmp_path / "packed.jsonl.gz").write_bytes(gzip.compress(LINE.encode()))
    (tmp_path / "other.jsonl").write_text('{"question": "Why?"}\n')

    printed = carry_on(tmp_path, "--budget", 1_000).stdout

    assert "Skipped other.jsonl" in printed
    for name in ("plain", "packed"):
        assert f"| {name} | 1,000 | 2 | 100.0% | 50.0% |" in printed


def test_the_command_says_where_to_get_data_and_which_line_is_damaged(tmp_path):
    assert "github.com/sierra-research/tau-bench" in carry_on(tmp_path).stderr
    (tmp_path / "cut.jsonl").write_text(LINE + LINE[:50])
    assert "Line 2 of" in carry_on(tmp_path).stderr


def test_each_constant_moves_down_and_up_alone_and_is_put_back():
    def values():
        return {name: constant.value for name, constant in constants.chosen().items()}

    before = values()
    for name, constant in constants.chosen().items():
        lower, higher = constant.tried
        assert lower < constant.value < higher
        if not name.startswith("rollup_allowance_for"):
            with constant.set_to(lower):
                assert values() == before | {name: lower}
    assert values() == before


def test_a_smaller_allowance_reaches_the_stored_rollup():
    def last_context():
        return replay.contexts(RUN, Policy(max_tokens=1_000))[len(RUN) - 1].messages

    before = last_context()
    with constants.chosen()["rollup_allowance_for, times"].set_to(0.1):
        assert len(last_context()[1]["content"]) < len(before[1]["content"])
    assert last_context() == before


def test_the_longest_airline_runs_of_the_first_tasks_are_chosen(tmp_path):
    results = [
        {"task_id": task, "trial": trial, "traj": [user(f"{task}.{trial}")] * (1 + (task > 23))}
        for trial in range(2)
        for task in range(26)
    ]
    (tmp_path / "results.json").write_text(json.dumps(results))

    runs.convert(tmp_path / "results.json", tmp_path / "data")

    chosen = [run[0]["content"] for run in runs.read(tmp_path / "data")[0][runs.AIRLINE]]
    assert chosen == [f"{task}.{trial}" for task in [*range(19), 24] for trial in range(2)]


def test_a_pi_session_is_converted_and_no_file_is_overwritten(tmp_path):
    use = {"type": "toolCall", "id": "a", "name": "read", "arguments": {"path": "a.ts"}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "Read it."}]},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, use]},
        {"role": "toolResult", "toolCallId": "a", "content": [{"type": "text", "text": "let x"}]},
    ]
    events = [{"type": "session"}, *({"type": "message", "message": each} for each in messages)]
    (tmp_path / "pi.jsonl").write_text("\n".join(map(json.dumps, events)))

    runs.convert(tmp_path / "pi.jsonl", tmp_path)

    expected = [user("Read it."), call("a", "read", path="a.ts"), result("a", "let x")]
    assert runs.read(tmp_path)[0] == {runs.CODING: [expected]}
    with pytest.raises(FileExistsError):
        runs.convert(tmp_path / "pi.jsonl", tmp_path)


@pytest.mark.shared
@pytest.mark.parametrize(("name", "budget"), [(runs.AIRLINE, 3_000), (runs.CODING, 16_000)])
def test_the_scores_agree_with_an_independent_check(name, budget):
    other, recorded = judge("carry_on"), runs.read(SHARED / "data")[0][name]

    ours = replay.score(recorded, Policy(max_tokens=budget))

    theirs = other.replay([{"messages": run} for run in recorded], max_tokens=budget)
    assert [ours.calls, round(ours.served / ours.calls, 3), round(ours.bill)] == [
        theirs[key] for key in ("calls", "whole", "bill")
    ]
    for run in recorded:
        assert replay.needed_values(run) == dict(other.calls(run))
