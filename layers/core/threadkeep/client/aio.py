"""The same classes for asyncio. Each call runs its synchronous twin on a thread.

So there is one implementation, and one object serves any number of event loops.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache, partial, wraps
from itertools import islice
from types import TracebackType
from typing import (
    Any,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    Unpack,
    cast,
    overload,
)

from threadkeep.client.conversation import AppendedWithContext, Conversation
from threadkeep.client.memory import Memory
from threadkeep.client.options import AppendOptions
from threadkeep.client.turn import Turn
from threadkeep.core.policy import Policy
from threadkeep.formats.objects import Messages
from threadkeep.operations.turns import Appended

P = ParamSpec("P")
S = TypeVar("S")
R = TypeVar("R")
T = TypeVar("T")

_THREADS = 64


@cache
def _pool(pid: int) -> ThreadPoolExecutor:
    """The loop's own pool is sized for computing, and a forked child has none of the threads."""
    return ThreadPoolExecutor(_THREADS, "threadkeep-call")


async def _run(call: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    loop, job = asyncio.get_running_loop(), partial(copy_context().run, call, *args, **kwargs)
    return await loop.run_in_executor(_pool(os.getpid()), job)


class _Twin(Generic[S]):
    sync: S
    """The synchronous object, for code that cannot await."""

    @classmethod
    def of(cls, sync: S) -> Self:
        twin = cls.__new__(cls)
        twin.sync = sync
        return twin


def _takes_arguments_of(
    make: Callable[P, object],
) -> Callable[[Callable[..., None]], Callable[Concatenate[Any, P], None]]:
    return wraps(make.__init__)


def _awaited(
    method: Callable[Concatenate[S, P], R],
) -> Callable[Concatenate[_Twin[S], P], Coroutine[Any, Any, R]]:
    @wraps(method)
    async def call(self: _Twin[S], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await _run(method, self.sync, *args, **kwargs)

    return call


def _iterated(
    method: Callable[Concatenate[S, P], Iterator[R]], at_once: int = 100
) -> Callable[Concatenate[_Twin[S], P], AsyncIterator[R]]:
    @wraps(method)
    async def call(self: _Twin[S], /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[R]:
        items = method(self.sync, *args, **kwargs)
        while some := await _run(lambda: list(islice(items, at_once))):
            for item in some:
                yield item

    return call


def _wrapped(
    method: Callable[Concatenate[S, P], R], wrap: Callable[[R], T]
) -> Callable[Concatenate[_Twin[S], P], T]:
    """For the methods that only make a handle."""

    @wraps(method)
    def call(self: _Twin[S], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return wrap(method(self.sync, *args, **kwargs))

    return call


def _attribute(name: str) -> Any:
    return property(lambda self: getattr(self.sync, name))


class _Reload:
    """Unlike a coroutine, it need not be awaited."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn

    def __await__(self) -> Generator[Any, None, None]:
        yield from _run(self._turn.context).__await__()


class AsyncTurn(_Twin[Turn]):
    messages: list[Any] = _attribute("messages")
    system: Any = _attribute("system")
    context = _awaited(Turn.context)
    commit = _awaited(Turn.commit)

    async def __aenter__(self) -> Self:
        await self.context()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is None:
            await _run(self.sync.__exit__, None, None, None)
        else:
            self.sync.__exit__(kind, error, traceback)

    def add(self, *messages: str | Messages) -> Awaitable[None]:
        """Add messages now. Await the result before reading `messages` again, or that blocks."""
        self.sync.add(*messages)
        return _Reload(self.sync)


class _AsyncAppend(Protocol):
    """The overloads of `Conversation.append`, which a wrapper function cannot pass on."""

    @overload
    async def __call__(
        self, messages: Messages, *, context: Literal[True], **options: Unpack[AppendOptions]
    ) -> AppendedWithContext: ...

    @overload
    async def __call__(
        self, messages: Messages, *, context: bool = False, **options: Unpack[AppendOptions]
    ) -> Appended: ...


class AsyncConversation(_Twin[Conversation]):
    id: str | None = _attribute("id")
    user_id: str | None = _attribute("user_id")
    default_policy: Policy | None = _attribute("default_policy")
    turn = _wrapped(Conversation.turn, AsyncTurn.of)
    append = cast(_AsyncAppend, _awaited(Conversation.append))
    context = _awaited(Conversation.context)
    messages = _iterated(Conversation.messages)
    message = _awaited(Conversation.message)
    text = _awaited(Conversation.text)
    status = _awaited(Conversation.status)
    update = _awaited(Conversation.update)
    compact = _awaited(Conversation.compact)
    rewind = _awaited(Conversation.rewind)
    pin = _awaited(Conversation.pin)
    unpin = _awaited(Conversation.unpin)
    erase_message = _awaited(Conversation.erase_message)
    clear = _awaited(Conversation.clear)

    async def fork(self, id: str | None = None, *, at_seq: int | None = None) -> Self:
        """Return a handle on an independent copy, under `id` or a random one."""
        return self.of(await _run(self.sync.fork, id, at_seq=at_seq))


class AsyncMemory(_Twin[Memory]):
    """Takes the arguments of Memory. `AsyncMemory.of(memory)` shares one that exists."""

    @_takes_arguments_of(Memory)
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.sync = Memory(*args, **kwargs)

    embedded: bool = _attribute("embedded")
    closed: bool = _attribute("closed")
    conversation = _wrapped(Memory.conversation, AsyncConversation.of)
    turn = _wrapped(Memory.turn, AsyncTurn.of)
    conversations = _iterated(Memory.conversations)
    search = _awaited(Memory.search)
    memories = _iterated(Memory.memories)
    remember = _awaited(Memory.remember)
    update_memory = _awaited(Memory.update_memory)
    forget = _awaited(Memory.forget)
    users = _iterated(Memory.users)
    export = _iterated(Memory.export, at_once=1)
    restore = _awaited(Memory.restore)
    redrive = _awaited(Memory.redrive)
    erase_user = _awaited(Memory.erase_user)
    call = _awaited(Memory.call)
    drain = _awaited(Memory.drain)
    close = _awaited(Memory.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()
