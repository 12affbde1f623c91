"""An in-memory store, whose data is lost when the process exits."""

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence

from threadkeep.core.ports import Row, Wake
from threadkeep.stores.common import paged
from threadkeep.stores.forking import ForkSafe


class MemoryStore(ForkSafe):
    def __init__(self) -> None:
        super().__init__()
        self._values: dict[tuple[str, str], bytes] = {}
        self._keys: dict[str, list[str]] = {}
        self._wake_at: dict[tuple[str, str], float] = {}
        self._schedule: list[tuple[float, str, str]] = []

    def insert(
        self,
        partition: str,
        key: str,
        value: bytes,
        *,
        after: str | None = None,
        wake_at: float | None = None,
        expires_at: float | None = None,
    ) -> bool:
        with self._lock:
            if (partition, key) in self._values:
                return False
            if after is not None and (partition, after) not in self._values:
                return False
            self.put(partition, key, value, wake_at=wake_at)
            return True

    def put(self, partition: str, key: str, value: bytes, *, wake_at: float | None = None) -> None:
        with self._lock:
            if (partition, key) not in self._values:
                insort(self._keys.setdefault(partition, []), key)
            self._values[partition, key] = value
            self._unschedule(partition, key)
            if wake_at is not None:
                at = self._wake_at[partition, key] = round(wake_at, 3)
                insort(self._schedule, (at, partition, key))

    def get(self, partition: str, key: str) -> bytes | None:
        with self._lock:
            return self._values.get((partition, key))

    def scan(
        self, partition: str, *, start: str = "", reverse: bool = False, page: int = 100
    ) -> Iterator[Row]:
        def fetch(low: str, high: str) -> list[Row]:
            with self._lock:
                keys = self._keys.get(partition, [])
                span = range(bisect_left(keys, low), bisect_left(keys, high))
                chosen = (span[::-1] if reverse else span)[:page]
                return [Row(keys[i], self._values[partition, keys[i]]) for i in chosen]

        return paged(fetch, start, reverse, page)

    def delete(self, partition: str, keys: Sequence[str]) -> None:
        with self._lock:
            held = self._keys.get(partition, [])
            for key in keys:
                if self._values.pop((partition, key), None) is not None:
                    del held[bisect_left(held, key)]
                    self._unschedule(partition, key)
            if not held:
                self._keys.pop(partition, None)

    def partition_roots(self) -> set[str]:
        with self._lock:
            return {partition.partition("/")[0] for partition in self._keys}

    def due(self, now: float, limit: int) -> list[Wake]:
        with self._lock:
            first = self._schedule[:limit]
        return [Wake(partition, key, at) for at, partition, key in first if at <= round(now, 3)]

    def settle(self, wake: Wake) -> None:
        with self._lock:
            if self._wake_at.get((wake.partition, wake.key)) == round(wake.at, 3):
                self._unschedule(wake.partition, wake.key)

    def purge(self) -> None:
        pass

    def _unschedule(self, partition: str, key: str) -> None:
        if (at := self._wake_at.pop((partition, key), None)) is not None:
            del self._schedule[bisect_left(self._schedule, (at, partition, key))]
