"""Memory for a LangChain agent. Needs langchain-openai and OPENAI_API_KEY."""

from langchain.agents import create_agent

from threadkeep.integrations.langchain import ThreadkeepMiddleware

agent = create_agent("openai:gpt-4.1-mini", middleware=[ThreadkeepMiddleware("memory://")])

for text in "My name is Ada.", "What is my name?":
    message = {"role": "user", "content": text}
    result = agent.invoke({"messages": [message]}, {"configurable": {"thread_id": "user-42"}})
    print(result["messages"][-1].text)
