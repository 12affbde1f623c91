"""Prompt-cache markers, which Anthropic and Bedrock limit to four in a request."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from threadkeep.core.format import Format
from threadkeep.core.parts import Message

LIMIT = 4


class MarkedFormat(Format):
    """A format that has cache markers. A subclass says how to add and remove one."""

    @abstractmethod
    def marked(self, content: Any) -> Any:
        """Return a message's or prompt's content with a marker at its end."""

    @abstractmethod
    def unmarked(self, content: Any) -> Any:
        """Return the content with all of its markers removed."""

    def mark(
        self, messages: list[Message], system: Any, ends: Sequence[int]
    ) -> tuple[list[Message], Any]:
        spare = LIMIT - self.count_markers({"content": system})
        if ends or spare < 0:
            system, spare = system and self.marked(self.unmarked(system)), LIMIT - 1
        messages = list(messages)
        for index in reversed(range(len(messages))):
            message = messages[index]
            stored = self.count_markers(message)
            # Of the stored markers the newest stay, since they cover the longest prefix.
            if index in ends or (stored and (ends or stored > spare)):
                content = self.unmarked(message["content"])
                stored = index in ends if ends else spare > 0
                messages[index] = {
                    **message,
                    "content": self.marked(content) if stored else content,
                }
            spare -= stored
        return messages, system
