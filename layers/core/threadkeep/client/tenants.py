"""Finding the tenants of a store, and making calls as each of them."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Protocol

from threadkeep.core import names
from threadkeep.core.errors import DamagedData
from threadkeep.log.keys import Principal
from threadkeep.log.service import Service
from threadkeep.memories import user_memories
from threadkeep.operations.operation import Operation, ReplyT
from threadkeep.search.scopes import log_of


class Call(Protocol):
    def __call__(self, operation: Operation[Any, ReplyT], fields: dict[str, Any]) -> ReplyT: ...


class Tenant(NamedTuple):
    slug: str
    name: str | None
    """None if the slug is a hash, and no conversation or key in the store gives the name."""

    @classmethod
    def named(cls, name: str) -> "Tenant":
        return cls(names.slug(name), name)

    def is_called(self, text: str) -> bool:
        """Whether the text is its name, or the slug that is shown for it when that is unknown."""
        return self.slug == names.slug(text) or text == str(self)

    def __str__(self) -> str:
        return self.name or self.slug


DEFAULT = Tenant.named(Principal().tenant)


class Tenants:
    """`only` is the tenant that a Memory was limited to, if any."""

    def __init__(self, service: Service, only: str | None) -> None:
        self._service = service
        self.only = None if only is None else Tenant.named(only)

    def find(self) -> list[Tenant]:
        """The tenants that have conversations or memories, in a stable order."""
        keyed: dict[str, str] = {}
        with suppress(DamagedData):  # Keys are not exported, so their damage must not stop it.
            keyed = {names.slug(key.tenant): key.tenant for key in self._service.keys.list()}
        if partition_roots := getattr(self._service.store, "partition_roots", None):
            slugs = partition_roots()
        else:
            slugs = {DEFAULT.slug, *keyed}
            warnings.warn(
                "This store cannot list its tenants, so the export holds only the default tenant "
                "and those that have keys. Give the store a partition_roots() method, or export "
                "each tenant with Memory(store, tenant=...).",
                stacklevel=2,
            )
        return [
            Tenant(slug, keyed.get(slug) or self._name_of(slug))
            for slug in sorted(slugs)
            if self._has_data(slug)
        ]

    def calls(self, tenant: Tenant) -> Call:
        """For a tenant with no name, use this only on memories: a conversation stores the name."""
        service = self._service if tenant.name else self._as_default(tenant.slug)
        caller = Principal(tenant.name or DEFAULT.slug)

        def call(operation: Operation[Any, ReplyT], fields: dict[str, Any]) -> ReplyT:
            return operation.run(service, caller, operation.parse(fields))

        return call

    def _has_data(self, slug: str) -> bool:
        try:
            return any(self._service.store.scan(_directory(slug), page=1)) or any(
                user_memories.users(self._service, slug, None, None)
            )
        except DamagedData:
            return True

    def _name_of(self, slug: str) -> str | None:
        if names.slug(slug) == slug:
            return slug
        for row in self._service.store.scan(_directory(slug)):
            # A row's key is the slug of the id, which is the id or else its hash, and an epoch.
            id = row.key.rpartition(".")[0]
            log = log_of(slug, id[1:] if id.startswith("~") else names.digest(id))
            with suppress(DamagedData):
                if name := self._service.using(log, lambda snapshot: snapshot.head.tenant):
                    return name
        return None

    def _as_default(self, slug: str) -> Service:
        """A service whose default tenant is this one, since operations take a tenant by name."""
        real = self._service
        store: Any = _Redirected(real.store, slug)
        archive: Any = _Redirected(real.archive, slug)
        return Service(store, archive, real.settings, real.model_client, clock=real.clock)


class _Redirected:
    """A store or archive that puts another slug in place of the default tenant's."""

    def __init__(self, real: object, slug: str) -> None:
        self._real, self._slug = real, slug

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method: Callable[..., Any] = getattr(self._real, name)
        return method if name == "purge" else partial(self._call, method)

    def _call(self, method: Callable[..., Any], place: str, *args: Any, **kwargs: Any) -> Any:
        return method(self._slug + place.removeprefix(DEFAULT.slug), *args, **kwargs)


def _directory(slug: str) -> str:
    return f"{slug}/conversations"
