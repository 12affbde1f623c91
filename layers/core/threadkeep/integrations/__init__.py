"""Adapters for agent frameworks. Each framework is imported only by its own adapter.

The adapters share three modules: `session` saves messages and gets contexts, `message_sync` finds
the new messages in a framework's own list, and `envelope` stores a framework's message without
loss.
"""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Add the name of the extra to install to a failed import in the block."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = (
            f"{error}. This adapter needs threadkeep[{extra}]. "
            f"In a checkout, run: pip install '.[{extra}]'"
        )
        raise ModuleNotFoundError(message, name=error.name) from error
