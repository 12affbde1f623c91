"""A handle on one conversation."""

from collections.abc import Callable, Iterator
from copy import copy
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack, overload

from threadkeep.client.backend import given
from threadkeep.client.options import (
    AppendOptions,
    ContextOptions,
    Filter,
    PolicyLike,
    TurnOptions,
    layered,
)
from threadkeep.client.past import Load, Past, Saver
from threadkeep.client.turn import Turn
from threadkeep.core import limits
from threadkeep.core.context import Context
from threadkeep.core.entry import Message
from threadkeep.core.errors import InvalidRequest, NotFound
from threadkeep.core.policy import ContextPolicy, FormatName, Policy
from threadkeep.formats.objects import Messages, as_json, as_messages
from threadkeep.operations import conversations, edits, history, turns
from threadkeep.operations.conversations import Status
from threadkeep.operations.history import MessageText, StoredMessage
from threadkeep.operations.operation import Operation, ReplyT
from threadkeep.operations.turns import Appended

if TYPE_CHECKING:
    from threadkeep.client.memory import Memory

_VIEW_FIELDS = frozenset(ContextPolicy.model_fields)


class AppendedWithContext(Appended):
    """Tells type checkers that `append(context=True)` returns a context. It is never created."""

    context: Context


class Conversation:
    """Holds no messages and costs nothing to make. The first append creates the conversation."""

    def __init__(
        self,
        memory: "Memory",
        unstored: Callable[[list[Message], Policy | None, Any], Load],
        id: str | None,
        user_id: str | None,
        policy: Policy | None,
        format: FormatName | None,
        agent: str | None,
    ) -> None:
        self._memory, self._unstored, self.id, self.user_id = memory, unstored, id, user_id
        self.policy, self.format, self.agent = policy, format, agent

    def __repr__(self) -> str:
        return f"Conversation({self.id!r})"

    @property
    def default_policy(self) -> Policy | None:
        """The defaults of the Memory, which fill what the conversation has not set."""
        return self._memory.policy

    def turn(self, input: str | Messages | None = None, **options: Unpack[TurnOptions]) -> Turn:
        """Begin a turn with the user's request: text, a message or a list of messages."""
        asked: dict[str, Any] = {**options, "system": as_json(options.get("system"), "system")}
        format, agent = asked.pop("format", None), asked.pop("agent", None) or self.agent
        earlier, remembers = asked.pop("history", None), asked.pop("memory", True)

        if remembers and earlier is None and self.id is not None:
            if agent:  # refused now, and not once the model has been paid
                history.list_messages.parse({"conversation_id": self.id, "agent": agent})
            saver = Saver(self, agent, keyed=not self._memory.embedded)

            def load(unsaved: list[Message], format: FormatName | None) -> Context:
                is_first = saver.erasure_token is None
                return self._context(unsaved, {**asked, "format": format, "begin_turn": is_first})

            past = Past(load, saver)
        else:
            not_policy = {"system", "recall", "profile", "begin_turn"}
            view = {name: asked[name] for name in asked.keys() - not_policy}
            messages = [] if earlier is None else as_messages(earlier, "history")
            past = Past(self._unstored(messages, layered(self.policy, view), asked["system"]))
        return Turn(past, input, format or self.format)

    @overload
    def append(
        self, messages: Messages, *, context: Literal[True], **options: Unpack[AppendOptions]
    ) -> AppendedWithContext: ...

    @overload
    def append(
        self, messages: Messages, *, context: bool = False, **options: Unpack[AppendOptions]
    ) -> Appended: ...

    def append(
        self,
        messages: Messages,
        *,
        format: FormatName | None = None,
        agent: str | None = None,
        system: Any = None,
        policy: PolicyLike | None = None,
        created_at: datetime | str | None = None,
        expected_seq: int | None = None,
        idempotency_key: str | None = None,
        erasure_token: str | None = None,
        context: bool = False,
        recall: str | None = None,
        profile: bool | None = None,
        begin_turn: bool | None = None,
    ) -> Appended:
        """Store messages, all or none. With `context`, the result also holds the next context.

        `system` and `policy` apply from now on. `expected_seq` raises Conflict unless it is the
        last seq. Repeating an `idempotency_key` gives the first answer and stores nothing. With
        a context's `erasure_token`, an erase since that context raises Conflict.
        """
        appended = self._call(
            turns.append,
            given(
                messages=as_messages(messages, "messages"),
                format=format or self.format,
                agent=agent or self.agent,
                system=as_json(system, "system"),
                policy=layered(self.policy, policy),
                default_policy=self.default_policy,
                created_at=created_at,
                expected_seq=expected_seq,
                idempotency_key=idempotency_key or None,
                erasure_token=erasure_token,
                context=context,
                recall=recall,
                profile=profile,
                begin_turn=begin_turn,
            ),
        )
        self._follow(policy)
        return appended

    def context(self, *, input: Messages = (), **options: Unpack[ContextOptions]) -> Context:
        """What to send to the model. It ends with `input`, which is not stored."""
        system, format = as_json(options.get("system"), "system"), options.get("format")
        asked = {**options, "system": system, "format": format or self.format}
        return self._context(as_messages(input, "input"), asked)

    def messages(self, **only: Unpack[Filter]) -> Iterator[StoredMessage]:
        """The whole history, archive included, fetched a page at a time."""
        fields = given(**only)
        left = fields.pop("limit", None)
        while left != 0:
            fields["limit"] = min(left or limits.PAGE_ITEMS, limits.PAGE_ITEMS)
            page = self._call(history.list_messages, fields)
            yield from page.data
            if not page.has_more:
                return
            fields["after"], left = page.next_after, left and left - len(page.data)

    def message(self, seq: int) -> StoredMessage:
        return self._call(history.get_message, {"seq": seq})

    def text(self, seq: int, start: int = 0, end: int | None = None) -> MessageText:
        """A range of a message's text, such as the part that a context left out."""
        return self._call(history.get_text, given(seq=seq, start=start, end=end))

    def status(self) -> Status:
        """Settings, size, summary and background work. Raises NotFound before the first append."""
        return self._call(conversations.get_conversation, {})

    def update(
        self, *, metadata: dict[str, Any] | None = None, policy: PolicyLike | None = None
    ) -> Status:
        """Replace the metadata, or change the policy's fields that are given."""
        fields = given(metadata=metadata, policy=layered(None, policy))
        status = self._call(conversations.update_conversation, fields)
        self._follow(policy)
        return status

    def compact(self) -> Status:
        """Have all but the current turn summarised and archived, in the background."""
        return self._call(conversations.compact, {})

    def rewind(self, to_seq: int, *, expected_seq: int | None = None) -> Status:
        """Erase the messages after `to_seq`."""
        return self._call(edits.rewind, given(to_seq=to_seq, expected_seq=expected_seq))

    def fork(self, id: str | None = None, *, at_seq: int | None = None) -> Self:
        """Return a handle on an independent copy, under `id` or a random one."""
        forked = copy(self)
        forked.id = self._call(edits.fork, given(id=id, at_seq=at_seq)).id
        return forked

    def pin(self, seq: int) -> Status:
        """Keep a message in every context, with its call or results."""
        return self._call(edits.pin, {"seq": seq})

    def unpin(self, seq: int) -> Status:
        return self._call(edits.unpin, {"seq": seq})

    def erase_message(self, seq: int) -> Status:
        """Erase one message, from the summary and the index too."""
        return self._call(edits.delete_message, {"seq": seq})

    def clear(self) -> bool:
        """Erase the conversation, and say whether there was one. The id can be used again."""
        try:
            self._call(conversations.delete_conversation, {})
        except NotFound as error:
            if error.param != "conversation_id":
                raise
            return False
        return True

    def _follow(self, stored: PolicyLike | None) -> None:
        """Take new values for the handle's own fields, or its next append would undo the change."""
        if self.policy and (changed := layered(None, stored)):
            shared = self.policy.model_fields_set & changed.model_fields_set
            self.policy = layered(self.policy, changed.model_dump(include=shared))

    def _context(self, unsaved: list[Message], asked: dict[str, Any]) -> Context:
        fields = given(input=unsaved, default_policy=self.default_policy)
        if self.policy:  # the conversation has it only after this handle's first append
            for name in self.policy.model_fields_set & _VIEW_FIELDS:
                fields[name] = getattr(self.policy, name)
        return self._call(turns.preview_context, fields | asked)

    def _call(self, operation: Operation[Any, ReplyT], fields: dict[str, Any]) -> ReplyT:
        if self.id is None:
            raise InvalidRequest(
                "there is no conversation id: give one to conversation() or to Memory()",
                "conversation_id",
            )
        return self._memory.call(
            operation, given(conversation_id=self.id, user_id=self.user_id) | fields
        )
