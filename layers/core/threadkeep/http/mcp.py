"""Stateless MCP over HTTP: each request gets a server of its own, bound to the caller's scope."""

import asyncio
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import httpx2
from aws_lambda_powertools.event_handler import Response
from aws_lambda_powertools.utilities.data_classes import APIGatewayProxyEventV2
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from threadkeep.core.errors import InvalidRequest
from threadkeep.http import wire
from threadkeep.log.keys import Principal
from threadkeep.log.service import Service
from threadkeep.mcp import server
from threadkeep.operations.operation import Operation, ReplyT, user_for
from threadkeep.tools import Tools

_HEADERS = {"user_id": "Threadkeep-User", "conversation_id": "Threadkeep-Conversation"}


@dataclass(frozen=True)
class _Direct:
    service: Service
    caller: Principal

    def call(self, operation: Operation[Any, ReplyT], fields: dict[str, Any]) -> ReplyT:
        return operation.run(self.service, self.caller, operation.parse(fields))


def exchange(service: Service, caller: Principal, event: APIGatewayProxyEventV2) -> Response[Any]:
    scope = _scope(event)
    user_id = user_for(caller, scope.get("user_id"))
    if not (user_id or scope):
        raise InvalidRequest(
            "a tenant's key must say whose memory this is: add ?user_id=ID to the URL, "
            "or send the header Threadkeep-User",
            "user_id",
        )
    source = _Direct(service, caller)
    tools = Tools(source, user_id=user_id, conversation_id=scope.get("conversation_id"))
    headers = {
        name.encode(): value.encode("latin-1", "replace")
        for name, value in event.headers.items()
        if name in ("accept", "content-type") or name.startswith("mcp-")
    }
    reply = asyncio.run(_post(tools, headers, wire.raw_body(event)))
    kind = reply.headers.get("content-type")
    return wire.response_of(reply.content, reply.status_code, kind)


def _scope(event: APIGatewayProxyEventV2) -> dict[str, str]:
    scope = wire.query(event)
    for name in scope.keys() - _HEADERS.keys():
        raise InvalidRequest(f"{name[:100]}: there is no such field", name[:100])
    for name, header in _HEADERS.items():
        if value := event.headers.get(header):
            if not value.isascii():
                raise InvalidRequest(f"{header}: percent-encode what is not ASCII", name)
            value = unquote(value, errors="surrogateescape")
            if scope.setdefault(name, value) != value:
                raise InvalidRequest(f"{header} and the URL's {name} differ", name)
    return scope


async def _post(tools: Tools, headers: dict[bytes, bytes], body: bytes) -> httpx2.Response:
    # No list of allowed hosts: a web page that rebinds a name to this address still has no key.
    manager = StreamableHTTPSessionManager(server.build(tools), json_response=True, stateless=True)
    request = httpx2.Request("POST", "http://localhost/mcp", headers=headers, content=body)
    async with manager.run():
        reply = await httpx2.ASGITransport(manager.handle_request).handle_async_request(request)
        await reply.aread()
    return reply
