"""Recorded agent runs and the shared context cases, through the API."""

import pytest

from tests.support.shared import SHARED, json_lines, judge

pytestmark = pytest.mark.shared

BUDGET = 4_000


class OnSqlite:
    def __init__(self, request):
        folder = request.getfixturevalue("tmp_path")
        self.api = request.getfixturevalue("make_api")(f"sqlite:///{folder}/replay.db")
        self.work = self.api.work

    def call(self, method, path, body=None):
        path, _, query = path.partition("?")
        return self.api.ok(method, path, body, query=dict([query.split("=")]) if query else None)

    def segments(self, status):
        return self.api.storage.archive.names("/".join(status["archive"].split("/")[-5:-1]))


class OnMoto:
    def __init__(self, request, model):
        self.stack = request.getfixturevalue("deploy_stack")(model.url)
        self.work = self.stack.pump

    def call(self, method, path, body=None):
        reply = self.stack.request(method, path, body)
        assert reply.status_code == 200, reply
        return reply.json()

    def segments(self, status):
        folder = status["archive"].split("/", 3)[3]
        return [key for key in self.stack.objects() if key.startswith(folder)]


def batches(messages):
    """What an application appends between one model call and the next."""
    starts = [0, *(i for i, message in enumerate(messages) if message["role"] == "assistant")]
    return [messages[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]


@pytest.mark.parametrize("part", range(4))
@pytest.mark.parametrize("worker", ["keeps up", "is stopped"])
@pytest.mark.parametrize("store", ["sqlite", "moto"])
def test_every_context_of_a_real_agent_run_is_valid_and_fits(request, model, store, worker, part):
    service = OnSqlite(request) if store == "sqlite" else OnMoto(request, model)
    rules, cases = judge("prompt_rules"), judge("context_cases")
    runs = json_lines("agent-transcripts.jsonl")[part::4]

    for run in runs:
        for batch in batches(run["messages"]):
            body = {"messages": batch, "policy": {"max_tokens": BUDGET}, "context": True}
            reply = service.call("POST", f"/v1/conversations/{run['id']}/messages", body)
            context = reply["context"]
            if batch[-1]["role"] != "assistant":
                assert rules.violations("openai-chat", context["messages"]) == []
            assert cases.token_floor(context["messages"]) <= context["tokens"] <= BUDGET
            asked = [m for m in run["messages"][: reply["last_seq"]] if m["role"] == "user"]
            assert run["messages"][0] == context["messages"][0]
            assert asked[-1] in context["messages"]
            if worker == "keeps up":
                service.work()
    assert bool(model.requests) == (worker == "keeps up")
    service.work()

    compacted = 0
    for run in runs:
        path = f"/v1/conversations/{run['id']}"
        status, page = service.call("GET", path), service.call("GET", f"{path}/messages?limit=1000")
        assert [record["message"] for record in page["data"]] == run["messages"]
        assert status["compaction"]["state"] == "idle"
        if status["archived_through"]:
            compacted += 1
            assert status["summary"]
            assert service.segments(status)
    assert compacted >= len(runs) // 2


def test_every_shared_case_passes_from_a_cold_process(api):
    cases = judge("context_cases")
    for case in cases.load(SHARED / "cases" / "context.jsonl"):
        for batch in case["appends"]:
            api.chat(case["id"]).append(batch, format=case["format"])
        api.work()

        chat = api.another().chat(case["id"])
        context = chat.context(**case["context"])

        found = cases.failures(case, context["messages"], context["system"], context["tokens"])
        assert found + cases.history_failures(case, chat.history()) == [], case["id"]
