"""The interface of a message format. Each provider has a subclass in `threadkeep.formats`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from threadkeep.core.parts import Media, Message, Part, Reading, Role


class Format(ABC):
    """Reads a provider's messages into parts, and writes parts back as its messages.

    The class attributes state the provider's rules, which `core.context.render` then follows.
    """

    name: ClassVar[str]
    inline_system: ClassVar[bool] = False
    """System messages go among the others, and the first message may have any role."""
    joins_calls: ClassVar[bool] = True
    """Model messages that follow a call belong to the same step."""
    single_step: ClassVar[bool] = False
    """A step's calls must be in one message."""
    single_answer: ClassVar[bool] = False
    """A step's results must be in one message."""
    call_id: ClassVar[re.Pattern[str] | None] = None
    """What a call's id must match. With None, results are matched to calls by tool name."""
    unique_calls: ClassVar[bool] = False
    """A call's id may appear only once in a request."""
    linked_items: ClassVar[bool] = False
    """Messages have ids, each allowed once, by which the provider ties them to reasoning."""
    binds_thinking: ClassVar[bool] = False
    """Thinking is signed over all that came before it."""

    @abstractmethod
    def recognises(self, message: Message) -> bool:
        """Say whether the message has something that only this format has."""

    @abstractmethod
    def read(self, message: Message) -> Reading:
        """Raise InvalidRequest, with a `param` inside the message, for an unreadable shape."""

    @abstractmethod
    def write(self, role: Role, parts: Sequence[Part], original: Message | None) -> list[Message]:
        """Write the parts, keeping the other fields of `original`, a message in this format."""

    @abstractmethod
    def carries(self, media: Media, in_result: bool) -> bool:
        """Say whether an attachment from another format can be written in this one."""

    def system(self, messages: Sequence[Message]) -> Any:
        """Join written system messages into the request's own field, if it has one."""
        return None

    def finish(self, messages: list[Message]) -> tuple[list[Message], list[str]]:
        """Apply the rules that span groups, and name each repair.

        This may join neighbouring messages of one role, but must not add tokens.
        """
        return messages, []

    def count_markers(self, message: Message) -> int:
        return 0

    def mark(
        self, messages: list[Message], system: Any, ends: Sequence[int]
    ) -> tuple[list[Message], Any]:
        """Keep cache markers within the provider's limit.

        With `ends`, replace them: one after the system prompt and one after each of these messages.
        """
        return messages, system

    def say(self, role: Role, text: str) -> Message:
        """Return a plain message in this format."""
        return self.write(role, [Part("text", text)], None)[0]
