"""Pairs a store with its archive."""

from dataclasses import dataclass

from threadkeep.core.ports import Archive, Store
from threadkeep.stores.row_archive import RowArchive


@dataclass(frozen=True, init=False)
class Storage:
    """A store and an archive. With no archive given, blobs are kept in the store's own rows."""

    store: Store
    archive: Archive

    def __init__(self, store: Store, archive: Archive | None = None) -> None:
        object.__setattr__(self, "store", store)
        object.__setattr__(self, "archive", RowArchive(store) if archive is None else archive)

    def close(self) -> None:
        self.store.close()
