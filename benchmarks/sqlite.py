"""Times a turn on SQLite. Every contender has a write-ahead log and syncs each commit."""

import asyncio
import json
import sqlite3
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from agents import SQLiteSession

from benchmarks import report
from benchmarks.workload import (
    WINDOW,
    WINDOWED,
    Contender,
    Messages,
    appending,
    filled,
    in_turn_blocks,
    race,
    turns,
)
from threadkeep import Memory

_LENGTH = 100


def _bare(path: Path) -> Contender:
    database = sqlite3.connect(path, isolation_level=None)
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
        "CREATE TABLE turns (number INTEGER PRIMARY KEY, messages TEXT)"
    )

    def turn(messages: Messages) -> Messages:
        database.execute("INSERT INTO turns (messages) VALUES (?)", [json.dumps(messages)])
        newest = database.execute("SELECT messages FROM turns ORDER BY number DESC LIMIT 10")
        return [message for (row,) in newest.fetchall()[::-1] for message in json.loads(row)]

    for _ in range(_LENGTH):
        turn(turns())
    return Contender(turn)


def _session(path: Path) -> Contender:
    session, loop = SQLiteSession("chat", path), asyncio.new_event_loop()

    async def turn(messages: Any) -> None:
        await session.add_items(messages)
        assert len(await session.get_items(limit=WINDOW)) == WINDOW

    loop.run_until_complete(turn(turns(_LENGTH)))
    settings = "SELECT * FROM pragma_journal_mode, pragma_synchronous"
    assert session._get_connection().execute(settings).fetchone() == ("wal", 2)
    return Contender(lambda messages: loop.run_until_complete(turn(messages)))


def run() -> None:
    with TemporaryDirectory() as folder, Memory(f"sqlite:///{folder}/ours.db") as memory:
        contenders = {
            "threadkeep": appending(memory, filled(memory, _LENGTH, policy=WINDOWED)),
            "threadkeep, `turn()`": in_turn_blocks(
                memory, filled(memory, _LENGTH, policy=WINDOWED)
            ),
            "threadkeep, default policy": appending(memory, filled(memory, _LENGTH)),
            "`SQLiteSession`": _session(Path(folder, "session.db")),
            "Bare insert and select": _bare(Path(folder, "bare.db")),
        }
        times = race(contenders, rounds=60)
    report.table("sqlite", ["Store", "ms", "CPU ms"], ([name, *t] for name, t in times.items()))
    ours, *_, session, bare = (timing.ms for timing in times.values())
    sync_rules_it_out = session < 2 * bare
    report.target(
        "Turn on SQLite",
        "2x faster than `SQLiteSession`; where even bare SQL is not, within 1.25x of bare",
        f"{session / ours:.2f}x as fast (bare: {session / bare:.2f}x); {ours / bare:.2f}x bare",
        met=2 * ours <= session or (sync_rules_it_out and ours <= 1.25 * bare),
    )
