"""Other conversation stores on DynamoDB. Each function fills a table and returns a Contender."""

from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Annotated, Any, NamedTuple, TypedDict

import boto3
from langchain_community.chat_message_histories import DynamoDBChatMessageHistory
from langchain_core.messages import AIMessage, convert_to_messages
from langgraph.channels import DeltaChannel
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import _messages_delta_reducer
from langgraph_checkpoint_aws import DynamoDBSaver
from strands import Agent
from strands.agent.conversation_manager import (
    NullConversationManager,
    SlidingWindowConversationManager,
)
from strands.models import Model
from strands.session import SnapshotSessionManager
from strands_dynamodb_storage import DynamoDBStorage

from benchmarks import floor
from benchmarks.servers import BUCKET, new_table
from benchmarks.workload import WINDOW, Contender, Messages, new_id


def hand_written(history: Messages) -> Contender:
    turn = partial(floor.take_turn, boto3.client("dynamodb"), new_table("pk", "sk"), new_id())
    for first in range(0, len(history), 2):
        turn(history[first : first + 2])
    return Contender(turn)


def langchain(history: Messages, window: int | None = None) -> Contender:
    stored = DynamoDBChatMessageHistory(new_table("SessionId"), new_id(), history_size=window)
    stored.add_messages(convert_to_messages(history))

    def turn(messages: Messages) -> None:
        assert len(stored.messages) >= WINDOW
        stored.add_messages(convert_to_messages(messages))

    return Contender(turn, block=1)


class _Deltas(TypedDict):
    # A turn makes two updates, so there is a snapshot every ten turns.
    messages: Annotated[list[Any], DeltaChannel(_messages_delta_reducer, snapshot_frequency=20)]


def langgraph(history: Messages, state: Any = MessagesState, block: int = 1) -> Contender:
    def model(state: Any) -> Any:
        assert len(state["messages"]) > len(history)
        return {"messages": [AIMessage(replies.pop())]}

    replies: list[str] = []
    saver = DynamoDBSaver(
        new_table("PK", "SK"),
        enable_checkpoint_compression=True,
        s3_offload_config={"bucket_name": BUCKET},
    )
    builder = StateGraph(state).add_node("model", model, input_schema=state)
    graph = builder.add_edge(START, "model").compile(checkpointer=saver)
    thread: Any = {"configurable": {"thread_id": new_id()}}
    graph.update_state(thread, {"messages": convert_to_messages(history)}, as_node="model")

    def turn(messages: Messages) -> None:
        replies.append(messages[1]["content"])
        graph.invoke({"messages": convert_to_messages(messages[:1])}, thread, durability="exit")

    return Contender(turn, block)


class CannedForStrands(Model):
    update_config: Any = None
    structured_output: Any = None

    def __init__(self, reply: str) -> None:
        self._reply = reply

    def get_config(self) -> Any:
        return {}

    async def stream(self, *arguments: Any, **options: Any) -> AsyncIterator[Any]:
        yield {"messageStart": {"role": "assistant"}}
        yield {"contentBlockDelta": {"delta": {"text": self._reply}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn"}}


def strands(history: Messages, window: int | None = None) -> Contender:
    """The agent is rebuilt for each turn, as in a stateless function."""
    table, session = new_table("pk", "sk"), new_id()
    storage = DynamoDBStorage(table, compression="gzip", s3_bucket=BUCKET)

    def turn(messages: Messages, earlier: Any = None) -> None:
        trim = SlidingWindowConversationManager(window) if window else NullConversationManager()
        agent = Agent(
            CannedForStrands(messages[1]["content"]),
            earlier,
            session_manager=SnapshotSessionManager(session, storage=storage),
            conversation_manager=trim,
            callback_handler=None,
        )
        assert len(agent.messages) >= (window or len(history) - 2)
        agent(messages[0]["content"])

    turn(
        history[-2:],
        [{"role": m["role"], "content": [{"text": m["content"]}]} for m in history[:-2]],
    )
    return Contender(turn, block=1)


class Peer(NamedTuple):
    name: str
    start: Callable[[Messages], Contender]
    keeps_history: bool = True


FLOOR = Peer("Hand-written floor", hand_written)
PEERS = (
    Peer("LangChain", langchain),
    Peer("LangGraph", langgraph),
    Peer("LangGraph, DeltaChannel", partial(langgraph, state=_Deltas, block=10)),
    Peer("Strands", strands),
    Peer("LangChain, last 20 only", partial(langchain, window=WINDOW), keeps_history=False),
    Peer("Strands, last 20 only", partial(strands, window=WINDOW), keeps_history=False),
)
