"""The SDKs' own objects are stored as their providers take them back."""

import json
from base64 import b64encode

import pytest

from tests.client.talk import history
from threadkeep import Memory, for_boto3, plain


@pytest.fixture
def stored():
    def store(format, *messages):
        with Memory("memory://") as memory:
            chat = memory.conversation("chat", format=format)
            with chat.turn("Hi") as turn:
                turn.add(*messages)
            return history(chat)[1:]

    return store


def test_an_openai_chat_completion_loses_only_what_the_sdk_added(stored):
    from openai.types.chat import ParsedChatCompletion

    function = {"name": "f", "arguments": '{"a":null}'}
    call = {"id": "c1", "type": "function", "function": function}
    message = {"role": "assistant", "content": "{}", "tool_calls": [call], "reasoning": "Hm."}
    added = {
        "parsed": {"a": 1},
        "refusal": None,
        "tool_calls": [call | {"index": 0, "function": function | {"parsed_arguments": {"a": 1}}}],
    }
    reply = ParsedChatCompletion.construct(choices=[{"index": 0, "message": message | added}])

    assert stored("openai-chat", reply) == stored(None, reply.choices[0].message) == [message]


def test_an_openai_response_is_its_output_items(stored):
    from openai.types.responses import Response

    text = {"type": "output_text", "text": "Hello", "annotations": []}
    output = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "abc"},
        {
            "type": "message",
            "id": "m",
            "role": "assistant",
            "status": "completed",
            "content": [text],
        },
        {"type": "function_call", "call_id": "c1", "name": "f", "arguments": "{}"},
    ]
    reply = Response.construct(object="response", output=output)

    assert stored("openai-responses", reply) == stored("openai-responses", reply.output) == output


def test_an_anthropic_message_is_its_role_and_content(stored):
    from anthropic.types import Message

    content = [
        {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"},
        {"type": "text", "text": "Hello"},
        {"type": "tool_use", "id": "t1", "name": "f", "input": {"parsed": None, "content": 1}},
    ]
    usage = {"input_tokens": 1, "output_tokens": 1}
    reply = Message(
        id="m", type="message", role="assistant", model="m", content=content, usage=usage
    )

    by_hand = {"role": "assistant", "content": reply.content}
    expected = [{"role": "assistant", "content": content}]
    assert stored("anthropic", reply) == stored("anthropic", by_hand) == expected


def test_gemini_content_keeps_its_signature_and_reads_back_into_the_sdk(stored):
    from google.genai import types

    call = types.FunctionCall(name="f", args={"snake_case": None})
    part = types.Part(function_call=call, thought_signature=b"\xfb\xff\x00")
    content = types.Content(role="model", parts=[part])
    reply = types.GenerateContentResponse(candidates=[types.Candidate(content=content)])

    (message,) = stored("gemini", reply)

    assert types.Content.model_validate(message) == content
    assert stored("gemini", content) == [message]
    (dumped,) = stored("gemini", content.model_dump(exclude_none=True))
    assert types.Content.model_validate(dumped) == content


def test_boto3_sends_the_bytes_that_it_was_given_and_that_it_got(memory, model):
    import boto3

    def said(data):
        image = {"image": {"format": "png", "source": {"bytes": data}}}
        lookalike = {"image": {"source": {"bytes": "abcd"}}}
        use = {"toolUse": {"toolUseId": "t1", "name": "scan", "input": lookalike}}
        answer = {"toolResult": {"toolUseId": "t1", "content": [image, {"json": lookalike}]}}
        return [
            {"role": "user", "content": [{"text": "What is this?"}, image]},
            {
                "role": "assistant",
                "content": [{"reasoningContent": {"redactedContent": data}}, use],
            },
            {"role": "user", "content": [answer]},
        ]

    def converse(request):
        sent.append(request["messages"])
        return 200, {"output": {"message": wire[1]}, "stopReason": "tool_use"}

    data, sent = bytes(range(256)), []
    own, wire = said(data), said(b64encode(data).decode())
    model.routes["/model/m/converse"] = converse
    bedrock = boto3.client("bedrock-runtime", endpoint_url=model.url.removesuffix("/v1"))
    chat = memory.conversation("chat", format="bedrock-converse")

    with chat.turn(own[0] | {"tracking_id": "a framework's"}) as turn:
        turn.add(bedrock.converse(modelId="m", messages=for_boto3(turn.messages)), own[2])
        bedrock.converse(modelId="m", messages=for_boto3(turn.messages), system=turn.system or [])
        assert json.loads(json.dumps(turn.messages))[1:] == wire[1:]

    assert sent == [wire[:1], wire]
    assert history(chat)[1:] == wire[1:]


def test_the_plain_functions_take_objects_and_bytes_too():
    from openai.types.chat import ChatCompletionMessage

    request, reply = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}
    own = [request, ChatCompletionMessage(**reply)]
    image = {"role": "user", "content": [{"image": {"format": "png", "source": {"bytes": b"abc"}}}]}

    assert plain.context(own).messages == plain.compact(own).messages == [request, reply]
    assert plain.context(own).messages[0] is request
    assert plain.count_tokens(own) == plain.count_tokens([request, reply])
    [shown] = plain.context([image], format="bedrock-converse", to="anthropic").messages
    assert shown["content"][0]["source"]["data"] == "YWJj"
