"""The service and its worker, in this process."""

from collections.abc import Callable
from typing import Any

from threadkeep.concurrency import cached_property
from threadkeep.core.context import Report
from threadkeep.core.reply import Reply
from threadkeep.log.keys import Principal
from threadkeep.log.service import Service
from threadkeep.operations.operation import Operation, ReplyT
from threadkeep.worker.background import Background
from threadkeep.worker.worker import Worker


class Embedded:
    def __init__(
        self,
        service: Service,
        principal: Principal,
        make_worker: Callable[[], Worker],
        *,
        owns_store: bool,
    ) -> None:
        self._service, self._principal = service, principal
        self._make_worker, self._owns_store = make_worker, owns_store

    @cached_property
    def background(self) -> Background:
        """Until this is made, work that a call leaves is only marked in the store."""
        return Background(self._make_worker())

    def call(self, operation: Operation[Any, ReplyT], fields: dict[str, Any]) -> ReplyT:
        reply = operation.run(self._service, self._principal, operation.parse(fields))
        _detached(reply)
        return reply

    def drain(self) -> None:
        self.background.drain()

    def close(self) -> None:
        if "background" in vars(self):
            self.background.stop()
        if self._owns_store:
            self._service.store.close()


def _detached(value: Any) -> Any:
    """A reply is new, but the JSON in it belongs to the service's cache: swap that for copies."""
    kind = type(value)
    if kind is dict:
        return {key: item if type(item) is str else _detached(item) for key, item in value.items()}
    if kind is list:
        return [_detached(item) for item in value]
    if Reply in kind.__mro__ and kind is not Report:  # pydantic's isinstance is slow
        vars(value).update(_detached(vars(value)))
    return value
