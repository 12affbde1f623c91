"""Limits the time and the size of a request's headers, which uvicorn does not.

An ASGI application cannot do this, because it sees a request only once its headers are complete.
Until then uvicorn would wait for ever, and keep all of them in memory.
"""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from threadkeep.core import limits

# The time allowed for a request's headers, and so also how long an idle connection stays open. It
# is longer than the 60 seconds for which proxies commonly reuse a connection.
HEADER_SECONDS = 75
_HEADER_BYTES = 128 * limits.KB
_SHUTDOWN_UPLOAD_SECONDS = 2


class Connection(HttpToolsProtocol):
    _header_timer: asyncio.TimerHandle
    _header_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect_headers()

    def connection_lost(self, exc: Exception | None) -> None:
        self._header_timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # Only header bytes add up: the callbacks below reset the count when the parser reaches the
        # end of the headers or reads part of a body.
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > _HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's headers are too large.")

    def on_headers_complete(self) -> None:
        self._header_timer.cancel()
        self._header_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        if not self.pipeline and not self.transport.is_closing():
            self._expect_headers()
        super().on_response_complete()

    def shutdown(self) -> None:
        super().shutdown()
        self.loop.call_later(_SHUTDOWN_UPLOAD_SECONDS, self._drop_unfinished_upload)

    def _expect_headers(self) -> None:
        self._header_timer = self.loop.call_later(HEADER_SECONDS, self.transport.close)

    def _drop_unfinished_upload(self) -> None:
        if self.cycle and self.cycle.more_body:
            self.transport.close()
