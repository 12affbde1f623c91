"""Opens the storage that a URL names.

Error messages never repeat a server's URL, because it may hold a password.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote, unquote

from threadkeep.core.errors import ConfigurationError
from threadkeep.stores.storage import Storage

if TYPE_CHECKING:
    from threadkeep.stores.dynamodb import DynamoStore
    from threadkeep.stores.s3 import S3Archive

_SERVERS = ("postgresql", "postgres", "redis", "rediss")
_SCHEMES = ("sqlite", "memory", "file", "dynamodb", *_SERVERS)
_EXAMPLES = (
    "sqlite:///chat.db, memory://, file:///folder, postgresql://host/database, redis://host "
    "or dynamodb://TABLE?bucket=NAME"
)


class _Address(NamedTuple):
    scheme: str
    place: str
    """The text after `://`, without the `prefix` and `bucket` options."""
    prefix: str
    bucket: str


def default_url() -> str:
    """Return the URL of a SQLite file in the user's data folder."""
    from platformdirs import user_data_path

    path = user_data_path("threadkeep", appauthor=False) / "threadkeep.db"
    return "sqlite:///" + quote(path.as_posix(), safe="/: ")


def open_storage(url: str) -> Storage:
    """Return the storage that the URL names. It connects, and makes its tables, on first use."""
    address = _parse(url)
    storage = _open(address)
    return Storage(storage.store, _bucket(address)) if address.bucket else storage


def initialise(url: str) -> None:
    """Create whatever the URL names that is missing, and check that the store answers."""
    address = _parse(url)
    if address.scheme == "dynamodb":
        _table(address).create()
    if address.bucket:
        _bucket(address).create()
    storage = _open(address)
    try:
        storage.store.get("init", "init")
    finally:
        storage.close()


def require_existing(url: str) -> None:
    """Refuse a file or folder that is not there, which opening the URL would create."""
    address = _parse(url)
    if address.scheme in ("sqlite", "file") and not (path := _path(address)).exists():
        raise ConfigurationError(f"There is no store at {path.absolute()}.")


def _parse(url: str) -> _Address:
    match = re.fullmatch(r"([A-Za-z][\w+.-]*)://([^?]*)\??(.*)", url.strip())
    if not match:
        raise ConfigurationError(f"The store is not a URL. Use {_EXAMPLES}.")
    scheme, place, query = match[1].lower(), match[2], match[3]
    if scheme not in _SCHEMES:
        raise ConfigurationError(f"There is no store for {scheme}://. Use {_EXAMPLES}.")

    # Otherwise a driver takes part of the password for the host, and shows it in errors.
    if scheme in _SERVERS and (
        not re.fullmatch("([^/@#]*@)?[^@#]*", place) or re.search("(^|&)[^=&]*@", query)
    ):
        raise ConfigurationError(
            "In a user name or password, write @ as %40, / as %2F, ? as %3F and # as %23."
        )

    ours = {"prefix": "", "bucket": ""}
    others = []
    for option in filter(None, query.split("&")):
        name, _, value = option.partition("=")
        if name in ours:
            ours[name] = unquote(value)
            if name == "bucket" and not value:
                raise ConfigurationError("The store's URL has ?bucket= with no name.")
        elif scheme in _SERVERS:
            others.append(option)
        else:
            raise ConfigurationError(f"{scheme}:// takes prefix and bucket, but not {name!r}.")
    # A prefix is lower case, since SQLite's table names and many file systems ignore case.
    if scheme != "dynamodb" and not re.fullmatch(r"[a-z0-9_.:-]{0,40}", ours["prefix"]):
        raise ConfigurationError("A prefix is at most 40 characters of a-z 0-9 _ - . and :")
    if scheme == "dynamodb" and not (place.strip("/") and ours["bucket"]):
        raise ConfigurationError("Name both a table and a bucket: dynamodb://TABLE?bucket=NAME")
    return _Address(scheme, f"{place}?{'&'.join(others)}" if others else place, **ours)


def _open(address: _Address) -> Storage:
    scheme, place, prefix, bucket = address
    match scheme:
        case "memory":
            from threadkeep.stores.memory import MemoryStore

            if place.strip("/"):
                raise ConfigurationError("memory:// takes no name: each one opened is separate.")
            return Storage(MemoryStore())
        case "sqlite":
            from threadkeep.stores.sqlite import SQLiteStore

            database = SQLiteStore(_path(address), prefix)
            return Storage(database, database)
        case "file":
            from threadkeep.stores.files import FileStore

            files = FileStore(_path(address), prefix)
            return Storage(files, files)
        case "postgresql" | "postgres":
            with _requires_extra("postgres"):
                from threadkeep.stores.postgres import PostgresStore
            postgres = PostgresStore(f"{scheme}://{place}", prefix)
            return Storage(postgres, postgres)
        case "redis" | "rediss":
            with _requires_extra("redis"):
                from threadkeep.stores.redis import RedisStore
            redis = RedisStore(f"{scheme}://{place}", prefix, expires=not bucket)
            return Storage(redis, redis)
        case _:
            return Storage(_table(address))


def _path(address: _Address) -> Path:
    """Return the file of a sqlite:// address, or the folder of a file:// address."""
    place = address.place
    if address.scheme == "sqlite":
        if place == "/:memory:":
            raise ConfigurationError("For a store that is not saved, use memory://")
        if not re.fullmatch("/.*[^/]", place):
            raise ConfigurationError(
                "Name a file: sqlite:///relative/chat.db or sqlite:////absolute/chat.db"
            )
        return Path(unquote(place[1:])).expanduser()
    if not re.match(r"/.|~|\.\.?(/|$)", place):
        raise ConfigurationError(
            "Name a folder: file:///absolute, file://./relative or file://~/in-your-home"
        )
    # A home folder or a Windows drive follows the third slash.
    return Path(re.sub("^/(?=~|[A-Za-z]:)", "", unquote(place))).expanduser()


def _table(address: _Address) -> "DynamoStore":
    with _requires_extra("aws"):
        from threadkeep.stores.dynamodb import DynamoStore

        return DynamoStore(address.place.strip("/"), address.prefix)


def _bucket(address: _Address) -> "S3Archive":
    with _requires_extra("aws"):
        from threadkeep.stores.s3 import S3Archive

        return S3Archive(address.bucket, address.prefix)


@contextmanager
def _requires_extra(extra: str) -> Iterator[None]:
    """Turn a missing driver into an error that says which extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigurationError(
            f"This store needs {error.name}, from threadkeep's {extra} extra. In a checkout, run "
            f"pip install '.[{extra}]'; otherwise install threadkeep as you did before, naming it "
            f"'threadkeep[{extra}]'."
        ) from error
