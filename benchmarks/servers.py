"""Starts the servers that the benchmarks need, all on loopback."""

import os
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
BUCKET = "benchmark"
KEY = "tk_benchmark"


def guarded(module: str, *arguments: str) -> list[str]:
    """Return the command that runs a module offline in `.venv`, where no peer is loaded."""
    return [str(ROOT / ".venv/bin/python"), "-m", "benchmarks.offline", module, *arguments]


@contextmanager
def _listening(command: Sequence[str], **variables: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | variables, **quiet) as server:
        try:
            deadline = time.monotonic() + 60
            while not _accepts(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"This did not start: {' '.join(command)}")
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(store: str) -> Iterator[str]:
    """Run `threadkeep serve` with the API key KEY, and yield its URL."""
    with _listening(
        guarded("threadkeep", "serve", "--store", store), THREADKEEP_API_KEY=KEY
    ) as url:
        yield url


@contextmanager
def aws() -> Iterator[None]:
    """Run moto for S3, and dynalite for DynamoDB because it stays fast as a table grows."""
    import boto3

    dynalite = ["node", f"{ROOT}/.venv-bench/node_modules/dynalite/cli.js", "--createTableMs", "0"]
    with _listening(dynalite) as dynamodb, _listening(guarded("moto.server")) as s3:
        os.environ.update(AWS_ENDPOINT_URL=s3, AWS_ENDPOINT_URL_DYNAMODB=dynamodb)
        boto3.client("s3").create_bucket(Bucket=BUCKET)
        yield


def new_table(*keys: str) -> str:
    """Create a table with these keys or, by default, with those of template.yaml."""
    import boto3

    from tests.support.template import properties

    name, client = f"table-{uuid.uuid4().hex[:8]}", boto3.client("dynamodb")
    if keys:
        kinds = zip(keys, ("HASH", "RANGE"), strict=False)
        schema = {
            "AttributeDefinitions": [{"AttributeName": key, "AttributeType": "S"} for key in keys],
            "KeySchema": [{"AttributeName": key, "KeyType": kind} for key, kind in kinds],
        }
    else:
        parts = ("AttributeDefinitions", "KeySchema", "GlobalSecondaryIndexes")
        schema = {part: properties("Table")[part] for part in parts}
    client.create_table(TableName=name, BillingMode="PAY_PER_REQUEST", **schema)
    client.get_waiter("table_exists").wait(TableName=name, WaiterConfig={"Delay": 0.01})
    return name


def new_dynamodb_url() -> str:
    return f"dynamodb://{new_table()}?bucket={BUCKET}"
