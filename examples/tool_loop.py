"""A coding agent's tool loop. Each call to the model fits the budget, however much it has read."""

import json
from pathlib import Path

from openai import OpenAI
from openai.types.shared_params import FunctionDefinition

from threadkeep import Memory, Policy

FILES = {path.name: path for path in Path(json.__file__).parent.parent.glob("*.py")}
READ_FILE: FunctionDefinition = {
    "name": "read_file",
    "description": "Read a module of Python's standard library, such as argparse.py.",
    "parameters": {
        "type": "object",
        "properties": {"name": {"type": "string", "examples": ["argparse.py"]}},
        "required": ["name"],
    },
}


def read_file(name):
    return FILES[name].read_text("utf-8") if name in FILES else "There is no such file."


client = OpenAI()
policy = Policy(max_tokens=100_000, reserve_tokens=2_000)  # The reserve is for the tools' schemas.

with Memory() as memory:
    chat = memory.conversation("code-review", policy=policy)
    with chat.turn("How does argparse wrap its help?", system="You review code.") as turn:
        while True:
            print(f"sending {turn.context().tokens:,} tokens")
            reply = client.chat.completions.create(
                model="gpt-5-mini",
                messages=turn.messages,
                tools=[{"type": "function", "function": READ_FILE}],
            )
            message = reply.choices[0].message
            turn.add(message)
            if not message.tool_calls:
                break
            for call in message.tool_calls:
                assert call.type == "function"
                result = read_file(**json.loads(call.function.arguments))
                turn.add({"role": "tool", "tool_call_id": call.id, "content": result})
            turn.commit()  # These steps are kept even if the next call fails.
    print(message.content)
    print(chat.status().message_count, "messages stored, each one whole")
