"""Checks on what callers send, beyond its schema."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from threadkeep.core import jsonvalue, limits
from threadkeep.core.entry import Entry, Message
from threadkeep.core.errors import InvalidRequest
from threadkeep.core.policy import Policy
from threadkeep.formats import FORMATS, check_message, check_system
from threadkeep.log.service import Service

Messages = Annotated[list[dict[Any, Any]], Field(max_length=limits.MESSAGES_PER_APPEND)]
System = Annotated[
    Any, Field(description="Replaces the system prompt: text, or the provider's own shape.")
]


def check_messages(messages: Sequence[Message], format: str, param: str) -> None:
    for index, message in enumerate(messages):
        check_message(format, message, f"{param}[{index}]")


def system_entry(system: Any, format: str) -> Entry | None:
    if system is None:
        return None
    system = jsonvalue.admit(system, "system", limits.PROMPT_BYTES)
    check_system(format, system)
    return Entry(0, {"role": "system", "content": system}, FORMATS[format])


def policy_fields(service: Service, policy: Policy | None) -> dict[str, Any]:
    """The fields that the caller gave, once it is known that a conversation may store them."""
    if policy is None:
        return {}
    settings = service.settings
    allowed = [model for model in (settings.model, *settings.models) if model]
    if policy.summary_model not in (None, *allowed):
        raise InvalidRequest(
            f"policy.summary_model: {policy.summary_model!r} is not among the models that "
            f"THREADKEEP_MODEL and THREADKEEP_MODELS allow ({', '.join(allowed) or 'none'})",
            "policy.summary_model",
        )
    return given_fields(policy)


def given_fields(policy: Policy | None) -> dict[str, Any]:
    return (
        {name: getattr(policy, name) for name in sorted(policy.model_fields_set)} if policy else {}
    )


def metadata_of(metadata: dict[str, Any]) -> dict[str, Any]:
    return jsonvalue.admit(metadata, "metadata", limits.METADATA_BYTES)
