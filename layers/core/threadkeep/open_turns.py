"""Tracks the `with turn` blocks that the current thread or task is inside.

A long-term memory that is saved inside such a block is sent with that turn's erasure token. So it
is refused if there was an erase since the turn began, and cannot bring erased text back.
"""

from contextvars import ContextVar


class OpenTurn:
    """Marks the calling thread or task as inside a turn, until any thread or task calls `close`.

    A generator may enter its `with` block in one task and leave it in another, where the variable
    could not be reset. So a closed turn stays in the variable, without its token.
    """

    def __init__(self, erasure_token: str | None) -> None:
        self.erasure_token = erasure_token
        _turns.set((*(turn for turn in _turns.get() if turn.erasure_token), self))

    def close(self) -> None:
        self.erasure_token = None


_turns: ContextVar[tuple[OpenTurn, ...]] = ContextVar("threadkeep_turns", default=())


def erasure_token() -> str | None:
    """Return the token of the innermost open turn, if there is one."""
    return next(filter(None, (turn.erasure_token for turn in reversed(_turns.get()))), None)
