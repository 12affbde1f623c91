"""The one cache in the core: values derived from an immutable object, kept on that object.

A message or a summary never changes, so whatever is computed from it can be reused on the next
turn, and is freed together with it. A memo only saves time: every result is the same without it.
"""

from collections.abc import Hashable
from typing import Any, Generic, Protocol, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

Memos = dict["Memo[Any, Any]", dict[Any, Any]]


class HasMemos(Protocol):
    @property
    def memos(self) -> Memos: ...


class Memo(Generic[K, V]):
    """One kind of derived value. Each object keeps at most `size` of them, found by key."""

    def __init__(self, size: int = 1) -> None:
        self._size = size

    def get(self, owner: HasMemos, key: K) -> V | None:
        values: dict[K, V] | None = owner.memos.get(self)
        return values.get(key) if values else None

    def put(self, owner: HasMemos, key: K, value: V) -> V:
        values = owner.memos.setdefault(self, {})
        if len(values) >= self._size:
            values.clear()
        values[key] = value
        return value
