"""The one seam between the library and whatever holds the conversations."""

from typing import Any, Protocol

from threadkeep.operations.operation import Operation, ReplyT


class Backend(Protocol):
    def call(self, operation: Operation[Any, ReplyT], fields: dict[str, Any]) -> ReplyT:
        """Run the operation. The caller may keep and change the reply."""

    def drain(self) -> None: ...

    def close(self) -> None: ...


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def is_address(url: str) -> bool:
    """Whether the URL names a service and not a store."""
    return url.strip().lower().startswith(("http://", "https://"))
