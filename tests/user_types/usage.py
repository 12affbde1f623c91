"""What a user's type checker must accept and refuse. `make lint-types` checks it; it never runs.

Each line with an ignore comment must be an error in both mypy and pyright.
"""

from typing import assert_type

from anthropic import Anthropic
from openai import OpenAI
from openai.types.chat import ChatCompletionUserMessageParam

from threadkeep import AsyncConversation, Context, Conversation, Policy, Turn

HELLO = {"role": "user", "content": "Hello"}


def policies() -> None:
    Policy()
    Policy(max_tokens=4000)
    Policy(max_tokens="many")  # type: ignore[arg-type]
    Policy(strategy="newest")  # type: ignore[arg-type]
    Policy(max_token=4000)  # type: ignore[call-arg]


def contexts_go_to_the_sdks(chat: Conversation, openai: OpenAI, anthropic: Anthropic) -> None:
    context = chat.context()
    chat.append(openai.chat.completions.create(model="m", messages=context.messages))
    chat.append(openai.responses.create(model="m", input=context.messages).output)
    chat.append(
        anthropic.messages.create(
            model="m", max_tokens=1, system=context.system, messages=context.messages
        )
    )


def appends(chat: Conversation, wanted: bool) -> None:
    assert_type(chat.append(HELLO, context=True, recall="tulips").context, Context)
    assert_type(chat.append([HELLO]).context, Context | None)
    assert_type(chat.append(HELLO, context=wanted).context, Context | None)
    chat.append("Hello")  # type: ignore[arg-type]
    chat.append(HELLO, expected_seq="1")  # type: ignore[call-overload]


def turns(turn: Turn, openai: OpenAI, typed: ChatCompletionUserMessageParam) -> None:
    reply = openai.chat.completions.create(model="m", messages=turn.messages)
    turn.add("text", HELLO, [HELLO], typed, [typed], reply, reply.choices[0].message)
    turn.add([reply.choices[0].message, HELLO])
    turn.add(42)  # type: ignore[arg-type]
    turn.add([42])  # type: ignore[list-item]


async def with_asyncio(chat: AsyncConversation) -> None:
    assert_type((await chat.append(HELLO, context=True)).context, Context)
    assert_type((await chat.append(HELLO, agent="critic")).context, Context | None)
    await chat.append(42)  # type: ignore[call-overload]
    async with chat.turn("Hello") as turn:
        await turn.add("text", HELLO)
        await turn.add(42)  # type: ignore[arg-type]
