"""Keeps a forked child from inheriting a connection or a held lock.

Two processes on one socket garble it, and a child with SQLite's connection believes that it holds
file locks which it lacks, so its writes can be lost.
"""

import os
import threading
from contextlib import suppress
from weakref import WeakSet


class ForkSafe:
    """Is closed, under its lock, before every fork. It must reopen itself when next used."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        with _registry_lock:
            _registry.add(self)

    def close(self) -> None:
        pass


_registry: WeakSet[ForkSafe] = WeakSet()
_registry_lock = threading.Lock()


def _before() -> None:
    _registry_lock.acquire()
    for store in _registry:
        store._lock.acquire()
        # A store that another thread is still constructing has nothing to close, and may raise.
        # The other stores must be locked all the same.
        with suppress(Exception):
            store.close()


def _after() -> None:
    for store in _registry:
        store._lock.release()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after)
