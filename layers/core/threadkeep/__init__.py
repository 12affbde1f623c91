"""Conversation memory for LLM agents."""

from importlib import import_module
from typing import TYPE_CHECKING

from threadkeep.core.errors import (
    BudgetTooSmall,
    ConfigurationError,
    Conflict,
    DamagedData,
    Forbidden,
    InvalidRequest,
    NewerData,
    NotFound,
    ThreadkeepError,
    TooLarge,
    Unauthorized,
    Unavailable,
)

__version__ = "0.1.0"
__all__ = [
    "Appended",
    "Archive",
    "AsyncConversation",
    "AsyncMemory",
    "AsyncTurn",
    "BudgetTooSmall",
    "Candidate",
    "Compactor",
    "ConfigurationError",
    "Conflict",
    "Context",
    "Conversation",
    "DamagedData",
    "Eviction",
    "Forbidden",
    "Hit",
    "InvalidRequest",
    "Memory",
    "NewerData",
    "NotFound",
    "Policy",
    "Status",
    "Storage",
    "Store",
    "StoredMemory",
    "StoredMessage",
    "SummaryRequest",
    "ThreadkeepError",
    "TokenCounter",
    "TooLarge",
    "Turn",
    "Unauthorized",
    "Unavailable",
    "WindowPolicy",
    "for_boto3",
]

if TYPE_CHECKING:
    from threadkeep.api.conversations import Status
    from threadkeep.api.history import StoredMessage
    from threadkeep.api.memories import StoredMemory
    from threadkeep.api.search import Hit
    from threadkeep.api.turns import Appended
    from threadkeep.core.context import Candidate, Context, TokenCounter, WindowPolicy
    from threadkeep.core.policy import Policy
    from threadkeep.core.ports import Archive, Store
    from threadkeep.core.summarising import Compactor, SummaryRequest
    from threadkeep.formats.objects import for_boto3
    from threadkeep.library.aio import AsyncConversation, AsyncMemory, AsyncTurn
    from threadkeep.library.conversation import Conversation
    from threadkeep.library.memory import Memory
    from threadkeep.library.turn import Turn
    from threadkeep.service.eviction import Eviction
    from threadkeep.stores import Storage
else:
    # Each loads when it is first used, so that importing one submodule stays quick.
    _HOMES = {
        "api.conversations": ("Status",),
        "api.history": ("StoredMessage",),
        "api.turns": ("Appended",),
        "api.search": ("Hit",),
        "api.memories": ("StoredMemory",),
        "core.context": ("Candidate", "Context", "TokenCounter", "WindowPolicy"),
        "core.policy": ("Policy",),
        "core.ports": ("Archive", "Store"),
        "core.summarising": ("Compactor", "SummaryRequest"),
        "library.aio": ("AsyncConversation", "AsyncMemory", "AsyncTurn"),
        "library.conversation": ("Conversation",),
        "library.memory": ("Memory",),
        "formats.objects": ("for_boto3",),
        "library.turn": ("Turn",),
        "service.eviction": ("Eviction",),
        "stores": ("Storage",),
    }

    def __getattr__(name):
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"threadkeep.{home}"), name)
        raise AttributeError(f"module 'threadkeep' has no attribute {name!r}")

    def __dir__():
        return [*__all__, "__version__"]
