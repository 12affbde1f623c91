"""Give a model the memory tools, with no framework. Needs OPENAI_API_KEY."""

from typing import Any

from openai import OpenAI

from threadkeep import Memory
from threadkeep.tools import Tools

client = OpenAI()
with Memory("memory://") as memory:
    memory.conversation("monday", user_id="ada").append(
        [{"role": "user", "content": "My locker code is 4711."}]
    )
    tools = Tools(memory, user_id="ada")  # the model cannot choose another user

    messages: list[Any] = [{"role": "user", "content": "What is my locker code?"}]
    while True:
        reply = client.chat.completions.create(
            model="gpt-4.1-mini", messages=messages, tools=tools.schemas()
        )
        messages.append(answer := reply.choices[0].message)
        if not answer.tool_calls:
            break
        for call in answer.tool_calls:
            assert call.type == "function"
            result = tools.call(call.function.name, call.function.arguments)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
print(answer.content)
