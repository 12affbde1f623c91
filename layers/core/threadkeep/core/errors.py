"""The errors that callers see. Each is the same class embedded and over HTTP."""

import traceback
from typing import ClassVar


class ThreadkeepError(Exception):
    """The base of every threadkeep error.

    `code` is stable and meant for programs. `param` names the field at fault, if there is one.
    """

    status: ClassVar[int] = 500
    type: ClassVar[str] = "server_error"
    code: ClassVar[str] = "internal_error"

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.param = param


class InvalidRequest(ThreadkeepError):
    """The request is wrong as sent. Nothing was stored."""

    status, type, code = 400, "invalid_request_error", "invalid_request"


class BudgetTooSmall(InvalidRequest):
    """The system prompt, pins and current request cannot fit, even shortened."""

    code = "budget_too_small"


class TooLarge(InvalidRequest):
    status, code = 413, "too_large"


class Unauthorized(ThreadkeepError):
    status, type, code = 401, "authentication_error", "invalid_api_key"


class Forbidden(ThreadkeepError):
    status, type, code = 403, "permission_error", "forbidden"


class NotFound(ThreadkeepError):
    status, type, code = 404, "not_found_error", "not_found"


class MethodNotAllowed(InvalidRequest):
    status, code = 405, "method_not_allowed"


class Conflict(ThreadkeepError):
    """The request contradicts what is stored, so sending it again will not help."""

    status, type, code = 409, "conflict_error", "conflict"


class Unavailable(ThreadkeepError):
    """The store did not answer. A write may have landed: retry with the same idempotency key."""

    status, code = 503, "unavailable"


class NewerData(ThreadkeepError):
    """The stored data was written by a later release."""

    code = "newer_data"


class DamagedData(ThreadkeepError):
    """Something that was stored is missing or cannot be read. It can still be erased."""

    code = "damaged_data"


UNREADABLE = (DamagedData, NewerData)
"""Damage can look like a later release's data, so code that contains one must contain both."""


class ConfigurationError(ThreadkeepError):
    """A setting is wrong, or a driver, table or bucket is missing."""

    code = "configuration_error"


def describe(error: BaseException) -> str:
    """Describe an error for a log, without revealing stored text.

    An error from other code may quote a message, so only its type and location are given.
    """
    if isinstance(error, ThreadkeepError):
        return error.message
    frames = traceback.extract_tb(error.__traceback__)[-6:]
    places = " < ".join(f"{frame.name} ({frame.filename}:{frame.lineno})" for frame in frames[::-1])
    return f"{type(error).__name__} in {places}"
