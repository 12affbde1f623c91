"""Keeps a forked child from inheriting a store's connection or a held lock.

Two processes that share a socket garble its traffic. A child that inherits a SQLite connection
believes that it holds file locks which it does not, so its writes can be lost.
"""

import os
import threading
from contextlib import suppress
from weakref import WeakSet


class ForkSafe:
    """A store that is locked and closed before every fork. It must reconnect when next used."""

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
