"""Defines what an operation is, and the field types that requests share.

An operation is declared once. The Python client, the HTTP API and the OpenAPI document all use that
declaration.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import wraps
from typing import Annotated, Any, Generic, TypeVar, get_type_hints

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainSerializer, ValidationError

from threadkeep import telemetry
from threadkeep.core import limits, names
from threadkeep.core.errors import InvalidRequest
from threadkeep.core.reply import Reply
from threadkeep.log.journal import new_op
from threadkeep.log.keys import Principal
from threadkeep.log.service import Service
from threadkeep.operations.facts import facts_of, subject_of


def _in_utc(time: datetime) -> datetime:
    if not 1 < time.year < 9999:
        raise ValueError("the year must be from 2 to 9998")
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


Id = Annotated[
    str,
    Field(
        min_length=1,
        max_length=limits.ID_CHARACTERS,
        description="Must not contain /, % or a control character.",
    ),
    AfterValidator(names.check_id),
]
IdempotencyKey = Annotated[str, Field(min_length=1, max_length=256)]
Seq = Annotated[int, Field(ge=0, le=2**53)]
Time = Annotated[
    datetime,
    Field(strict=False, description="ISO 8601; UTC when it has no zone."),
    AfterValidator(_in_utc),
    PlainSerializer(datetime.isoformat),
]


def time_of(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


class Request(BaseModel):
    """Holds all the inputs of a call, whether from the HTTP path, query, body or headers."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)


class About(Request):
    """A request about one conversation."""

    conversation_id: Id
    user_id: Id | None = Field(
        None, description="Refuse the request if the conversation belongs to another user."
    )


RequestT = TypeVar("RequestT", bound=Request)
ReplyT = TypeVar("ReplyT", bound=Reply)

HEADERS = {"idempotency_key": "Idempotency-Key"}
"""The request fields that HTTP carries as headers, with the name of each header."""


@dataclass(frozen=True)
class Operation(Generic[RequestT, ReplyT]):
    """One call of the API, with its HTTP route, its schemas and the function that runs it."""

    method: str
    path: str
    request: type[RequestT]
    reply: type[ReplyT]
    run: Callable[[Service, Principal, RequestT], ReplyT]
    read_only: bool
    """It stores nothing, so it leaves no background work for a client to wait for."""
    retry_safe: bool
    """Sending it twice has the same effect and the same reply as sending it once."""
    creates_conversation: bool
    """It writes to a new conversation, whose id is the reply's `id`."""

    @property
    def name(self) -> str:
        return self.run.__name__

    @property
    def path_fields(self) -> list[str]:
        return re.findall(r"{(\w+)}", self.path)

    @property
    def has_body(self) -> bool:
        """Whether the fields outside the path go in a JSON body rather than in the query."""
        return self.method in ("POST", "PATCH")

    def parse(self, fields: Mapping[str, Any], *, strict: bool | None = None) -> RequestT:
        """Validate the fields as this operation's request, or raise `InvalidRequest`.

        Pass `strict=False` for fields from a URL, where numbers arrive as text.
        """
        try:
            return self.request.model_validate(fields, strict=strict)
        except ValidationError as error:
            raise invalid_request(error) from None


def invalid_request(error: ValidationError) -> InvalidRequest:
    """Turn pydantic's first complaint into an error that names the field but not its value."""
    problem = error.errors(include_url=False, include_input=False)[0]
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:100]}" for step in problem["loc"])
    param = "".join(steps).lstrip(".")
    reason = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        reason = "there is no such field"
    return InvalidRequest(f"{param}: {reason}" if param else reason, param or None)


def operation(
    method: str,
    path: str,
    *,
    read_only: bool = False,
    retry_safe: bool = False,
    creates_conversation: bool = False,
) -> Callable[[Callable[[Service, Principal, RequestT], ReplyT]], Operation[RequestT, ReplyT]]:
    """Declare a function as an operation.

    Its annotations give the schemas, and its docstring is the description that API users read.
    `Operation` explains the flags. A GET is always read-only, and a PUT or a read-only operation
    is always safe to retry. If the request has an `idempotency_key`, `retry_safe` may rely on it,
    because the remote client always sends one.
    """
    read_only = read_only or method == "GET"
    retry_safe = retry_safe or read_only or method == "PUT"

    def declare(
        run: Callable[[Service, Principal, RequestT], ReplyT],
    ) -> Operation[RequestT, ReplyT]:
        @wraps(run)
        def observed(service: Service, caller: Principal, request: RequestT) -> ReplyT:
            # The service checks `named_user` on every read and write of a conversation. Setting it
            # here means that no operation can forget to.
            caller = caller.naming(vars(request).get("user_id"))
            if not telemetry.is_watched():
                return run(service, caller, request)
            with (
                telemetry.request(telemetry.request_id.get() or new_op()),
                telemetry.step(run.__name__, **subject_of(caller.tenant, request)) as facts,
            ):
                reply = run(service, caller, request)
                facts |= facts_of(request, reply)
                return reply

        hints = get_type_hints(run)
        return Operation(
            method,
            path,
            hints["request"],
            hints["return"],
            observed,
            read_only=read_only,
            retry_safe=retry_safe,
            creates_conversation=creates_conversation,
        )

    return declare
