import json
import multiprocessing
import os
import time
from itertools import count

import pytest

from tests.support.waiting import PATIENCE_SECONDS
from threadkeep.stores import open_storage

pytestmark = pytest.mark.parametrize(
    "durable_url", ["sqlite", "file", "postgres", "redis"], indirect=True
)
fork = multiprocessing.get_context("fork")


def append(store, value, **options):
    while True:
        last = next(store.scan("log", reverse=True, page=1), None)
        key = f"{int(last.key) + 1 if last else 0:010}"
        if store.insert("log", key, json.dumps(value).encode(), after=last and last.key, **options):
            return


def logged(store):
    return [json.loads(row.value) for row in store.scan("log")]


def start(target, *arguments):
    process = fork.Process(target=target, args=arguments, daemon=True)
    process.start()
    return process


def exit_code(process):
    process.join(PATIENCE_SECONDS)
    return process.exitcode


def test_processes_that_start_at_once_on_a_new_store_lose_nothing(opened, durable_url):
    together = fork.Barrier(8)

    def write(writer):
        store = open_storage(durable_url).store
        together.wait()
        for number in range(15):
            append(store, [writer, number])

    writers = [start(write, writer) for writer in range(8)]

    assert [*map(exit_code, writers)] == [0] * 8
    by_writer = sorted(logged(opened(durable_url).store), key=lambda row: row[0])
    assert by_writer == [[writer, number] for writer in range(8) for number in range(15)]


def test_a_store_in_use_survives_a_fork_and_its_parent_closing(opened, durable_url):
    store = opened(durable_url).store
    append(store, "before")
    turn = fork.Barrier(2, timeout=PATIENCE_SECONDS)

    def child():
        append(store, "child")
        turn.wait()
        turn.wait()
        append(store, "alone")

    process = start(child)
    turn.wait()
    append(store, "parent")
    store.close()
    turn.wait()

    assert exit_code(process) == 0
    assert logged(opened(durable_url).store) == ["before", "child", "parent", "alone"]


def test_a_killed_writer_leaves_every_acknowledged_row_with_its_wake(opened, durable_url):
    acknowledged = set()
    for life in range(6):
        receiver, sender = fork.Pipe(duplex=False)

        def write(life=life, sender=sender):
            store = open_storage(durable_url).store
            for number in count():
                append(store, f"{life}.{number}", wake_at=1)
                sender.send(f"{life}.{number}")

        process = start(write)
        assert receiver.poll(PATIENCE_SECONDS)
        time.sleep(0.003 * life)
        process.kill()
        process.join()
        while receiver.poll():
            acknowledged.add(receiver.recv())

    store = opened(durable_url).store
    append(store, "last", wake_at=1)
    assert acknowledged <= set(logged(store))
    assert sorted(wake.key for wake in store.due(1, 10_000)) == [r.key for r in store.scan("log")]


def test_prefixes_share_a_place_without_meeting(opened, durable_url):
    url = durable_url if "?" in durable_url else f"{durable_url}?prefix=app"
    one, other = opened(url), opened(f"{url}-2:")
    one.store.put("p", "k", b"1", wake_at=1)
    one.archive.write("f", "n", os.urandom(10))

    assert other.store.get("p", "k") is None
    assert other.store.due(2, 10) == other.archive.names("f") == []
    assert opened(url).store.get("p", "k") == b"1"
