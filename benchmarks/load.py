"""Loads `threadkeep serve` on SQLite with 64 clients, each sending as soon as it is answered."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from statistics import quantiles
from tempfile import TemporaryDirectory

from benchmarks import report, servers
from benchmarks.workload import WINDOWED, ms_of, new_id, turns
from threadkeep import Memory, Policy

_CLIENTS, _REQUESTS, _LENGTH = 64, 40, 40

Request = tuple[str, str, bytes | None]


def _send(connection: HTTPConnection, request: Request) -> None:
    connection.request(*request, {"authorization": f"Bearer {servers.KEY}"})
    reply = connection.getresponse()
    assert reply.read()
    assert reply.status == 200, reply.status


def _client(url: str, requests: list[Request]) -> list[float]:
    connection = HTTPConnection(url.removeprefix("http://"), timeout=60)
    return [ms_of(_send, connection, request) for request in requests]


def _load(url: str, clients: list[list[Request]]) -> list[float]:
    began = time.perf_counter()
    with ThreadPoolExecutor(_CLIENTS) as pool:
        times = [ms for each in pool.map(partial(_client, url), clients) for ms in each]
    rate, percentiles = len(times) / (time.perf_counter() - began), quantiles(times, n=100)
    return [rate, percentiles[49], percentiles[98]]


def _turn(id: str | None) -> Request:
    body = json.dumps({"messages": turns(), "context": True})
    return "POST", f"/v1/conversations/{id}/messages", body.encode()


def _read(id: str | None) -> Request:
    return "GET", f"/v1/conversations/{id}/context", None


def run() -> None:
    with (
        TemporaryDirectory() as folder,
        servers.serving(f"sqlite:///{folder}/chat.db") as url,
        Memory(url, api_key=servers.KEY) as memory,
    ):

        def chats(policy: Policy | None) -> list[str | None]:
            made = [memory.conversation(new_id(), policy=policy) for _ in range(_CLIENTS)]
            for chat in made:
                chat.append(turns(_LENGTH))
            return [chat.id for chat in made]

        windowed, default = chats(WINDOWED), chats(None)
        rows = []
        for name, request, ids in (
            ("Turns, 20-message window", _turn, windowed),
            ("Turns, default policy", _turn, default),
            ("Turns, 20-message window, all in one conversation", _turn, windowed[:1] * _CLIENTS),
            ("Contexts, default policy", _read, default),
        ):
            memory.drain()
            rows.append(
                [name, *_load(url, [[request(id) for _ in range(_REQUESTS)] for id in ids])]
            )
        stored = sum(memory.conversation(id).status().message_count for id in windowed + default)
        assert stored == 2 * _CLIENTS * (2 * _LENGTH + 3 * _REQUESTS), "a turn was lost or doubled"
    report.table("load", ["Requests", "A second", "Median ms", "p99 ms"], rows)
