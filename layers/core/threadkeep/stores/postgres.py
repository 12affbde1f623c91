"""A store and its archive in two PostgreSQL tables."""

import weakref
from collections.abc import Callable
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg_pool import ConnectionPool

from threadkeep.core.errors import ConfigurationError, Unavailable
from threadkeep.stores.common import LAYOUT, check_layout
from threadkeep.stores.sql import SqlStore

# Without these, a server that vanishes holds a call for many minutes. The URL overrides them.
_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 20,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
    "fallback_application_name": "threadkeep",
}
# The advisory lock is needed because IF NOT EXISTS fails when two processes run it at once.
_SCHEMA = """
    SELECT pg_advisory_xact_lock(hashtext('{layout}'));
    CREATE TABLE IF NOT EXISTS {rows} (
        part text COLLATE "C", key text COLLATE "C", wake_at bigint, value bytea NOT NULL,
        PRIMARY KEY (part, key));
    CREATE INDEX IF NOT EXISTS {due} ON {rows} (wake_at) WHERE wake_at IS NOT NULL;
    CREATE TABLE IF NOT EXISTS {blobs} (
        folder text COLLATE "C", name text COLLATE "C", data bytea NOT NULL,
        PRIMARY KEY (folder, name));
    CREATE TABLE IF NOT EXISTS {layout} AS SELECT {version} AS version;
"""


class PostgresStore(SqlStore):
    _MARK = "$"
    _AMONG = "= ANY (ARRAY (SELECT json_array_elements_text($2::json)))"

    def __init__(self, url: str, prefix: str = "") -> None:
        super().__init__(prefix)
        try:
            options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
        except (psycopg.Error, ValueError) as error:
            # libpq quotes the part that it rejects, which may be the password.
            cause = str(error).partition('"')[0].strip(": ")
            raise ConfigurationError(f"The PostgreSQL URL is wrong: {cause}.") from None
        self._conninfo = make_conninfo(**options)
        self._pool: ConnectionPool | None = None
        self._close_pool: Callable[[], object] = lambda: None

    def purge(self) -> None:
        """Do nothing: the server vacuums old row versions and recycles its own log."""

    def close(self) -> None:
        with self._lock:
            self._pool = None
            self._close_pool()

    def _run(self, sql: str, *parameters: object) -> tuple[list[Any], int]:
        try:
            pool = self._open()
            try:
                return _execute(pool, sql, parameters)
            except psycopg.OperationalError as error:
                if error.sqlstate and not error.sqlstate.startswith(("08", "57P")):
                    raise
                # After a restart every pooled connection is dead, so all are replaced.
                with self._lock:
                    if self._pool is pool:
                        self.close()
                rows, changed = _execute(self._open(), sql, parameters)
                if not changed and sql in (self._sql["insert"], self._sql["insert_first"]):
                    raise  # Our first attempt may have written the row, so the outcome is unknown.
                return rows, changed
        except psycopg.Error as error:
            cause = error.diag.message_primary or error  # The detail can quote a row.
            raise Unavailable(f"PostgreSQL failed: {cause}") from None

    def _open(self) -> ConnectionPool:
        if pool := self._pool:
            return pool
        # A pool reports only that it timed out; a plain connection says at once what is wrong.
        with psycopg.connect(self._conninfo, autocommit=True) as connection:
            layout = self._names["layout"]
            if connection.execute("SELECT to_regclass(%s)", [layout]).fetchone() == (None,):
                connection.execute(_SCHEMA.format(version=LAYOUT, **self._names))
            [(version,)] = connection.execute(f"SELECT version FROM {layout}")
            check_layout(version, "PostgreSQL")
        with self._lock:
            if not self._pool:
                self._pool = ConnectionPool(
                    self._conninfo,
                    kwargs={"autocommit": True},
                    min_size=1,
                    max_size=10,
                    num_workers=1,
                    timeout=10,
                    open=True,
                )
                self._close_pool = weakref.finalize(self, self._pool.close)
            return self._pool


def _execute(
    pool: ConnectionPool, sql: str, parameters: tuple[object, ...]
) -> tuple[list[Any], int]:
    connection = pool.getconn()
    try:
        cursor = psycopg.RawCursor(connection).execute(sql, parameters, binary=True)
        return cursor.fetchall() if sql.startswith("SELECT") else [], cursor.rowcount
    finally:
        pool.putconn(connection)
