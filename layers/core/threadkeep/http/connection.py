"""Limits on a connection that uvicorn lacks and that an ASGI application cannot set.

An application sees a request only once its headers are complete, and uvicorn waits for those for
ever and keeps all of them in memory.
"""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from threadkeep.core import limits

# This is also how long an idle connection stays open. It is longer than the 60 seconds for which
# proxies commonly reuse one.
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
        # The parser's callbacks clear the count when it reaches the headers' end or a body's data.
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
