"""The `chat` command, a chatbot that keeps its conversation between runs."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from threadkeep.cli.options import Json, Store, Tenant, open_memory
from threadkeep.cli.output import counted, print_json, print_notice, printable
from threadkeep.core.errors import ConfigurationError, InvalidRequest, NotFound

if TYPE_CHECKING:
    from openai import OpenAI

    from threadkeep.client.turn import Turn


def chat(
    id: Annotated[str, typer.Argument(metavar="[ID]", help="The conversation to resume.")] = "chat",
    model: Annotated[
        str | None, typer.Option(envvar="THREADKEEP_MODEL", help="The model to talk to.")
    ] = None,
    system: Annotated[str | None, typer.Option(help="The system prompt for this session.")] = None,
    user: Annotated[
        str | None, typer.Option("--user", "--user-id", help="Whose conversation it is.")
    ] = None,
    store: Store = None,
    tenant: Tenant = None,
    as_json: Json = False,
) -> None:
    """Talk to a model at OPENAI_BASE_URL. The conversation is kept between runs.

    Ctrl-C stops a reply and drops that turn. At the prompt, Ctrl-C, Ctrl-D or /exit ends the chat.
    """
    import httpx2
    import openai

    if not model:
        raise ConfigurationError("name a model with --model or THREADKEEP_MODEL")
    try:
        client = openai.OpenAI()
    except openai.OpenAIError as error:
        raise ConfigurationError(str(error)) from None
    failed = False
    with client, open_memory(store, tenant, worker=True) as memory:
        conversation = memory.conversation(id, user_id=user, format="openai-chat")
        with suppress(NotFound):
            print_notice(
                f"Resuming {id}, {counted(conversation.status().message_count, 'message')}."
            )
        for request in _requests():
            try:
                with conversation.turn(request, system=system) as turn:
                    turn.add(reply := _reply(client, model, turn, echo=not as_json))
                if as_json:
                    print_json({"role": "assistant", "content": reply})
            except KeyboardInterrupt:
                print_notice("Stopped.")
            except (openai.OpenAIError, httpx2.TransportError, InvalidRequest, EOFError) as error:
                failed = True
                print_notice(f"error: {str(error).rstrip('.')}. This turn was not saved.")
    raise typer.Exit(int(failed))


def _requests() -> Iterator[str]:
    if is_typed := sys.stdin.isatty():
        with suppress(ImportError):  # line editing, where Python has it
            import readline  # noqa: F401
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            request = input("> " if is_typed else "").lstrip("\ufeff").strip()
            if request in ("/exit", "/quit"):
                return
            if request:
                yield request


def _reply(client: "OpenAI", model: str, turn: "Turn", *, echo: bool) -> str:
    """Stream the model's reply and return its text. Raise `EOFError` if it breaks off."""
    pieces, finished = [], False
    try:
        with client.chat.completions.create(
            model=model, messages=turn.messages, stream=True
        ) as stream:
            for choice in (choice for chunk in stream for choice in chunk.choices):
                pieces.append(choice.delta.content or choice.delta.refusal or "")
                finished = finished or bool(choice.finish_reason)
                if echo:
                    print(printable(pieces[-1]), end="", flush=True)
    finally:
        if echo:
            print(flush=True)
    if not finished:
        raise EOFError("the reply broke off")
    return "".join(pieces)
