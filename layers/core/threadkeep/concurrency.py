"""Locks and caches that are safe from several threads, and across `os.fork()`.

A forked child has only the thread that forked. Whatever another thread held at that moment stays
held for good, and whatever it was changing stays half changed.
"""

import os
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, Self, TypeVar, overload
from weakref import WeakSet

from cachetools import LRUCache

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Lock:
    """A re-entrant lock that a forked child finds free, unless the forking thread holds it.

    What it guards must be usable when half changed, or be out of the child's reach, as the values
    of a `Cache` are.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _inherited.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        self._lock.release()

    def _after_fork(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()


class Cache(Generic[K, V]):
    """Keeps the most recently used values whose sizes fit `capacity`. A forked child's is empty.

    A value is measured when it is put, so put it again after it has grown.
    """

    def __init__(self, capacity: int, size_of: Callable[[V], int] = lambda value: 1) -> None:
        self._capacity, self._size_of, self._lock = capacity, size_of, Lock()
        self._values: LRUCache[K, V] = LRUCache(capacity, size_of)
        _inherited.add(self)

    def __contains__(self, key: K) -> bool:
        with self._lock:
            return key in self._values

    def get(self, key: K) -> V | None:
        with self._lock:
            return self._values.get(key)

    def put(self, key: K, value: V) -> None:
        """A value that is larger than the whole cache only removes the key's earlier value."""
        with self._lock:
            if self._size_of(value) <= self._capacity:
                self._values[key] = value
            else:
                self.pop(key)

    def pop(self, key: K) -> V | None:
        with self._lock:
            return self._values.pop(key, None)

    def keys(self) -> list[K]:
        with self._lock:
            return list(self._values)

    def get_or_make(self, key: K, make: Callable[[], V]) -> V:
        """`make` runs outside the lock. If threads race, all get the value that was put first."""
        if (known := self.get(key)) is not None:
            return known
        made = make()
        with self._lock:
            if (known := self.get(key)) is not None:
                return known
            self.put(key, made)
        return made

    def _after_fork(self) -> None:
        self._values = LRUCache(self._capacity, self._size_of)


class cached_property(Generic[V]):
    """Like that of `functools`, which on Python 3.11 holds a lock that a child can inherit.

    Threads that race may each compute the value. All get the one that was stored first.
    """

    def __init__(self, compute: Callable[[Any], V]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> V: ...
    def __get__(self, instance: object, owner: type | None = None) -> Self | V:
        if instance is None:
            return self
        value: V = instance.__dict__.setdefault(self._name, self._compute(instance))
        return value


@contextmanager
def no_fork() -> Iterator[None]:
    """Make a fork by another thread wait for the end of this block. Blocks run side by side.

    It is for locks that a child cannot reset: those of native code, and the one that Python holds
    on a module while importing it. The block must not open or use a store, since a fork that is
    waiting already holds the stores' locks.
    """
    thread = threading.get_ident()
    if thread in _blocks:
        yield
        return
    block = threading.RLock()
    with block:
        with _entrance:
            _blocks[thread] = block
        try:
            yield
        finally:
            del _blocks[thread]


def before_fork(release: Callable[[], object]) -> None:
    """Have `release` called before every fork, at a time when no `no_fork` block is running."""
    _releases.append(release)


_inherited: WeakSet[Lock | Cache[Any, Any]] = WeakSet()
_entrance = threading.RLock()
_blocks: "dict[int, threading.RLock]" = {}
_releases: list[Callable[[], object]] = []


def _before() -> None:
    _entrance.acquire()
    for block in _blocks.copy().values():
        with block:
            pass
    for release in _releases:
        release()


def _in_child() -> None:
    _entrance.release()
    for inherited in list(_inherited):
        inherited._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_entrance.release, after_in_child=_in_child)
