"""Envelopes: the fields that a framework's adapter stores inside an `openai-chat` message.

They let the adapter rebuild the framework's own message. Providers would refuse them, so a context
returns them apart from its messages.
"""

from threadkeep.core.parts import Message

FIELD = "threadkeep"
_FIELDS = (FIELD, "reasoning_content")


def envelope_of(message: Message) -> Message:
    """Return the adapter's envelope, which is empty if there is none."""
    envelope = message.get(FIELD)
    return envelope if isinstance(envelope, dict) and "framework" in envelope else {}


def bare(message: Message) -> Message:
    """Return the message without what an adapter added."""
    if not envelope_of(message):
        return message
    return {name: value for name, value in message.items() if name not in _FIELDS}


def set_apart(messages: list[Message]) -> tuple[list[Message], list[Message]]:
    """Return the bare messages, and the fields taken from each. If none had any, that is empty."""
    if not any(envelope_of(message) for message in messages if FIELD in message):
        return messages, []
    sent = [bare(message) for message in messages]
    pairs = zip(messages, sent, strict=True)
    return sent, [
        {name: old[name] for name in _FIELDS if name in old.keys() - new} for old, new in pairs
    ]
