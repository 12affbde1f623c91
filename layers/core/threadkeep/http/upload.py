"""Reads a request's body from the network, within limits of size and time."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from threadkeep.core.errors import Unavailable
from threadkeep.http import wire

Receive = Callable[[], Awaitable[Any]]

# The limit is for the whole body, so that sending a byte now and then does not extend it.
_BODY_SECONDS = 60


class RequestTimeout(Unavailable):
    """The body did not arrive in time. Nothing was stored, so the request can be sent again."""

    status, type, code = 408, "invalid_request_error", "request_timeout"


class ClientLeft(Exception):
    """The connection closed before the body ended."""


class Upload:
    """One request's body. The time limit starts when this object is created."""

    def __init__(self, headers: dict[str, str], receive: Receive) -> None:
        self._receive = receive
        self._declared = int(headers.get("content-length", 0))  # the parser has checked it
        self._deadline = asyncio.get_running_loop().time() + _BODY_SECONDS
        self.is_pending = self._declared > 0 or "transfer-encoding" in headers

    async def read(self) -> bytes:
        """Return the whole body, or raise `TooLarge`, `RequestTimeout` or `ClientLeft`."""
        wire.check_body_size(self._declared)
        body = bytearray()
        while self.is_pending:
            body += await self._next_part()
            wire.check_body_size(len(body))
        return bytes(body)

    async def discard(self) -> None:
        """Read the rest of the body and throw it away."""
        with suppress(RequestTimeout, ClientLeft):
            while self.is_pending:
                await self._next_part()

    async def _next_part(self) -> bytes:
        try:
            async with asyncio.timeout_at(self._deadline):
                message = await self._receive()
        except TimeoutError:
            late = f"the body did not arrive within {_BODY_SECONDS} seconds; nothing was stored"
            raise RequestTimeout(late, "body") from None
        if message["type"] != "http.request":
            raise ClientLeft
        self.is_pending = message.get("more_body", False)
        return bytes(message.get("body", b""))
