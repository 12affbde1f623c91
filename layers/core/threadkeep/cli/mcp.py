"""The `mcp` command, which runs the MCP server on standard input and output."""

from typing import Annotated

import typer

from threadkeep.cli.options import Store


def mcp(
    user: Annotated[str | None, typer.Option(help="Whose memory the tools reach.")] = None,
    conversation: Annotated[
        str | None, typer.Option(help="The current conversation. Without --user, the only one.")
    ] = None,
    tenant: Annotated[
        str | None, typer.Option(help="In a store. A service's key has its own.")
    ] = None,
    store: Store = None,
) -> None:
    """Serve the memory tools to an MCP client that starts this command."""
    from threadkeep.mcp import require_sdk

    if user is None and conversation is None:
        raise typer.BadParameter("say whose memory this is, with --user or --conversation")
    require_sdk()

    import asyncio

    from threadkeep.client.memory import Memory
    from threadkeep.mcp.server import serve_stdio
    from threadkeep.tools import Tools

    with Memory(store, tenant=tenant) as memory:
        asyncio.run(serve_stdio(Tools(memory, user_id=user, conversation_id=conversation)))
