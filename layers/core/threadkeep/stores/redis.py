"""A store and its archive in Redis or Valkey. Each call is one run of redis.lua."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.resources import files
from typing import Any

import redis

from threadkeep.core.errors import ConfigurationError, Unavailable
from threadkeep.core.ports import Row, Wake
from threadkeep.stores.common import LAYOUT, check_layout, millis, paged, roots_of


class RedisStore:
    """Implements both `Store` and `Archive`.

    Turn `expires` off when the archive is elsewhere. If Redis dropped a log by itself, nothing
    would be left to lead the worker to that log's blobs.
    """

    def __init__(self, url: str, prefix: str = "", *, expires: bool = True) -> None:
        if not re.fullmatch(r"[^/]*//[^/?]*(/\d*)?(\?.*)?", url):  # Else the driver uses 0.
            raise ConfigurationError("A Redis database is a number, as in redis://host/0")
        try:
            # The driver raises, and does not wait, at its connection limit, so set that high.
            self._pool = redis.ConnectionPool.from_url(url, max_connections=10_000)
            self._pool.connection_kwargs["decode_responses"] = False
            self._pool.connection_class(**self._pool.connection_kwargs)
        except (TypeError, redis.RedisError) as error:
            raise ConfigurationError(f"An option in the Redis URL is wrong: {error}") from None
        except ValueError:
            # The parser quotes the part that it rejects, which may be the password.
            raise ConfigurationError("The Redis URL has a bad host, port or option.") from None
        self._client = redis.Redis(connection_pool=self._pool)
        self._script = self._client.register_script(
            files("threadkeep.stores").joinpath("redis.lua").read_bytes()
        )
        self._namespace = f"{prefix}threadkeep:"
        self._checked, self._expires = False, expires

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
        deadline = millis(expires_at if self._expires else None)
        return bool(self._call("insert", partition, key, value, millis(wake_at), after, deadline))

    def put(self, partition: str, key: str, value: bytes, *, wake_at: float | None = None) -> None:
        self._call("put", partition, key, value, millis(wake_at))

    def get(self, partition: str, key: str) -> bytes | None:
        value: bytes | None = self._call("get", partition, key)
        return value

    def scan(
        self, partition: str, *, start: str = "", reverse: bool = False, page: int = 100
    ) -> Iterator[Row]:
        def fetch(low: str, high: str) -> list[Row]:
            keys, *values = self._call("scan", partition, low, high, page, int(reverse))
            return [*map(Row, keys.decode().split(), values)]

        return paged(fetch, start, reverse, page)

    def delete(self, partition: str, keys: Sequence[str]) -> None:
        self._call("delete", partition, " ".join(keys))

    def partition_roots(self) -> set[str]:
        def first_from(low: str) -> str | None:
            found = self._call("first_place", low)
            return found[0].decode() if found else None

        return roots_of(first_from)

    def due(self, now: float, limit: int) -> list[Wake]:
        reply = self._call("due", millis(now), limit)
        rows = (member.decode().split() for member in reply[::2])
        return [
            Wake(partition, key, float(at) / 1000)
            for (partition, key), at in zip(rows, reply[1::2], strict=True)
        ]

    def settle(self, wake: Wake) -> None:
        self._call("settle", wake.partition, wake.key, millis(wake.at))

    def purge(self) -> None:
        """Do nothing: rewriting the append-only file affects the whole server."""

    def close(self) -> None:
        self._pool.disconnect()

    def write(self, folder: str, name: str, data: bytes) -> None:
        self._call("write", folder, name, data)

    def read(self, folder: str, name: str) -> bytes | None:
        data: bytes | None = self._call("read", folder, name)
        return data

    def names(self, folder: str) -> list[str]:
        return sorted(name.decode() for name in self._call("names", folder))

    def remove(self, folder: str, names: Sequence[str]) -> None:
        self._call("remove", folder, " ".join(names))

    def locate(self, folder: str, name: str) -> str:
        return f"{folder}/{name}"

    def _call(self, *arguments: str | bytes | int | None) -> Any:
        try:
            if not self._checked:
                self._check_server()
            sent = ["" if argument is None else argument for argument in arguments]
            return self._script(args=[self._namespace, *sent])
        except redis.RedisError as error:
            self._checked = False  # The server may come back with other settings, or empty.
            raise Unavailable(f"Redis failed: {error}") from error

    def _check_server(self) -> None:
        """Refuse a server that may evict keys, or whose data has a newer layout."""
        # This uses INFO because hosted servers disable CONFIG. Some accounts may not run either.
        with suppress(redis.ResponseError):
            memory = self._client.info("memory")
            policy = memory.get("maxmemory_policy", "noeviction")
            if memory.get("maxmemory") and policy != "noeviction":
                raise ConfigurationError(
                    f"This Redis server's maxmemory-policy is {policy}, so it would silently drop "
                    "conversations when full. Set it to noeviction."
                )
        # Read first, since a full server refuses writes but must still be read and cleared.
        key = f"{self._namespace}layout"
        if version := self._client.get(key):
            check_layout(int(version), "Redis")
        else:
            self._client.set(key, LAYOUT, nx=True)
        self._checked = True
