def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def call(id):
    function = {"name": "look", "arguments": "{}"}
    return {
        "role": "assistant",
        "tool_calls": [{"id": id, "type": "function", "function": function}],
    }


def result(id, text):
    return {"role": "tool", "tool_call_id": id, "content": text}


def turns(count, start=1):
    """Turns of about 120 tokens, each with a marker."""
    return [
        message
        for n in range(start, start + count)
        for message in (user(f"Note FACT-{n} please."), assistant("The beds are ready. " * 20))
    ]


def history(chat):
    return [record.message for record in chat.messages()]
