"""Reads long listings page by page, and splits long lists of messages into requests."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from threadkeep.client.backend import Call
from threadkeep.core import jsonvalue, limits
from threadkeep.core.entry import Message
from threadkeep.operations.operation import Operation
from threadkeep.operations.paging import fill_page


def fetch_pages(
    call: Call,
    operation: Operation[Any, Any],
    fields: dict[str, Any],
    cursor_of: Callable[[Any], Any] = lambda page: page.data[-1].id,
) -> Iterator[Any]:
    """Yield an operation's pages lazily. `cursor_of` gives the `after` field for the next page."""
    while True:
        page = call(operation, fields)
        yield page
        if not page.has_more:
            return
        fields = fields | {"after": cursor_of(page)}


def split_into_batches(messages: Sequence[Message], max_bytes: int) -> Iterator[list[Message]]:
    """Yield the messages in order, in batches that one request can carry.

    A message that is larger than `max_bytes` gets a batch to itself.
    """
    start = 0
    while start < len(messages):
        candidates = messages[start : start + limits.MESSAGES_PER_APPEND]
        batch = fill_page(candidates, None, encoded_size, max_bytes=max_bytes).items
        yield batch
        start += len(batch)


def encoded_size(message: Message) -> int:
    return len(jsonvalue.encode(message))
