"""What comes before a turn, and where the turn goes."""

import secrets
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from threadkeep.core.context import Context
from threadkeep.core.entry import Message
from threadkeep.core.errors import Conflict, NotFound

if TYPE_CHECKING:
    from threadkeep.client.conversation import Conversation

Load = Callable[[list[Message], Any], Context]
"""Given unsaved messages and their format, gives a context that ends with them."""


class Saver:
    """Stores the parts of one turn, each once however often its outcome is unknown.

    A service is sent idempotency keys. Embedded, their receipts would enlarge every append and
    checkpoint for the sake of a rare failure, so the history is read after one instead.
    """

    def __init__(self, chat: "Conversation", agent: str | None, *, keyed: bool) -> None:
        self._chat, self._agent = chat, agent
        self._name = secrets.token_urlsafe(16) if keyed else None
        self._parts = 0
        self.erasure_token: str | None = None
        self._seen = 0
        """Messages up to this seq were there before the next part."""

    def note(self, context: Context) -> None:
        # The first token counts, since the whole turn builds on what its first context held.
        self.erasure_token = self.erasure_token or context.erasure_token
        context.erasure_token = None
        report = context.report
        spans = (
            *report.kept,
            *report.bridged,
            *report.left_out,
            report.summarised,
            report.rolled_up,
        )
        self._seen = max([span.last for span in spans if span], default=0)

    def save(self, messages: list[Message], format: Any, *, again: bool) -> None:
        if again and self._name is None:
            self._seen = self._save_unless_stored(messages, format)
        else:
            key = self._name and f"{self._name}.{self._parts}"
            self._seen = self._append(messages, format=format, idempotency_key=key)
        self._parts += 1

    def _append(self, messages: list[Message], **options: Any) -> int:
        options |= {"agent": self._agent, "erasure_token": self.erasure_token}
        return self._chat.append(messages, context=False, **options).last_seq

    def _save_unless_stored(self, messages: list[Message], format: Any) -> int:
        while True:
            try:
                last_seq = self._chat.status().last_seq
            except NotFound:
                last_seq = 0
            run: deque[Message] = deque(maxlen=len(messages))
            for stored in self._chat.messages(after=self._seen, agent=self._agent):
                run.append(stored.message)
                if run[-1] == messages[-1] and list(run) == messages:
                    return stored.seq
            try:  # the first attempt may yet be on its way
                return self._append(messages, format=format, expected_seq=last_seq)
            except Conflict as error:
                if error.param != "expected_seq":
                    raise


class Past(NamedTuple):
    load: Load
    saver: Saver | None = None
