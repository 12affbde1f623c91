"""Creates, checks and revokes API keys.

Only a key's hash is stored. Keys are random, so a slow password hash would add nothing.
"""

import hashlib
import hmac
import secrets
from collections.abc import Callable
from typing import NamedTuple

from threadkeep.core import names
from threadkeep.core.errors import Forbidden, InvalidRequest, NotFound, Unauthorized
from threadkeep.core.ports import Store
from threadkeep.log import codec

_PARTITION = "keys"
_REVOKED_MARK = ("serve", "key-revoked")
_PREFIX = "tk_"
_ID_CHARACTERS = 16


class Principal(NamedTuple):
    """Who is calling: a whole tenant, or one of its users."""

    tenant: str = "default"
    user: str | None = None
    """The user that the key is limited to."""
    named_user: str | None = None
    """The user that this call is for: the key's, or the one that the request names."""

    def naming(self, user_id: str | None) -> "Principal":
        """Return the caller of a request that names `user_id`. A user's key can name no other."""
        if self.user is not None and user_id not in (None, self.user):
            raise Forbidden("this key is for another user", "user_id")
        return Principal(self.tenant, self.user, self.user or user_id)


class Key(NamedTuple):
    id: str
    tenant: str
    user: str | None
    created_at: float


class Keys:
    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self._store, self._clock = store, clock

    def create(self, tenant: str, user: str | None = None) -> str:
        """Return the new key. It cannot be shown again."""
        for param, name in (("tenant", tenant), ("user", user)):
            try:
                if name is not None:
                    names.check_id(name)
            except ValueError as error:
                raise InvalidRequest(f"{param} {error}", param) from None
        token = _PREFIX + secrets.token_urlsafe(32)
        row = {"hash": _hash(token), "tenant": tenant, "user": user, "created_at": self._clock()}
        self._store.put(_PARTITION, _id(token), codec.pack(row))
        return token

    def authenticate(self, token: str) -> Principal:
        value = self._store.get(_PARTITION, _id(token)) if token.startswith(_PREFIX) else None
        if value is not None:
            row = codec.unpack(value)
            if hmac.compare_digest(row["hash"], _hash(token)):
                return Principal(row["tenant"], row["user"])
        raise Unauthorized("the API key is missing, unknown or revoked")

    def list(self) -> list[Key]:
        rows = ((key, codec.unpack(value)) for key, value in self._store.scan(_PARTITION))
        keys = (Key(key, row["tenant"], row["user"], row["created_at"]) for key, row in rows)
        return sorted(keys, key=lambda key: key.created_at)

    def revoke(self, key_or_id: str) -> None:
        key_id = _id(key_or_id) if key_or_id.startswith(_PREFIX) else names.slug(key_or_id)
        if self._store.get(_PARTITION, key_id) is None:
            raise NotFound("there is no such key", "key")
        self._store.put(*_REVOKED_MARK, codec.pack({}))
        self._store.delete(_PARTITION, [key_id])

    def any_revoked(self) -> bool:
        """Return whether a key was ever revoked, which tells an emptied store from a new one."""
        return self._store.get(*_REVOKED_MARK) is not None


def bearer_token(authorization: str) -> str:
    """Return the token of an Authorization header, or an empty string for another scheme."""
    scheme, _, token = authorization.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode("utf-8", "backslashreplace")).hexdigest()


def _id(token: str) -> str:
    return _hash(token)[:_ID_CHARACTERS]
