"""Commands that work on a store itself: serve it, set it up, and manage its keys."""

import os
import secrets
import signal
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from threadkeep.cli.options import Json, Store
from threadkeep.cli.output import print_list, print_table
from threadkeep.core.errors import ConfigurationError

if TYPE_CHECKING:
    from threadkeep.log.service import Service

keys = typer.Typer(help="Create, list and revoke API keys.", no_args_is_help=True)


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 chooses a free port.")] = 8787,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    store: Store = None,
) -> None:
    """Run the HTTP API and the background worker.

    Accepts stored keys, and THREADKEEP_API_KEY for the tenant "default". Without that variable,
    and only if the store has never had a key, it makes and prints one that lasts until it stops.
    """
    from threadkeep.http import server
    from threadkeep.wiring import build_worker
    from threadkeep.worker.background import Background

    # On SIGTERM, uvicorn finishes its requests and then calls this handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with _service(store) as service, server.listen(host, port) as listener:
        # Read once, so that an unreachable store fails now and not at the first request.
        service.store.due(0, 1)
        url_host = f"[{host}]" if ":" in host else host
        address = f"http://{url_host}:{listener.getsockname()[1]}"
        lines = [f"Listening on {address}", f"Inspector: {address}/ui"]
        if not (key := os.environ.get("THREADKEEP_API_KEY", "").strip()):
            if service.keys.list():
                lines.append("Accepting stored keys only. `threadkeep keys create` makes another.")
            elif service.keys.any_revoked():
                lines.append("Every stored key is revoked. `threadkeep keys create` makes one.")
            else:
                key = f"tk_{secrets.token_urlsafe(32)}"
                lines.append(f"API key: {key}")
        app, background = server.build_server(service, key), Background(build_worker(service))
        print(*lines, sep="\n", flush=True)
        server.serve(app, background, listener)


def init(store: Store = None) -> None:
    """Create what a store needs, such as a DynamoDB table and its bucket."""
    from threadkeep.stores import initialise

    initialise(_url(store))
    print("The store is ready.")


@keys.command()
def create(
    tenant: Annotated[str, typer.Option(help="Whose conversations the key reaches.")] = "default",
    user: Annotated[str | None, typer.Option(help="Limit the key to this user's data.")] = None,
    store: Store = None,
) -> None:
    """Print a new key. It cannot be shown again."""
    with _service(store) as service:
        print(service.keys.create(tenant, user))


@keys.command("list")
def list_keys(
    tenant: Annotated[str | None, typer.Option(help="Only this tenant's keys.")] = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """List the keys' ids."""
    with _service(store) as service:
        found = [key for key in service.keys.list() if tenant in (None, key.tenant)]
    dated = [(key, datetime.fromtimestamp(key.created_at, UTC)) for key in found]
    if as_json:
        print_list(key._asdict() | {"created_at": at.isoformat()} for key, at in dated)
    else:
        rows = ((key.id, key.tenant, key.user, at) for key, at in dated)
        print_table(["ID", "TENANT", "USER", "CREATED"], rows)


@keys.command()
def revoke(
    key: Annotated[str, typer.Argument(help="The key, or its id from `keys list`.")],
    store: Store = None,
) -> None:
    """Revoke a key."""
    with _service(store) as service:
        service.keys.revoke(key)
    print("Revoked.")


def _url(store: str | None) -> str:
    from threadkeep.client.backend import is_address
    from threadkeep.stores import default_url

    if store and is_address(store):
        raise ConfigurationError(
            "this command needs the store's own URL, not a service's address: "
            "for the AWS stack, --store 'dynamodb://TABLE?bucket=NAME'"
        )
    return store or default_url()


@contextmanager
def _service(store: str | None) -> Iterator["Service"]:
    from threadkeep.settings import Settings
    from threadkeep.wiring import open_service

    service = open_service(replace(Settings.from_env(), store=_url(store)), optimistic=True)
    with closing(service.store):
        yield service
