"""Measures the time and the charge of a turn on DynamoDB, for threadkeep and its peers."""

from botocore.exceptions import ClientError

from benchmarks import chart, report, servers
from benchmarks.aws_meter import metered
from benchmarks.charges import CYCLES, Charge
from benchmarks.deployment import HOUR, Deployment, Use
from benchmarks.peers import FLOOR, PEERS
from benchmarks.workload import (
    CYCLE,
    WINDOWED,
    Contender,
    appending,
    filled,
    in_turn_blocks,
    race,
    turns,
)
from threadkeep import Memory

_LENGTHS = (100, 1_000)
_OURS, _FUNCTION = "threadkeep", "threadkeep, warm function"


def _deployed(length: int, use: Use) -> tuple[Deployment, float]:
    deployment = Deployment(servers.new_table(), use)
    deployment.fill(length)
    deployment.wait(HOUR)
    with metered() as usage:
        deployment.turns(CYCLES * CYCLE)
        deployment.wait(HOUR)
    return deployment, Charge.of(usage, CYCLES * CYCLE).dollars


def _dollars(peer: Contender) -> float:
    peer.turn(turns())
    with metered() as usage:
        for _ in range(peer.block):
            peer.turn(turns())
    return Charge.of(usage, peer.block).dollars


def _measure(memory: Memory, length: int) -> dict[str, tuple[float, float, float | None]]:
    """Return each contender's milliseconds, CPU milliseconds and dollars."""
    dollars = {_OURS: _deployed(length, Use(policy=WINDOWED))[1]}
    function, dollars[_FUNCTION] = _deployed(length, Use("warm", policy=WINDOWED))
    contenders = {
        _OURS: appending(memory, filled(memory, length, policy=WINDOWED)),
        "threadkeep, `turn()`": in_turn_blocks(memory, filled(memory, length, policy=WINDOWED)),
        _FUNCTION: Contender(function.append, drain=function.wait),
    }
    for peer in (FLOOR, *PEERS):
        try:
            contenders[peer.name] = peer.start(turns(length))
        except ClientError as error:
            if "size" not in str(error):
                raise
        else:
            dollars[peer.name] = _dollars(contenders[peer.name])
    return {name: (*t, dollars.get(name)) for name, t in race(contenders, rounds=5).items()}


def run() -> None:
    with servers.aws(), Memory(servers.new_dynamodb_url()) as memory:
        short, long = results = [_measure(memory, length) for length in _LENGTHS]
    report.table(
        "dynamodb",
        ["Store", "ms at 100 turns", "CPU ms", "$", "ms at 1,000", "CPU ms", "$"],
        ([name, *short[name], *long.get(name, ("fails", None, None))] for name in short),
    )
    keepers = [peer.name for peer in PEERS if peer.keeps_history]
    to_floor = max(row[_OURS][0] / row[FLOOR.name][0] for row in results)
    lead = min(row[name][0] / row[_OURS][0] for row in results for name in keepers if name in row)
    report.target(
        "Turn on DynamoDB",
        "at most 1.25x the floor; 2x faster than each peer that keeps history",
        f"{to_floor:.2f}x the floor; {lead:.1f}x faster than the nearest",
        met=to_floor <= 1.25 and lead >= 2,
    )
    chart.draw({name: (ms, usd) for name, (ms, _, usd) in short.items() if usd is not None})
