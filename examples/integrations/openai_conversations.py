"""An Agents SDK agent whose history is in threadkeep, through the SDK's own session class.

Needs the `openai-agents` extra, OPENAI_API_KEY, and a running service: its address in
THREADKEEP_STORE and its key in THREADKEEP_API_KEY.
"""

import os

from agents import Agent, OpenAIConversationsSession, Runner
from openai import AsyncOpenAI

threadkeep = AsyncOpenAI(
    base_url=f"{os.environ['THREADKEEP_STORE']}/v1",
    api_key=os.environ["THREADKEEP_API_KEY"],
    default_query={"view": "context"},  # the bounded context, not the whole history
)
session = OpenAIConversationsSession(openai_client=threadkeep)
agent = Agent(name="Assistant", instructions="Answer briefly.")

for words in ("My name is Ada.", "What is my name?"):
    # Pyright finds that the SDK's session class does not match the SDK's own protocol.
    result = Runner.run_sync(agent, words, session=session)  # pyright: ignore[reportArgumentType]
    print(result.final_output)
print(f"Stored as {session.session_id}")
