"""What every adapter does with its conversation: save messages, and get a context."""

import os
from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any

from threadkeep import plain
from threadkeep.client.aio import AsyncMemory
from threadkeep.client.backend import given
from threadkeep.client.memory import Memory
from threadkeep.client.options import PolicyLike, merge_policies
from threadkeep.concurrency import Lock
from threadkeep.core import jsonvalue, limits
from threadkeep.core.context import Context
from threadkeep.core.entry import Message
from threadkeep.core.errors import Conflict
from threadkeep.core.policy import FormatName, Policy
from threadkeep.formats.objects import as_messages
from threadkeep.operations.transfer import restore_conversation

MemoryLike = Memory | AsyncMemory | str | None
"""A memory, or the URL of a store or service. None is THREADKEEP_STORE or the default store."""

# So that a prompt with a date in it does not change the stored policy on every turn.
_PROMPT_STEP = 64
_BATCH_BYTES = limits.REQUEST_BYTES // 2

# Adapters are often made for one request, and the worker has to outlive them.
_shared: dict[tuple[str | None, str | None], Memory] = {}
_opening = Lock()


def memory_of(source: MemoryLike) -> Memory:
    if isinstance(source, AsyncMemory):
        return source.sync
    if isinstance(source, Memory):
        return source
    url = os.environ.get("THREADKEEP_STORE") if source is None else source
    key = url, os.environ.get("THREADKEEP_API_KEY")
    with _opening:
        if key not in _shared or _shared[key].closed:
            _shared[key] = Memory(url)
        return _shared[key]


class Link:
    """A conversation whose system prompt stays with the framework.

    The prompt is never stored. Its size is reserved in the policy, so that it counts toward the
    budget and compaction starts in time. The reserve is sent as a default, so that it leaves a
    conversation's own alone, unless the adapter's `policy` sets one.

    `defaults` are the adapter's own, which give way to those of the Memory.
    """

    def __init__(
        self,
        memory: Memory,
        conversation_id: str | None,
        format: FormatName,
        *,
        user_id: str | None,
        policy: PolicyLike | None,
        agent: str | None = None,
        defaults: Policy | None = None,
    ) -> None:
        # A copy shares the store and has defaults of its own. The original keeps the store open.
        self._original, self.memory = memory, copy(memory)
        own, defaults = merge_policies(None, policy), merge_policies(defaults, memory.policy)
        self._asked = merge_policies(defaults, own) or Policy()
        self._owns_reserve = own is not None and "reserve_tokens" in own.model_fields_set
        self._reserved = 0
        self.erasure_token: str | None = None
        """From the run's first context. With it, a run cannot bring back what was erased since."""
        # Until the prompt is known, the stored reserve is the better guess.
        self.memory.policy = _without_reserve(defaults)
        self.chat = self.memory.conversation(
            conversation_id,
            user_id=user_id,
            policy=_without_reserve(own),
            format=format,
            agent=agent,
        )

    @property
    def asks_for_reserve(self) -> bool:
        return self._asked.reserve_tokens > 0

    def make_room(self, prompt: str) -> int:
        """Reserve the prompt's tokens with those that the caller asked for, and return the sum."""
        message = {"role": "system", "content": prompt}
        tokens = plain.count_tokens([message], tokenizer=self._asked.tokenizer) if prompt else 0
        return self.reserve(self._asked.reserve_tokens + tokens + -tokens % _PROMPT_STEP)

    def reserve(self, tokens: int) -> int:
        self._reserved, reserve = tokens, {"reserve_tokens": tokens}
        if self._owns_reserve:
            self.chat.policy = merge_policies(self.chat.policy, reserve)
        else:
            self.memory.policy = merge_policies(self.memory.policy, reserve)
        return tokens

    def create(self, metadata: dict[str, Any]) -> None:
        """Create the conversation with no messages. One that exists keeps its metadata."""
        chat = self.chat
        # A conversation takes a default expiry only when it is created.
        expiry = self._asked.model_dump(include={"ttl_seconds"}, exclude_unset=True)
        fields = given(
            conversation_id=chat.id,
            messages=[],
            format=chat.format,
            user_id=chat.user_id,
            end={"metadata": metadata, "policy": expiry},
            erasure_token=self.erasure_token,
        )
        self.memory.call(restore_conversation, fields)

    def save(self, messages: Sequence[Message], key: str | None = None) -> None:
        """Append any number of messages. What was once saved under `key` is not saved again."""
        for number, batch in enumerate(_batches(as_messages(list(messages), "messages"))):
            try:
                self.chat.append(
                    batch,
                    idempotency_key=key and f"{key}.{number}",
                    erasure_token=self.erasure_token,
                )
            except Conflict as error:
                if error.param != "Idempotency-Key":
                    raise

    def context(self, unsaved: Sequence[Message] = ()) -> Context:
        """Its messages are in their envelopes again."""
        context = self.chat.context(input=list(unsaved), begin_turn=self.erasure_token is None)
        self.erasure_token = self.erasure_token or context.erasure_token
        if context.report.tokens.reserved < self._reserved:  # The conversation's own is too small.
            context = self.chat.context(input=list(unsaved), reserve_tokens=self._reserved)
        for message, fields in zip(context.messages, context.envelopes, strict=False):
            message |= fields
        return context


def _without_reserve(policy: Policy | None) -> Policy | None:
    return policy and Policy(**policy.model_dump(exclude_unset=True, exclude={"reserve_tokens"}))


def _batches(messages: Sequence[Message]) -> Iterator[list[Message]]:
    batch: list[Message] = []
    total = 0
    for message in messages:
        size = len(jsonvalue.encode(message))
        if batch and (total + size > _BATCH_BYTES or len(batch) == limits.MESSAGES_PER_APPEND):
            yield batch
            batch, total = [], 0
        batch.append(message)
        total += size
    if batch:
        yield batch
