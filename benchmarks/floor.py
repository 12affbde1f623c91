"""The baseline for a turn: a minimal safe store, with no summary, archive, index or tenant."""

from typing import Any


def take_turn(
    dynamodb: Any, table: str, conversation: str, messages: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Read the last ten turns consistently, then claim the next number."""
    newest = dynamodb.query(
        TableName=table,
        KeyConditionExpression="pk = :pk",
        ExpressionAttributeValues={":pk": {"S": conversation}},
        ConsistentRead=True,
        ScanIndexForward=False,
        Limit=10,
    )["Items"]
    number = int(newest[0]["sk"]["S"]) + 1 if newest else 0
    item = {"pk": conversation, "sk": f"{number:08}"} | {m["role"]: m["content"] for m in messages}
    dynamodb.put_item(
        TableName=table,
        Item={name: {"S": value} for name, value in item.items()},
        ConditionExpression="attribute_not_exists(pk)",
    )
    roles = ("user", "assistant")
    return [{"role": role, "content": turn[role]["S"]} for turn in newest[::-1] for role in roles]
