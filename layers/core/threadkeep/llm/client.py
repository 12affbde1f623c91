"""Makes one chat completion, and accepts it only if the model finished its answer."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from threadkeep.concurrency import no_fork
from threadkeep.core.compactor import InputTooLong, ModelFailure, ModelOutput
from threadkeep.core.entry import well_formed

if TYPE_CHECKING:
    from openai import OpenAI

_TIMEOUT_SECONDS = 55  # for each of the SDK's attempts
# The completion limit also counts a reasoning model's hidden tokens.
_REASONING_HEADROOM = 4_000
_TOO_LONG = ("context length", "context_length", "context window", "context size", "too long")


def default_client() -> "OpenAI":
    with no_fork():
        from openai import OpenAI

    return OpenAI()


class ModelClient:
    """Calls an OpenAI-compatible endpoint.

    The `client` factory is called for each completion, so that its credentials can rotate.
    """

    def __init__(self, client: "Callable[[], OpenAI] | None" = None) -> None:
        # Each process gets its own client, so that a forked child never shares a connection.
        for_process = cache(lambda pid: default_client())
        self.client = client or (lambda: for_process(os.getpid()))

    def complete(
        self, model: str, instructions: str, prompt: str, max_tokens: int, **options: Any
    ) -> ModelOutput:
        """Return the answer and the tokens spent. Raise ModelFailure, which never quotes the
        prompt.
        """
        with no_fork():
            import openai

        try:
            client = self.client()
            create = partial(
                client.chat.completions.create,
                model=model,
                messages=[
                    {"role": "system", "content": well_formed(instructions)},
                    {"role": "user", "content": well_formed(prompt)},
                ],
                max_completion_tokens=max_tokens + _REASONING_HEADROOM,
                store=False,
                timeout=_TIMEOUT_SECONDS,
                **options,
            )
            reply = _call_with_deadline(_TIMEOUT_SECONDS * (client.max_retries + 1), create)
        except openai.APIStatusError as error:
            # An endpoint's own words may quote the prompt, so they are not passed on.
            is_too_long = any(words in error.message.lower() for words in _TOO_LONG)
            if error.status_code == 413 or (error.status_code in (400, 422) and is_too_long):
                raise InputTooLong(f"the input was too long for {model}") from None
            raise ModelFailure(f"the endpoint answered {error.status_code} for {model}") from None
        except (openai.APITimeoutError, TimeoutError):
            raise ModelFailure(f"{model} gave no answer in {_TIMEOUT_SECONDS} seconds") from None
        except openai.APIConnectionError:
            raise ModelFailure("the model's endpoint could not be reached") from None
        except openai.APIError:
            raise ModelFailure("the endpoint's answer was not a chat completion") from None
        except openai.OpenAIError as error:
            raise ModelFailure(f"the openai client could not be set up: {error}") from None
        spent = (reply.usage.total_tokens or 0) if reply.usage else 0
        if not reply.choices:
            raise ModelFailure(f"{model} gave no answer", spent)
        choice = reply.choices[0]
        if choice.message.refusal:
            raise ModelFailure(f"{model} refused", spent)
        if choice.finish_reason != "stop":
            raise ModelFailure(f"{model} was cut off ({choice.finish_reason})", spent)
        return ModelOutput(choice.message.content or "", spent)


def _call_with_deadline(seconds: float, call: Callable[[], Any]) -> Any:
    """Return the result of `call`, or raise TimeoutError after `seconds` in total.

    The SDK's own timeout applies to each read, so it never fires on an endpoint that sends blank
    lines while it works.
    """
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result(seconds)
