"""The interface through which the client runs operations, in this process or at a service."""

from typing import Any, Protocol

from threadkeep.operations.operation import Operation, ReplyT


class Call(Protocol):
    """A function that runs an operation with the given request fields, such as `Memory.call`."""

    def __call__(self, operation: Operation[Any, ReplyT], fields: dict[str, Any]) -> ReplyT: ...


class Backend(Protocol):
    def call(self, operation: Operation[Any, ReplyT], fields: dict[str, Any]) -> ReplyT:
        """Run the operation. The caller may keep and change the reply."""

    def drain(self) -> None:
        """Wait for the background work that is due."""

    def close(self) -> None:
        """Release the threads and connections that the backend holds."""


def without_none(**fields: Any) -> dict[str, Any]:
    """Return the keyword arguments that are not None, so that a request uses its defaults."""
    return {name: value for name, value in fields.items() if value is not None}


def is_address(url: str) -> bool:
    """Return whether the URL is the address of a service, as opposed to a store."""
    return url.strip().lower().startswith(("http://", "https://"))
