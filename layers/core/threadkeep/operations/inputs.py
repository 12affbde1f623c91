"""Checks the parts of a request that its schema cannot check."""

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
    Any, Field(description="Replaces the system prompt. Give text, or the provider's own shape.")
]


def check_messages(messages: Sequence[Message], format: str, param: str) -> None:
    for index, message in enumerate(messages):
        check_message(format, message, f"{param}[{index}]")


def system_entry(system: Any, format: str) -> Entry | None:
    """Check a replacement system prompt and wrap it as an entry.

    Its seq is 0, because it is not one of the numbered messages.
    """
    if system is None:
        return None
    system = jsonvalue.admit(system, "system", limits.PROMPT_BYTES)
    check_system(format, system)
    return Entry(0, {"role": "system", "content": system}, FORMATS[format])


def policy_fields(service: Service, policy: Policy | None) -> dict[str, Any]:
    """Return the policy fields that the caller set, refusing a model that is not allowed."""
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
    """Return the policy fields that the caller set, leaving out the defaults."""
    return (
        {name: getattr(policy, name) for name in sorted(policy.model_fields_set)} if policy else {}
    )


def metadata_of(metadata: dict[str, Any]) -> dict[str, Any]:
    """Check that the metadata is JSON within its size limit, and return it ready to store."""
    return jsonvalue.admit(metadata, "metadata", limits.METADATA_BYTES)
