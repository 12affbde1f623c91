"""The implementations of `Store` and `Archive`, one module each. A URL chooses among them."""

from threadkeep.stores.storage import Storage
from threadkeep.stores.urls import default_url, initialise, open_storage

__all__ = ["Storage", "default_url", "initialise", "open_storage"]
