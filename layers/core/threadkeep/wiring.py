"""Puts the parts together, for every interface."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from threadkeep.concurrency import no_fork
from threadkeep.core.summarising import Compactor
from threadkeep.llm.chat import Chat
from threadkeep.service.eviction import Hook
from threadkeep.service.service import Service
from threadkeep.settings import Settings
from threadkeep.stores import Storage, default_url, open_storage

if TYPE_CHECKING:
    from openai import OpenAI

    from threadkeep.worker.worker import Worker


def open_service(
    settings: Settings,
    *,
    storage: Storage | None = None,
    openai_client: "Callable[[], OpenAI] | None" = None,
    **options: Any,
) -> Service:
    """`options` are those of `Service`."""
    storage = storage or open_storage(settings.store or default_url())
    return Service(storage.store, storage.archive, settings, Chat(openai_client), **options)


def build_worker(
    service: Service, *, hook: Hook | None = None, compactor: Compactor | None = None
) -> "Worker":
    # Imported here so that the API function, which has no worker, starts without them.
    with no_fork():
        from threadkeep.api.openai_ids import LedgerSweeper
        from threadkeep.llm.summariser import ModelSummariser
        from threadkeep.memories.upkeep import Upkeep
        from threadkeep.worker.folding import Folder
        from threadkeep.worker.followers import Evictions
        from threadkeep.worker.worker import Worker

    model = service.settings.model
    folder = Folder(
        compactor or ModelSummariser(service.chat, model), default=bool(compactor or model)
    )
    # Upkeep goes first, so that a failing hook cannot hold up an erase.
    upkeep = Upkeep(service)
    followers = [upkeep, LedgerSweeper(), *([Evictions(hook)] if hook else [])]
    return Worker(service, folder, followers, upkeep.tend)
