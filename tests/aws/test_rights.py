"""What each role is refused. Every other test of the stack shows what it is allowed."""

import os
from unittest.mock import patch

import pytest
from botocore.exceptions import ClientError

from threadkeep.stores.aws_clients import connect


def row(partition):
    return {"p": {"S": partition}, "k": {"S": "k"}}


def attempts(stack, secret):
    table, blob = {"TableName": stack.table}, {"Bucket": stack.bucket, "Key": "t/c/blob"}
    queue = {"QueueUrl": stack.values["WorkQueue"]}
    erasures = {"QueueUrl": stack.values["EraseQueue"]}
    event = {"EventBusName": "default", "Source": "s", "DetailType": "d", "Detail": "{}"}
    return {
        "read a key": ("dynamodb", "get_item", {**table, "Key": row("keys")}),
        "write a key": ("dynamodb", "put_item", {**table, "Item": row("keys")}),
        "read a turn": ("dynamodb", "get_item", {**table, "Key": row("t/c")}),
        "write a turn": ("dynamodb", "put_item", {**table, "Item": row("t/c")}),
        "scan the table": ("dynamodb", "scan", table),
        "write a blob": ("s3", "put_object", {**blob, "Body": b""}),
        "send work": ("sqs", "send_message", {**queue, "MessageBody": "{}"}),
        "take work": ("sqs", "receive_message", queue),
        "send erasures": ("sqs", "send_message", {**erasures, "MessageBody": "{}"}),
        "take erasures": ("sqs", "receive_message", erasures),
        "read the secret": ("secretsmanager", "get_secret_value", {"SecretId": secret}),
        "publish": ("events", "put_events", {"Entries": [event]}),
    }


def allowed(stack, function, secret):
    clients = {}
    with patch.dict(os.environ, stack.environment(function)):
        for name, (service, operation, arguments) in attempts(stack, secret).items():
            client = clients[service] = clients.get(service) or connect(service)
            try:
                getattr(client, operation)(**arguments)
            except ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] != 403:
                    raise
            else:
                yield name


@pytest.fixture
def secret(aws):
    return aws("secretsmanager").create_secret(Name="model", SecretString="key")["ARN"]


def test_each_function_has_its_own_rights_and_no_others(deploy_stack, secret):
    stack = deploy_stack(Model="m", ModelKeySecretArn=secret, EvictionBus="default")
    conversations = {"read a turn", "write a turn", "write a blob"}
    background = {"send work", "take work", "read the secret", "publish"}
    sending = {"send work", "send erasures"}

    assert set(allowed(stack, "AuthorizerFunction", secret)) == {"read a key"}
    assert set(allowed(stack, "ApiFunction", secret)) == conversations
    assert set(allowed(stack, "DispatcherFunction", secret)) == sending
    assert set(allowed(stack, "EraserFunction", secret)) == {
        *conversations,
        *sending,
        "take erasures",
    }
    assert set(allowed(stack, "CompactorFunction", secret)) == conversations | background


def test_the_api_reads_the_models_key_only_to_embed_queries(deploy_stack, secret):
    stack = deploy_stack(EmbeddingModel="e", ModelKeySecretArn=secret)
    assert "read the secret" in allowed(stack, "ApiFunction", secret)


def test_an_option_that_is_off_grants_nothing(stack, secret):
    assert {"read the secret", "publish"}.isdisjoint(allowed(stack, "CompactorFunction", secret))
