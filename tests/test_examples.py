"""The examples, and the Python in the manual, run against the scripted model.

A page's blocks run in order as one script. A block that opens with ```python fragment is left out.
"""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.api import KEY, serving
from tests.support.manual import PAGES, ROOT, script_of
from tests.support.model import completion
from threadkeep import Storage
from threadkeep.testing import ArchiveContract, StoreContract

TOOL_CALLS = 7
PRINTS = {
    "agent_pool.py": r"replies by: \['planner', 'writer', 'critic'\]\nthe critic: \['[^']+'\]",
    "custom_compactor.py": r"Orders so far: ORD-1 ORD-2 .* ORD-12",
    "custom_counter.py": r"^10\d tokens",
    "custom_store.py": r"^100 messages; [1-9]\d archived",
    "custom_window.py": r"\['user', 'assistant', 'user'\]",
    "eviction_hook.py": r"^([1-9]\d) of \1 archived",
    "interrupted_stream.py": r"dropped: \[\]\nkept: \['Tell.*', 'Once upon a  \[interrupted\]'\]",
    "plain_functions.py": r"^[1-3]\d of 81 messages(.|\n)*Anthropic: You plan gardens",
    "quickstart.py": r"1 user My name is Ada.\n2 assistant \w",
    "tool_loop.py": rf"{2 * TOOL_CALLS + 2} messages stored",
}
GUARD = "import pytest_socket; pytest_socket.socket_allow_hosts(['127.0.0.1'], True)\n"


def answer(request):
    """Calls the first tool a few times if its schema has examples, and otherwise says a line."""
    tool = request["tools"][0]["function"] if request.get("tools") else {}
    fields = tool.get("parameters", {}).get("properties", {})
    arguments = {name: f["examples"][0] for name, f in fields.items() if "examples" in f}
    made = max([int(m["tool_call_id"]) for m in request["messages"] if m["role"] == "tool"] or [0])
    if arguments and made < TOOL_CALLS:
        function = {"name": tool["name"], "arguments": json.dumps(arguments)}
        call = {"id": str(made + 1), "type": "function", "function": function}
        return completion(None, "tool_calls", tool_calls=[call])
    status, body = completion("Once upon a time there was a garden.")
    if not request.get("stream"):
        return status, body
    words = re.findall(r"\S+ ?", body["choices"][0]["message"]["content"])
    deltas = [{"delta": {"role": "assistant", "content": word}} for word in words]
    chunk = body | {"object": "chat.completion.chunk"}
    ending = {"delta": {}, "finish_reason": "stop"}
    return status, [chunk | {"choices": [{"index": 0, **delta}]} for delta in [*deltas, ending]]


@pytest.fixture
def sandbox(model, tmp_path, monkeypatch):
    model.default = answer
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("THREADKEEP_STORE", f"sqlite:///{tmp_path}/default.db")
    monkeypatch.setenv("THREADKEEP_API_KEY", KEY)


def run_example(name, capsys):
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


@pytest.mark.parametrize(
    "name", sorted(path.name for path in ROOT.glob("examples/*.py") if path.name != "demo.py")
)
def test_an_example_prints_what_it_promises(name, sandbox, capsys):
    assert re.search(PRINTS.get(name, r"\S"), run_example(name, capsys))


def test_the_tool_loop_reads_more_than_its_budget_and_never_sends_more(sandbox, capsys):
    printed = run_example("tool_loop.py", capsys)

    sent = [int(count.replace(",", "")) for count in re.findall(r"sending (\S+)", printed)]
    assert (sent[1] - sent[0]) * TOOL_CALLS > 100_000
    assert 50_000 < max(sent) <= 98_000


class TestTheExampleStore(StoreContract, ArchiveContract):
    @pytest.fixture
    def store(self):
        return runpy.run_path(str(ROOT / "examples/custom_store.py"))["DictStore"]()

    @pytest.fixture
    def archive(self, store):
        return Storage(store).archive


@pytest.mark.parametrize("page", [*filter(script_of, PAGES)], ids=lambda page: page.name)
def test_the_python_on_a_page_runs(page, sandbox):
    with serving("memory://") as (address, _):
        script = re.sub(r"http://(127\.0\.0\.1|localhost):8787", address, script_of(page))
        Path("page.py").write_text(GUARD + script.removeprefix("\n"), "utf-8")
        done = subprocess.run([sys.executable, "page.py"], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
