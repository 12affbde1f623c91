"""The store in one DynamoDB table.

Attribute names are billed on every read and write, so each is one letter:

    p  partition, after `prefix#` if there is a prefix
    k  key
    v  value, compressed
    w  wake time
    s  shard of the `due` index, which holds only the rows that have a wake time
    t  when TTL may drop the row; only timers have it
"""

import math
import random
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from threadkeep.core.errors import ConfigurationError, Unavailable
from threadkeep.core.ports import Row, Wake
from threadkeep.stores.aws_clients import connect, translated
from threadkeep.stores.dynamodb_codec import decode, encode
from threadkeep.stores.forking import ForkSafe

if TYPE_CHECKING:
    from mypy_boto3_dynamodb import DynamoDBClient

# Each shard takes 1,000 writes a second and costs `due` one query. Never lower the number, or the
# wake-ups that are stored in the dropped shards would not be found.
_SHARDS = 4
_DELETES_PER_CALL = 25
_BATCH_ATTEMPTS = 7
_END_OF_TIME = 1e12

_KEYS: Any = [{"AttributeName": "p", "KeyType": "HASH"}, {"AttributeName": "k", "KeyType": "RANGE"}]
_DUE_INDEX: Any = {
    "IndexName": "due",
    "KeySchema": [
        {"AttributeName": "s", "KeyType": "HASH"},
        {"AttributeName": "w", "KeyType": "RANGE"},
    ],
    "Projection": {"ProjectionType": "KEYS_ONLY"},
}


class DynamoStore(ForkSafe):
    def __init__(self, table: str, prefix: str = "") -> None:
        self._table = table
        # No partition holds a `#`, so one prefix cannot reach into another.
        self._prefix = f"{prefix}#" if prefix else ""
        self._name = f"DynamoDB table {table}"
        self._client: DynamoDBClient = connect("dynamodb")
        super().__init__()

    def create(self) -> None:
        """Create the table unless it exists, and turn on point-in-time recovery.

        TTL stays off: this table has no stream, so a timer that TTL dropped would wake nobody.
        """
        client = self._client
        with translated(self._name):
            with suppress(client.exceptions.ResourceInUseException):
                client.create_table(
                    TableName=self._table,
                    BillingMode="PAY_PER_REQUEST",
                    AttributeDefinitions=[
                        {"AttributeName": name, "AttributeType": "N" if name == "w" else "S"}
                        for name in "pksw"
                    ],
                    KeySchema=_KEYS,
                    GlobalSecondaryIndexes=[_DUE_INDEX],
                )
            client.get_waiter("table_exists").wait(
                TableName=self._table, WaiterConfig={"Delay": 2, "MaxAttempts": 150}
            )
            self._check_schema()
            self._enable_recovery()

    def insert(
        self,
        partition: str,
        key: str,
        value: bytes,
        *,
        after: str | None = None,
        wake_at: float | None = None,
        expires_at: float | None = None,
    ) -> bool:
        item = self._item(partition, key, value, wake_at)
        with translated(self._name):
            try:
                self._client.put_item(
                    TableName=self._table,
                    Item=item,
                    ConditionExpression="attribute_not_exists(k)",
                    ReturnValuesOnConditionCheckFailure="ALL_OLD",
                )
            except self._client.exceptions.ConditionalCheckFailedException as refusal:
                # If the reply to a successful write was lost, the SDK's retry finds our own row.
                reply: Any = refusal.response
                retried = reply["ResponseMetadata"]["RetryAttempts"] > 0
                return bool(retried and reply.get("Item", {}).get("v") == item["v"])
        return True

    def put(self, partition: str, key: str, value: bytes, *, wake_at: float | None = None) -> None:
        item = self._item(partition, key, value, wake_at)
        # The stack's worker serves only rows with no prefix, so TTL must leave the others alone.
        if wake_at is not None and not self._prefix:
            item["t"] = {"N": str(math.ceil(wake_at))}
        with translated(self._name):
            self._client.put_item(TableName=self._table, Item=item)

    def get(self, partition: str, key: str) -> bytes | None:
        with translated(self._name):
            reply = self._client.get_item(
                TableName=self._table, Key=self._key(partition, key), ConsistentRead=True
            )
        return decode(reply["Item"]["v"]["B"]) if "Item" in reply else None

    def scan(
        self, partition: str, *, start: str = "", reverse: bool = False, page: int = 100
    ) -> Iterator[Row]:
        query: dict[str, Any] = {
            "KeyConditionExpression": "p = :p",
            "ExpressionAttributeValues": {":p": {"S": self._prefix + partition}},
        }
        if start:
            query["KeyConditionExpression"] += " AND k >= :k"
            query["ExpressionAttributeValues"][":k"] = {"S": start}
        while True:
            with translated(self._name):
                reply = self._client.query(
                    TableName=self._table,
                    ConsistentRead=True,
                    ScanIndexForward=not reverse,
                    Limit=page,
                    **query,
                )
            for item in reply["Items"]:
                yield Row(item["k"]["S"], decode(item["v"]["B"]))
            if "LastEvaluatedKey" not in reply:
                return
            query["ExclusiveStartKey"] = reply["LastEvaluatedKey"]

    def delete(self, partition: str, keys: Sequence[str]) -> None:
        waiting: list[Any] = [
            {"DeleteRequest": {"Key": self._key(partition, key)}} for key in dict.fromkeys(keys)
        ]
        for first in range(0, len(waiting), _DELETES_PER_CALL):
            self._write_all(waiting[first : first + _DELETES_PER_CALL])

    def partition_roots(self) -> set[str]:
        """Scan the whole table, since DynamoDB has no other way to list its partitions."""
        with translated(self._name):
            pages = self._client.get_paginator("scan").paginate(
                TableName=self._table, ProjectionExpression="p", ConsistentRead=True
            )
            names = (item["p"]["S"] for page in pages for item in page["Items"])
            return {
                partition.partition("/")[0]
                for name in names
                if name.startswith(self._prefix)
                and "#" not in (partition := name.removeprefix(self._prefix))
            }

    def due(self, now: float, limit: int) -> list[Wake]:
        wakes: list[Wake] = []
        for shard in range(_SHARDS):
            with translated(self._name):
                reply = self._client.query(
                    TableName=self._table,
                    IndexName="due",
                    KeyConditionExpression="s = :s AND w <= :w",
                    ExpressionAttributeValues={
                        ":s": {"S": f"{self._prefix}{shard}"},
                        ":w": _time(min(now, _END_OF_TIME)),
                    },
                    Limit=limit,
                )
            wakes += (
                Wake(row["p"]["S"].removeprefix(self._prefix), row["k"]["S"], float(row["w"]["N"]))
                for row in reply["Items"]
            )
        return sorted(wakes, key=lambda wake: wake.at)[:limit]

    def settle(self, wake: Wake) -> None:
        moved_or_gone = self._client.exceptions.ConditionalCheckFailedException
        with translated(self._name), suppress(moved_or_gone):
            self._client.update_item(
                TableName=self._table,
                Key=self._key(wake.partition, wake.key),
                UpdateExpression="REMOVE w, s, t",
                ConditionExpression="w = :w",
                ExpressionAttributeValues={":w": _time(wake.at)},
            )

    def purge(self) -> None:
        """Do nothing: old values leave the stream and the backups only when they age out."""

    def close(self) -> None:
        self._client.close()

    def _key(self, partition: str, key: str) -> dict[str, Any]:
        return {"p": {"S": self._prefix + partition}, "k": {"S": key}}

    def _item(
        self, partition: str, key: str, value: bytes, wake_at: float | None
    ) -> dict[str, Any]:
        item = self._key(partition, key)
        item["v"] = {"B": encode(value)}
        if wake_at is not None:
            item["w"] = _time(wake_at)
            item["s"] = {"S": f"{self._prefix}{zlib.crc32(partition.encode()) % _SHARDS}"}
        return item

    def _write_all(self, batch: Sequence[Any]) -> None:
        """Write a batch, and retry the items that throttling left out. The SDK does not."""
        for attempt in range(_BATCH_ATTEMPTS):
            with translated(self._name):
                reply = self._client.batch_write_item(RequestItems={self._table: batch})
            if not (batch := reply["UnprocessedItems"].get(self._table, [])):
                return
            time.sleep(random.uniform(0, 0.05 * 2**attempt))
        raise Unavailable(f"{self._name} is throttling deletes.")

    def _check_schema(self) -> None:
        table = self._client.describe_table(TableName=self._table)["Table"]
        indexes = [index["KeySchema"] for index in table.get("GlobalSecondaryIndexes", [])]
        if table["KeySchema"] != _KEYS or _DUE_INDEX["KeySchema"] not in indexes:
            raise ConfigurationError(
                f"{self._name} exists with other keys than threadkeep's. Choose another name."
            )

    def _enable_recovery(self) -> None:
        import stamina  # Only `init` comes here, and cold starts should not pay for it.

        # A new table is active some seconds before it can be backed up.
        too_soon = self._client.exceptions.ContinuousBackupsUnavailableException
        for attempt in stamina.retry_context(on=too_soon, attempts=None, timeout=300):
            with attempt:
                self._client.update_continuous_backups(
                    TableName=self._table,
                    PointInTimeRecoverySpecification={"PointInTimeRecoveryEnabled": True},
                )


def _time(seconds: float) -> Any:
    return {"N": f"{seconds:.3f}"}
