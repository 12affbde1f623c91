"""Reads recorded agent runs, and converts two published recordings to that form.

`python -m benchmarks.runs FILE FOLDER` converts one of the files that `WHERE_TO_GET` names.
"""

import argparse
import gzip
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Message = dict[str, Any]
Run = list[Message]

AIRLINE, CODING = "agent-transcripts", "coding-session"
WHERE_TO_GET = (
    "Download historical_trajectories/gpt-4o-airline.json from "
    "https://github.com/sierra-research/tau-bench (commit 59a200c, MIT) and "
    "packages/coding-agent/test/fixtures/large-session.jsonl from "
    "https://github.com/badlogic/pi-mono (commit 83378aa, MIT), and run "
    "`python3 -m benchmarks.runs FILE FOLDER` on each. Your own runs go in FOLDER/NAME.jsonl, "
    'one {"id", "messages"} a line, in OpenAI chat format.'
)


def read(folder: Path) -> tuple[dict[str, list[Run]], list[Path]]:
    """Return the runs of each JSON Lines file by its name, and the files that hold other data."""
    found: dict[str, list[Run]] = {}
    skipped = []
    for file in sorted([*folder.glob("*.jsonl"), *folder.glob("*.jsonl.gz")]):
        records = list(_records(file))
        name = file.name.removesuffix(".gz").removesuffix(".jsonl")
        if not records or not all(map(_is_run, records)):
            skipped.append(file)
        elif name in found:
            raise ValueError(f"{folder} holds {name}.jsonl both plain and compressed. Keep one.")
        else:
            found[name] = [record["messages"] for record in records]
    return found, skipped


def convert(published: Path, folder: Path) -> Path:
    """Write τ-bench's results or pi's session as a new file of runs, and return its path."""
    if published.suffix == ".json":
        name, records = AIRLINE, _airline_runs(json.loads(published.read_bytes()))
    else:
        events = (event for event in _records(published) if event["type"] == "message")
        messages = [_from_pi(event["message"]) for event in events]
        name, records = CODING, [{"id": "pi-large-session", "messages": messages}]
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / f"{name}.jsonl"
    with file.open("x", encoding="utf-8") as lines:
        lines.writelines(f"{json.dumps(record)}\n" for record in records)
    return file


def _records(file: Path) -> Iterator[Any]:
    with gzip.open(file) if file.suffix == ".gz" else file.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if line.strip():
                try:
                    yield json.loads(line)
                except ValueError as error:
                    raise ValueError(f"Line {number} of {file} is not JSON: {error}") from None


def _is_run(record: Any) -> bool:
    return (
        isinstance(record, dict)
        and isinstance(record.get("messages"), list)
        and record.get("format", "openai-chat") == "openai-chat"
    )


def _airline_runs(results: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Choose the 40 longest runs of the first 25 tasks. The earlier task or trial wins a tie."""
    runs = {(run["task_id"], run["trial"]): run["traj"] for run in results if run["task_id"] < 25}
    longest = sorted(runs, key=lambda key: (-len(runs[key]), key))[:40]
    return [
        {"id": f"tau-airline-{task}-{trial}", "messages": runs[task, trial]}
        for task, trial in sorted(longest)
    ]


def _from_pi(message: dict[str, Any]) -> Message:
    """Convert a message of the pi coding agent, without its thinking or its author's folder."""
    parts = json.loads(json.dumps(message["content"]).replace("/Users/badlogic", "/home/dev"))
    text = "\n".join(part["text"] for part in parts if part["type"] == "text")
    if message["role"] == "toolResult":
        return {"role": "tool", "tool_call_id": message["toolCallId"], "content": text}
    calls = [
        {
            "id": part["id"],
            "type": "function",
            "function": {"name": part["name"], "arguments": json.dumps(part["arguments"])},
        }
        for part in parts
        if part["type"] == "toolCall"
    ]
    return {"role": message["role"], "content": text, **({"tool_calls": calls} if calls else {})}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=WHERE_TO_GET)
    parser.add_argument("file", type=Path, help="gpt-4o-airline.json or large-session.jsonl")
    parser.add_argument("folder", type=Path, help="where to write the runs")
    arguments = parser.parse_args()
    try:
        print(convert(arguments.file, arguments.folder))
    except (OSError, ValueError) as error:
        parser.error(str(error))
    except (KeyError, TypeError):
        parser.error(f"{arguments.file} is neither τ-bench's results nor a session of pi.")


if __name__ == "__main__":
    main()
