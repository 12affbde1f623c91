"""The baseline for cold starts: a minimal function on boto3, Powertools and pydantic."""

import os
from typing import Any

import boto3
from aws_lambda_powertools.event_handler import APIGatewayHttpResolver
from pydantic import BaseModel

from benchmarks.floor import take_turn

app = APIGatewayHttpResolver(enable_validation=True)
dynamodb = boto3.client("dynamodb")


class Turn(BaseModel):
    messages: list[dict[str, Any]]


@app.post("/v1/conversations/<conversation>/messages")
def append(conversation: str, turn: Turn) -> dict[str, Any]:
    return {"messages": take_turn(dynamodb, os.environ["TABLE"], conversation, turn.messages)}


handler = app.resolve
