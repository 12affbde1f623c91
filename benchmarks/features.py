"""Times the features other than a turn through each interface, on SQLite, at two sizes."""

import json
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import httpx2

from benchmarks import report, servers
from benchmarks.workload import filled, ms_of, new_id, text, turns
from threadkeep import Memory

SIZES = (200, 2_000)
_REPEATS = 3

Features = Iterator[tuple[str, Callable[[], object]]]
"""Yields each feature's name and a call that runs it. Setup between the yields is not timed."""


def _python(memory: Memory, id: str, size: int) -> Features:
    """Yield the Python client's calls, which work on a store and on a service alike."""

    def finished(call: Callable[..., object], *arguments: Any) -> None:
        call(*arguments)
        memory.drain()

    chat, copy, query = memory.conversation(id), memory.conversation(new_id()), text(40)
    line = {"id": new_id(), "messages": turns(size)}
    yield "Context", chat.context
    yield "Context, converted", partial(chat.context, format="anthropic")
    yield "Context, with recall", partial(chat.context, recall=query)
    yield "History, newest 20", lambda: list(chat.messages(order="desc", limit=20))
    yield "History, all", lambda: list(chat.messages())
    yield "Search", partial(memory.search, query, conversation_id=id)
    yield "Export", lambda: list(memory.export(id))
    yield "Import", partial(memory.restore, line)
    memory.drain()
    yield "Fork", partial(chat.fork, copy.id)
    memory.drain()
    yield "Erase a message", partial(finished, copy.erase_message, size)
    yield "Erase", partial(finished, copy.clear)


def _http(memory: Memory, client: httpx2.Client, id: str, size: int) -> Features:
    def send(method: str, path: str, **options: Any) -> None:
        reply = client.request(method, path, **options).raise_for_status()
        assert '"isError":true' not in reply.text

    tool = {"name": "search_memory", "arguments": {"query": text(40)}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": tool}
    yield from _python(memory, id, size)
    yield "MCP search", partial(send, "POST", f"/mcp?conversation_id={id}", json=call)
    yield "Conversations API, 20 items", partial(send, "GET", f"/v1/conversations/{id}/items")


def _command_line(url: str, folder: str, id: str, size: int) -> Features:
    def command(*words: str) -> Callable[[], object]:
        arguments = servers.guarded("threadkeep", *words, "--store", url)
        return partial(subprocess.run, arguments, capture_output=True, check=True)

    copy, file = new_id(), Path(folder, "import.jsonl")
    file.write_text(json.dumps({"id": copy, "messages": turns(size)}))
    yield "Context", command("context", id)
    yield "Context, converted", command("context", id, "--format", "anthropic")
    yield "History, newest 20", command("show", id, "--last", "20")
    yield "History, all", command("show", id)
    yield "Search", command("search", text(40), "--conversation", id)
    yield "Export", command("export", id)
    yield "Import", command("import", str(file))
    yield "Erase a message", command("erase", copy, "--seq", str(size))
    yield "Erase", command("erase", copy)


def _timed(features: Callable[[], Features], repeats: int) -> dict[str, float]:
    runs = [{name: ms_of(call) for name, call in features()} for _ in range(repeats)]
    return {name: median(run[name] for run in runs) for name in runs[0]}


def run() -> None:
    headers = {"authorization": f"Bearer {servers.KEY}", "accept": "application/json"}
    columns: dict[str, dict[str, float]] = {}
    with TemporaryDirectory() as folder, Memory(url := f"sqlite:///{folder}/chat.db") as memory:
        ids = {size: str(filled(memory, size, user_id=new_id()).id) for size in SIZES}

        def measure(interface: str, features: Callable[[str, int], Features], repeats: int) -> None:
            for size, id in ids.items():
                columns[f"{interface}, {size:,}"] = _timed(partial(features, id, size), repeats)

        measure("Library", partial(_python, memory), _REPEATS)
        with (
            servers.serving(url) as address,
            Memory(address, api_key=servers.KEY) as remote,
            httpx2.Client(base_url=address, headers=headers) as client,
        ):
            measure("HTTP", partial(_http, remote, client), _REPEATS)
        measure("Command", partial(_command_line, url, folder), repeats=1)
    names = max(columns.values(), key=len)
    rows = ([name, *(column.get(name) for column in columns.values())] for name in names)
    report.table("features", ["ms", *columns], rows)
