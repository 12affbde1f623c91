"""Call the memory tools at /mcp with the official client.

Needs the `mcp` extra and a running service: its address in THREADKEEP_STORE and its key in
THREADKEEP_API_KEY.
"""

import asyncio
import os

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

URL = f"{os.environ['THREADKEEP_STORE']}/mcp"
HEADERS = {"Authorization": f"Bearer {os.environ['THREADKEEP_API_KEY']}", "Threadkeep-User": "ada"}


async def main():
    async with (
        httpx2.AsyncClient(headers=HEADERS, timeout=30) as http,
        Client(streamable_http_client(URL, http_client=http)) as client,
    ):
        await client.call_tool("remember", {"text": "Ada is allergic to walnuts."})
        found = await client.call_tool("search_memory", {"query": "allergic"})
    print(*(block.text for block in found.content if block.type == "text"))


asyncio.run(main())
