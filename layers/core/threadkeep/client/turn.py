"""One turn: a context for each model call, and a save at the end if all went well."""

from types import TracebackType
from typing import Any, Self

from threadkeep.client.past import Past
from threadkeep.concurrency import Lock
from threadkeep.core import jsonvalue, limits
from threadkeep.core.context import Context
from threadkeep.core.entry import Message
from threadkeep.core.errors import InvalidRequest, TooLarge, Unavailable
from threadkeep.core.parts import Role
from threadkeep.formats import format_named
from threadkeep.formats.objects import Messages, as_messages
from threadkeep.log.service import DEFAULT_FORMAT
from threadkeep.operations.inputs import check_messages

# The rest of a request is left for its other fields.
_UNSAVED_BYTES = limits.REQUEST_BYTES - 32 * limits.KB


class Turn:
    """Use it in a `with` block. Whatever ends the block early, nothing more is saved."""

    def __init__(self, past: Past, input: str | Messages | None, format: str | None) -> None:
        self._past, self._format = past, format
        self._unsaved: list[Message] = []
        self._size = 0
        self._in_doubt = 0
        """How many of the unsaved messages a failed commit may have stored."""
        self._lock = Lock()  # an awaited call that is cancelled runs on
        self._context: Context | None = None
        self._has_loaded = self._ended = False
        self._text = input if isinstance(input, str) and format is None else None
        """A request in plain text, until the conversation's format is known."""
        if input is not None and self._text is None:
            self._take(input, "user")

    def __enter__(self) -> Self:
        self.context()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is None:
            self.commit()  # should this fail, the turn stays open for another try
        self._ended = True

    @property
    def messages(self) -> list[Any]:
        """What to send to the model: the past and this turn so far, within the budget."""
        return self.context().messages

    @property
    def system(self) -> Any:
        """The system prompt, in formats that keep it apart from the messages."""
        return self.context().system

    def context(self) -> Context:
        """The messages and prompt with their token count and report. Loaded only after a change."""
        with self._lock:
            if self._text is not None:
                self._open_with(self._text)
            if self._context is None:
                self._save(self._in_doubt)  # or the context might show them twice
                self._context = self._load(self._unsaved, self._format)
                self._format = self._context.report.format
            return self._context

    def add(self, *messages: str | Messages) -> None:
        """Add the model's reply or tool results. Plain text is a reply."""
        with self._lock:
            self._check_open()
            if self._format is None:
                self.context()
            for some in messages:
                self._take(some, "assistant")

    def commit(self) -> None:
        """Save the turn so far, so that it survives a later failure. Safe to repeat."""
        with self._lock:
            self._check_open()
            if not self._has_loaded:
                self.context()
            self._save(self._in_doubt)
            self._save(len(self._unsaved))

    def _load(self, unsaved: list[Message], format: str | None) -> Context:
        context = self._past.load(unsaved, format)
        if self._past.saver:
            self._past.saver.note(context)
        self._has_loaded = True
        return context

    def _save(self, count: int) -> None:
        if not (count and self._past.saver):
            return
        try:
            self._past.saver.save(self._unsaved[:count], self._format, again=bool(self._in_doubt))
        except (Unavailable, KeyboardInterrupt):
            self._in_doubt = count
            raise
        self._unsaved, self._in_doubt = self._unsaved[count:], 0
        self._size = len(jsonvalue.encode(self._unsaved))

    def _open_with(self, text: str) -> None:
        """Most formats write plain text alike, so one call usually does."""
        guess = [format_named(DEFAULT_FORMAT).say("user", text)]
        try:
            context = self._load(guess, None)
        except InvalidRequest:
            context, guess = self._load([], None), []
        self._format = context.report.format
        self._take(text, "user")
        self._text, self._context = None, context if self._unsaved == guess else None

    def _take(self, some: str | Messages, role: Role) -> None:
        if isinstance(some, str):
            some = format_named(self._format or DEFAULT_FORMAT).say(role, some)
        messages = jsonvalue.admit(as_messages(some, "messages"), "messages")
        if self._format:  # or one bad message would keep the rest from being saved
            check_messages(messages, self._format, "messages")
        size, count = self._size + len(jsonvalue.encode(messages)), len(self._unsaved)
        too_much = size > _UNSAVED_BYTES or count + len(messages) > limits.MESSAGES_PER_APPEND
        if too_much and count and self._past.saver:
            raise TooLarge(
                f"a turn holds at most {limits.MESSAGES_PER_APPEND:,} messages and "
                f"{_UNSAVED_BYTES:,} bytes unsaved: call turn.commit() as it grows",
                "messages",
            )
        self._unsaved += messages
        self._size, self._context = size, None

    def _check_open(self) -> None:
        if self._ended:
            raise InvalidRequest("this turn has ended: add to it inside its `with` block")
