"""Keeps two processes from paying for the same summary. Correctness never depends on it."""

import math
import threading
from collections.abc import Callable

from threadkeep.log import codec, timers
from threadkeep.log.service import Service

_SHORTEST_LEASE_SECONDS, _LONGEST_LEASE_SECONDS = 3.0, 30.0


class Lease:
    """A row that tells other processes that a job is running on a subject.

    Each term lasts about as long as the job has run so far, within fixed limits. So a crash delays
    other processes little, and a long job needs few renewals.
    """

    def __init__(self, service: Service, subject: str) -> None:
        self._store, self._clock = service.store, service.clock
        self._row = timers.partition(subject), "lease"
        self._lock = threading.Lock()
        self._began, self._renew_at = 0.0, math.inf

    def take(self, is_urgent: Callable[[], bool]) -> bool:
        """Try to take the lease, and return whether that worked. An urgent job takes it over."""
        if row := self._store.get(*self._row):
            left = codec.number_in(row, "until") - self._clock()
            # A lease that runs far longer than any is given for was set by a wrong clock.
            if 0 < left <= 2 * _LONGEST_LEASE_SECONDS and not is_urgent():
                return False
            self._delete()
        self._began = self._clock()
        with self._lock:
            value, renew_at = self._next_term()
            if taken := self._store.insert(*self._row, value):
                self._renew_at = renew_at
        return taken

    def renew(self) -> None:
        """Extend the lease if it is held and a third of its term has passed."""
        if self._renew_at <= self._clock():
            with self._lock:
                if self._renew_at < math.inf:
                    value, self._renew_at = self._next_term()
                    self._store.put(*self._row, value)

    def release(self) -> None:
        with self._lock:
            if self._renew_at < math.inf:
                self._renew_at = math.inf
                self._delete()

    def _next_term(self) -> tuple[bytes, float]:
        """Return the row's value for a term that starts now, and the time to renew it."""
        now = self._clock()
        length = min(max(now - self._began, _SHORTEST_LEASE_SECONDS), _LONGEST_LEASE_SECONDS)
        return codec.pack({"until": now + length}), now + length / 3

    def _delete(self) -> None:
        self._store.delete(self._row[0], [self._row[1]])
