"""Estimates the stack's monthly bill from the units that one conversation uses in its lifetime."""

import io
import time
from contextlib import redirect_stdout
from typing import Any

import boto3

from benchmarks import report, servers
from benchmarks.aws_meter import item_size, metered
from benchmarks.charges import Charge
from benchmarks.deployment import HOUR, Deployment, Use
from tests.support.template import resources
from threadkeep.aws.observing import observed
from threadkeep.core.limits import IDLE_SECONDS

_USE = Use("warm", pause=60, keyed=True)
_LENGTH = 100
_SIZES = {"10 thousand": 1e4, "1 million": 1e6, "100 million": 1e8}
_GB, _MINUTES = 2**30, 30 * 24 * 60

# Assumed, and listed in docs/performance.md.
_CORES = 1024 / 1769
_WAIT_SECONDS = {"dynamodb": 0.005, "s3": 0.030}
_DISPATCH_GB_SECONDS, _AUTHORIZE_GB_SECONDS = 0.25 * 0.030, 0.010
_LAMBDA_LOG_BYTES, _ACCESS_LOG_BYTES = 350, 170
_METRICS = 5
_POLLS_A_MINUTE = 3  # A long poll of an empty queue lasts 20 seconds.


def _idle_polls() -> int:
    """Count the requests that Lambda sends in a month to the stack's queues while they are empty.

    Lambda keeps five pollers on a queue whose mapping sets MaximumConcurrency, and otherwise two.
    The stack has both of its queues and mappings whether or not it has a model.
    """
    pollers = 0
    for mapping in resources("AWS::Lambda::EventSourceMapping").values():
        source, _ = mapping["EventSourceArn"]["Fn::GetAtt"]
        if source in resources("AWS::SQS::Queue"):
            pollers += 5 if "MaximumConcurrency" in mapping.get("ScalingConfig", {}) else 2
    return pollers * _POLLS_A_MINUTE * _MINUTES


def _run_lifetime(table: str, length: int) -> tuple[Deployment, int]:
    """Run a conversation from its first turn until it is archived for being idle.

    Also return the bytes that it keeps in the table while it is idle.
    """
    deployment = Deployment(table, _USE)
    deployment.turns(length)
    deployment.wait(HOUR)
    client: Any = boto3.client("dynamodb")
    client.unmetered = True
    table_bytes = sum(map(item_size, client.scan(TableName=table)["Items"]))
    deployment.wait(IDLE_SECONDS)
    return deployment, table_bytes


def _archived_bytes() -> int:
    listed = boto3.client("s3").list_objects_v2(Bucket=servers.BUCKET)
    return sum(blob["Size"] for blob in listed.get("Contents", []))


def _units(length: int) -> tuple[Charge, dict[str, float]]:
    """Return what one turn uses, averaged over a conversation of this many turns."""
    table, before = servers.new_table(), _archived_bytes()
    with metered() as usage:
        deployment, table_bytes = _run_lifetime(table, length)
    archived = _archived_bytes() - before

    again = Deployment(servers.new_table(), _USE)  # Unmetered, since the meter's reads use CPU.
    with redirect_stdout(io.StringIO()) as log:
        turns, began = observed(again.turns), time.process_time()
        turns(length)
        again.wait(HOUR + IDLE_SECONDS)
        cpu = time.process_time() - began
    waits = sum(_WAIT_SECONDS[call.partition(".")[0]] * n for call, n in usage.calls.items())
    totals = {
        **deployment.counts,
        "gb_seconds": cpu / _CORES + waits,
        "log_bytes": len(log.getvalue()),
        "table_bytes": table_bytes,
        "s3_bytes": archived,
    }
    return Charge.of(usage, length), {name: total / length for name, total in totals.items()}


def _month(turns: float, charge: Charge, each: dict[str, float]) -> dict[str, float]:
    """Return each line of the bill, in dollars, for this many turns a month."""
    used = {name: turns * units for name, units in each.items()}
    requests, jobs = used["requests"], used["jobs"]
    authorized = min(requests, _MINUTES)  # one key, which the gateway remembers for a minute
    calls = requests + authorized + 2 * jobs
    gb_seconds = (
        used["gb_seconds"] + jobs * _DISPATCH_GB_SECONDS + authorized * _AUTHORIZE_GB_SECONDS
    )
    logged = used["log_bytes"] + calls * _LAMBDA_LOG_BYTES + requests * _ACCESS_LOG_BYTES
    lines = {
        "DynamoDB and S3 requests": turns * charge.dollars / 1e6,
        "Gateway": requests * 1.00 / 1e6,
        "Lambda": calls * 0.20 / 1e6 + gb_seconds * 0.0000166667,
        "Queue": (3 * jobs + _idle_polls()) * 0.40 / 1e6,
        "Logs": logged / _GB * (0.50 + 0.03),
        "Alarms and metrics": len(resources("AWS::CloudWatch::Alarm")) * 0.10 + _METRICS * 0.30,
        "Table storage": used["table_bytes"] / _GB * 0.25,
        "Table backups": used["table_bytes"] / _GB * 0.20,
        "A year's archive and index": 12 * used["s3_bytes"] / _GB * 0.023,
    }
    return lines | {
        "**Total**": sum(lines.values()),
        "Extra if replies leave AWS": used["reply_bytes"] / _GB * 0.09,
    }


def run() -> None:
    with servers.aws():
        lifetimes = {length: _units(length) for length in (_LENGTH, 10, 1)}
    report.table(
        "lives",
        ["Turns in all", "$", "WRU", "RRU", "S3 writes", "Round trips", "Jobs", "Reply, KB"],
        (
            [length, *charge, each["jobs"], each["reply_bytes"] / 1024]
            for length, (charge, each) in sorted(lifetimes.items())
        ),
    )
    months = [_month(turns, *lifetimes[_LENGTH]) for turns in _SIZES.values()]
    rows = ([line, *(month[line] for month in months)] for line in months[0])
    report.table("bill", ["$ a month", *(f"{size} turns" for size in _SIZES)], rows)
