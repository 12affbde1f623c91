"""The two calls of a turn: get a context, and append."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from threadkeep.concurrency import no_fork
from threadkeep.core import jsonvalue
from threadkeep.core.context import Context, Recollection, build_context
from threadkeep.core.entry import Entry
from threadkeep.core.errors import InvalidRequest
from threadkeep.core.policy import ContextPolicy, FormatName, Policy
from threadkeep.core.reply import Reply
from threadkeep.formats import FORMATS
from threadkeep.log import erasure_tokens, receipts, writing
from threadkeep.log.journal import LogChange, new_op
from threadkeep.log.keys import Principal
from threadkeep.log.service import DEFAULT_FORMAT, Service, Snapshot
from threadkeep.operations import inputs
from threadkeep.operations.operation import About, Id, IdempotencyKey, Seq, Time, operation
from threadkeep.operations.search import Query


class Recalling(About):
    recall: Query | None = Field(
        None, description="Add what best matches this from old turns and the user's memories."
    )
    profile: bool = Field(False, description="Add the user's profile.")
    begin_turn: bool = Field(False, description="Give the context an `erasure_token`.")


DefaultPolicy = Annotated[
    Policy | None, Field(description="Fills only the fields that the conversation has not set.")
]


class ContextQuery(Recalling, ContextPolicy):
    format: FormatName | None = Field(None, description="Default: the conversation's own.")


class ContextRequest(ContextQuery):
    input: inputs.Messages = Field([], description="Messages not yet stored, in `format`.")
    system: inputs.System = None
    default_policy: DefaultPolicy = None


class Append(Recalling):
    messages: Annotated[inputs.Messages, Field(min_length=1)]
    format: FormatName | None = Field(
        None, description="Default: the conversation's own, or openai-chat for a new one."
    )
    agent: Id | None = None
    user_id: Id | None = Field(None, description="Becomes the owner, and never changes once set.")
    created_at: Time | None = None
    policy: Policy | None = Field(None, description="Stays with the conversation.")
    default_policy: DefaultPolicy = None
    system: inputs.System = None
    expected_seq: Seq | None = Field(None, description="Refuse unless this is the last seq.")
    context: bool = Field(False, description="Also return the next context, in `format`.")
    erasure_token: str | None = Field(
        None, pattern=erasure_tokens.PATTERN, description="From the context that began this turn."
    )
    idempotency_key: IdempotencyKey | None = None


class Appended(Reply):
    first_seq: int
    last_seq: int
    context: Context | None = None


@operation("GET", "/v1/conversations/{conversation_id}/context")
def get_context(service: Service, caller: Principal, request: ContextQuery) -> Context:
    """Get a context that fits its budget. An unknown id gives an empty one."""
    return service.read(
        caller, request.conversation_id, lambda snapshot: _asked(snapshot, caller, request)
    )


@operation("POST", "/v1/conversations/{conversation_id}/context", read_only=True)
def preview_context(service: Service, caller: Principal, request: ContextRequest) -> Context:
    """Get a context that ends with messages not yet stored. Stores nothing."""
    messages = jsonvalue.admit(request.input, "input")
    defaults = inputs.given_fields(request.default_policy)

    def build(snapshot: Snapshot) -> Context:
        format = _format_of(snapshot, request.format)
        inputs.check_messages(messages, format, "input")
        entries = [Entry(0, message, FORMATS[format], snapshot.now) for message in messages]
        system = inputs.system_entry(request.system, format)
        return _asked(snapshot, caller, request, entries, system, defaults)

    return service.read(caller, request.conversation_id, build)


@operation("POST", "/v1/conversations/{conversation_id}/messages", retry_safe=True)
def append(service: Service, caller: Principal, request: Append) -> Appended:
    """Append messages, all or none. Creates the conversation."""
    messages = jsonvalue.admit(request.messages, "messages")
    policy = inputs.policy_fields(service, request.policy)
    defaults = inputs.policy_fields(service, request.default_policy)
    receipt = _receipt(request, messages, defaults | policy)
    answers: list[Appended] = []
    found: Sequence[Recollection] = ()
    if request.recall or request.profile:
        if not request.context:
            raise InvalidRequest("recall and profile need context to be true", "context")
        found = service.read(
            caller, request.conversation_id, lambda snapshot: _recalled(snapshot, caller, request)
        )

    def answer(snapshot: Snapshot, first_seq: int, last_seq: int) -> None:
        context = _context(snapshot, request.format, found) if request.context else None
        if context:
            context.erasure_token = _erasure_token(snapshot, caller, request)
        answers.append(Appended(first_seq=first_seq, last_seq=last_seq, context=context))

    def decide(snapshot: Snapshot) -> LogChange | None:
        if earlier := receipts.earlier(snapshot, receipt):
            answer(snapshot, earlier.first_seq, earlier.last_seq)
            return None
        format = _format_of(snapshot, request.format)
        inputs.check_messages(messages, format, "messages")
        last_seq = snapshot.check_seq(request.expected_seq)
        op, at = new_op(), request.created_at.timestamp() if request.created_at else snapshot.now
        addition = writing.Addition(
            caller.tenant,
            request.conversation_id,
            format,
            tuple(
                Entry(seq, message, FORMATS[format], at, request.agent, op)
                for seq, message in enumerate(messages, last_seq + 1)
            ),
            receipt,
            caller.named_user,
            policy,
            system=inputs.system_entry(request.system, format),
            default_policy=defaults,
            erasure_token=request.erasure_token,
        )
        # Answered before the write, so that a budget too small for this turn stores nothing.
        seqs = last_seq + 1, last_seq + len(messages)
        return writing.add(snapshot, addition, lambda after: answer(after, *seqs))

    service.write(caller, request.conversation_id, decide)
    return answers[-1]


def _format_of(snapshot: Snapshot, asked: str | None) -> str:
    return asked or (snapshot.head.format if snapshot.exists else DEFAULT_FORMAT)


def _asked(
    snapshot: Snapshot,
    caller: Principal,
    request: ContextQuery,
    input: Sequence[Entry] = (),
    system: Entry | None = None,
    defaults: dict[str, Any] | None = None,
) -> Context:
    own = snapshot.head.policy if snapshot.exists else {}
    given = request.model_fields_set & ContextPolicy.model_fields.keys()
    overrides = {name: value for name, value in (defaults or {}).items() if name not in own}
    overrides |= {name: getattr(request, name) for name in given}
    # The token comes first, so that it is older than anything that is recalled.
    token = _erasure_token(snapshot, caller, request)
    found = _recalled(snapshot, caller, request)
    context = _context(snapshot, request.format, found, overrides, input, system)
    context.erasure_token = token
    return context


def _erasure_token(snapshot: Snapshot, caller: Principal, request: Recalling) -> str | None:
    if not request.begin_turn:
        return None
    return erasure_tokens.issue(snapshot, caller.tenant, caller.named_user)


def _recalled(
    snapshot: Snapshot, caller: Principal, request: ContextQuery | Append
) -> Sequence[Recollection]:
    if not (request.recall or request.profile):
        return ()
    with no_fork():
        from threadkeep.memories.recall import recollections

    user_id = (snapshot.head.user_id if snapshot.exists else None) or caller.named_user
    budget = min(
        snapshot.policy.max_tokens, getattr(request, "max_tokens", snapshot.policy.max_tokens)
    )
    return recollections(snapshot, user_id, request.recall, budget, profile=request.profile)


def _context(
    snapshot: Snapshot,
    format: str | None,
    found: Sequence[Recollection],
    overrides: dict[str, Any] | None = None,
    input: Sequence[Entry] = (),
    system: Entry | None = None,
) -> Context:
    transcript, policy = snapshot.transcript(), snapshot.policy
    return build_context(
        replace(transcript, system=[system], revised=transcript.revised or bool(transcript.system))
        if system
        else transcript,
        policy,
        override=policy.model_copy(update=overrides) if overrides else None,
        format=FORMATS[_format_of(snapshot, format)],
        input=input,
        recall=found,
        counter=snapshot.service.counter,
        window=snapshot.service.window,
    )


def _receipt(request: Append, messages: Any, policy: Any) -> tuple[str, str] | None:
    """Fingerprints of the key and of all that the append stores, whatever its keys' order."""
    if request.idempotency_key is None:
        return None
    body = request.model_dump(include={"format", "agent", "user_id", "created_at", "expected_seq"})
    body |= {"messages": messages, "policy": policy}
    body["system"] = jsonvalue.admit(request.system, "system")
    return receipts.fingerprints(request.idempotency_key, body)
