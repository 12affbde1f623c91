"""Play a long tool-using conversation through `threadkeep serve`, and check what comes back.

The conversation is invented and scripted, so no model is needed. With THREADKEEP_MODEL set, that
model writes the summaries.
"""

import json
import os
import random
import re
import secrets
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import httpx2
from rich.console import Console
from rich.text import Text

Message = dict[str, Any]

FOLDER = Path(".demo")
STORE = f"sqlite:///{FOLDER}/demo.db"
COMMAND = Path(sys.executable).with_name("threadkeep")
USER, CONVERSATION = "ada", "slow-checkout"
PATH = f"/v1/conversations/{CONVERSATION}"
BUDGET = 4_000
EARLY_FACT = "INC-4471"
SERVICES = ["gateway", "cart", "pricing", "inventory", "payments", "fraud", "shipping", "receipts"]

console = Console(highlight=False, markup=False, soft_wrap=True)
chance = random.Random(7)


def says(role: str, text: str) -> Message:
    return {"role": role, "content": text}


def uses(tool: str, result: str, **arguments: Any) -> list[Message]:
    id = f"call_{chance.getrandbits(32):08x}"
    function = {"name": tool, "arguments": json.dumps(arguments)}
    call = {"id": id, "type": "function", "function": function}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id, "content": result},
    ]


def latency(service: str, p99: int) -> list[Message]:
    minutes = [{"at": f"09:{m}0", "p99_ms": p99 - chance.randrange(p99 // 8)} for m in range(5)]
    result = {"service": service, "peak_p99_ms": p99, "series": minutes}
    return uses("query_metrics", json.dumps(result), service=service, metric="latency")


def logs(service: str, lines: int, slow: bool = False) -> list[Message]:
    def line(second: int) -> str:
        waits = slow and second % 3 == 0
        event = "WARN waited for a connection, pool=10/10" if waits else "INFO request served"
        took = chance.randrange(1_800, 2_400) if waits else chance.randrange(8, 60)
        return f"09:{40 + second // 60}:{second % 60:02} {service} {event} took={took}ms"

    return uses("search_logs", "\n".join(map(line, range(lines))), service=service, limit=lines)


def turns() -> Iterator[list[Message]]:
    """An engineer and an on-call assistant track down a slow checkout."""
    yield [
        says("system", "You are the on-call assistant of a web shop. Check before you conclude."),
        says("user", f"I'm Ada. Checkout is slow since 09:10, and the ticket is {EARLY_FACT}."),
        says("assistant", "Understood. Is there anything I must not touch while we look?"),
    ]
    yield [
        says("user", "Remember: never restart the primary database. I prefer a rollback to a fix."),
        says("assistant", "No database restarts, and rollbacks first. Where shall I start?"),
    ]
    for service in SERVICES:
        slow = service == "inventory"
        p99 = 2_400 if slow else chance.randrange(60, 180)
        verdict = "That is twenty times its usual." if slow else "That is normal for it."
        yield [
            says("user", f"How does {service} look?"),
            *latency(service, p99),
            says("assistant", f"The p99 of {service} peaks at {p99} ms. {verdict}"),
        ]
        found = "Every third request waits for a connection." if slow else "Nothing unusual there."
        yield [
            says("user", f"Read the {service} logs too."),
            *logs(service, 240 if slow else 24, slow),
            says("assistant", found),
        ]
    change = "release 2.31.0 at 09:08\n--- config/db.toml\n-pool_size = 100\n+pool_size = 10"
    yield [
        says("user", "So it is inventory. What changed there this morning?"),
        *uses("list_deploys", change, service="inventory", since="08:00"),
        says(
            "assistant", "Release 2.31.0 cut the pool from 100 to 10, two minutes before it began."
        ),
    ]
    yield [
        says("user", "Roll it back."),
        *uses("roll_back", "inventory is at 2.30.4 on 6 of 6 hosts", service="inventory"),
        *latency("inventory", 120),
        says("assistant", "Inventory is back on 2.30.4, and its p99 is down to 120 ms."),
    ]
    for service in ("gateway", "cart", "inventory", "payments"):
        yield [
            says("user", f"Is {service} clean now?"),
            *logs(service, 24),
            says("assistant", f"Yes. No request to {service} waits, and none takes over 60 ms."),
        ]
    yield [says("user", "Good. Write the closing note for the ticket I gave you at the start.")]


@contextmanager
def serving(key: str) -> Iterator[httpx2.Client]:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("THREADKEEP_") or name == "THREADKEEP_MODEL"
    }
    log = FOLDER / "serve.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            [COMMAND, "serve", "--port", "0", "--store", STORE],
            env=environment | {"THREADKEEP_API_KEY": key},
            stdout=output,
            stderr=output,
        )
    try:
        while not (address := re.search(r"(http://127\.0\.0\.1:\d+)\D", log.read_text())):
            if server.poll() is not None:
                sys.exit(f"threadkeep serve did not start:\n{log.read_text()}")
            time.sleep(0.05)
        headers = {"Authorization": f"Bearer {key}"}
        with httpx2.Client(
            base_url=address[1], headers=headers, timeout=60, trust_env=False
        ) as api:
            yield api
    finally:
        server.terminate()
        server.wait()


def call(api: httpx2.Client, path: str, body: Any = None) -> Any:
    reply = api.get(path) if body is None else api.post(path, json=body)
    if reply.is_error:
        sys.exit(f"{path} answered {reply.status_code}: {reply.text}")
    return reply.json()


def settled(api: httpx2.Client) -> Any:
    """Give the background worker the moment that a person would take to type."""
    deadline = time.monotonic() + 60
    while (status := call(api, PATH))["compaction"]["state"] == "pending":
        if time.monotonic() > deadline:
            sys.exit(f"the compaction did not finish; see {FOLDER}/serve.log")
        time.sleep(0.02)
    return status


def play(api: httpx2.Client) -> tuple[list[Message], list[Any]]:
    """Append turn by turn. Return the messages, and the context after each turn."""
    console.print(f"turn  messages  history  context  (tokens; budget {BUDGET:,})", style="bold")
    sent: list[Message] = []
    contexts, archived = [], 0
    began = datetime.now(UTC) - timedelta(hours=1)
    for number, turn in enumerate(turns(), 1):
        body = {
            "messages": turn,
            "user_id": USER,
            "policy": {"max_tokens": BUDGET},
            "created_at": (began + timedelta(minutes=2 * number)).isoformat(),
            "context": True,
        }
        sent += turn
        contexts.append(call(api, f"{PATH}/messages", body)["context"])
        history, tokens = (
            call(api, f"{PATH}/context?strategy=none")["tokens"],
            contexts[-1]["tokens"],
        )
        row = Text(f"{number:4}  {len(sent):8}  {history:7,}  {tokens:7,}  ")
        filled = round(16 * tokens / BUDGET)
        row.append("#" * filled, "cyan").append("." * (16 - filled), "dim")
        if (through := settled(api)["archived_through"]) > archived:
            row.append(f"  compacted {archived + 1}-{through}", "yellow")
            archived = through
        console.print(row)
    return sent, contexts


def remember(api: httpx2.Client) -> None:
    """With a model set, memories like these are extracted in the background."""
    for kind, text, seq in [
        ("profile", "Ada prefers a rollback to a fix.", 4),
        ("observation", "The primary database must never be restarted.", 4),
    ]:
        source = {"conversation_id": CONVERSATION, "seq": seq}
        call(api, f"/v1/users/{USER}/memories", {"kind": kind, "text": text, "source": source})


def check(api: httpx2.Client, sent: list[Message], contexts: list[Any]) -> bool:
    status, last = settled(api), contexts[-1]
    summary, archived = status["summary"] or "", status["archived_through"]
    stored = [record["message"] for record in call(api, f"{PATH}/messages?limit=1000")["data"]]
    query = {"query": "waited for a connection", "conversation_id": CONVERSATION, "limit": 3}
    hits = call(api, "/v1/search", query)["data"]
    largest = max(context["tokens"] for context in contexts)

    author = "a model" if status["compaction"]["summarised_through"] else "code, with no model"
    console.print(f"\nThe summary begins (by {author}):", style="bold")
    for line in summary.splitlines()[:4]:
        console.print(f"  {line[:96]}", style="dim")
    if error := status["compaction"]["last_error"]:
        console.print(f"  The model failed: {error}", style="yellow")
    console.print()

    claims = {
        f"Every context fitted the budget; the largest had {largest:,} tokens.": largest <= BUDGET,
        f"{EARLY_FACT}, from the first turn, is still in the last context, through the summary.": (
            EARLY_FACT in summary and EARLY_FACT in json.dumps(last["messages"])
        ),
        f"All {len(sent)} messages came back equal, {archived} of them from the archive.": (
            stored == sent and archived > len(sent) / 2
        ),
        f"A search for {query['query']!r} finds the log lines in an archived tool result.": any(
            hit["seq"] <= archived and "pool=10/10" in hit["text"] for hit in hits
        ),
    }
    for claim, holds in claims.items():
        console.print(Text.assemble(("ok     ", "green") if holds else ("FAILED ", "red"), claim))
    return all(claims.values())


def main() -> None:
    key = f"demo-{secrets.token_hex(12)}"
    with serving(key) as api:
        if not check(api, *play(api)):
            sys.exit(1)
        remember(api)
    command = COMMAND.relative_to(Path.cwd()) if COMMAND.is_relative_to(Path.cwd()) else COMMAND
    console.print("\nTo see this conversation in the inspector, run", style="bold")
    console.print(f"  THREADKEEP_API_KEY={key} {shlex.quote(str(command))} serve --store {STORE}")
    console.print("and open", style="bold")
    console.print(f"  http://127.0.0.1:8787/ui#/conversations/{CONVERSATION}?key={key}")


if __name__ == "__main__":
    main()
