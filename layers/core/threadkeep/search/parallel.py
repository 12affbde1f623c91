"""Many reads at once."""

import math
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from threadkeep.log.service import Service

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 10  # boto3 keeps this many connections
_NEAR_SECONDS = 0.0005


class _Distance:
    def __init__(self, service: Service) -> None:
        self.seconds = math.inf


def note_round_trip(service: Service, seconds: float) -> None:
    distance = service.part(_Distance)
    distance.seconds = min(distance.seconds, seconds)


def fetch_all(service: Service, fetch: Callable[[T], R], items: Collection[T]) -> list[R]:
    """Threads hide a network's latency, but cost more than a read from a store that is near."""
    if len(items) < 2 or service.part(_Distance).seconds < _NEAR_SECONDS:
        return [fetch(item) for item in items]
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(fetch, items))
