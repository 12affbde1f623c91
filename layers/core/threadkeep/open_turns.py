"""Tracks the `with turn` blocks that the current thread or task is inside.

A memory that is added in one carries the turn's erasure token, so that it cannot bring back what
was erased during the turn.
"""

from contextvars import ContextVar


class OpenTurn:
    """Marks the calling context as inside a turn, until `close` is called from any context.

    A generator may leave its `with` block in another context than it entered it in, where the
    variable could not be reset. So a closed turn stays in the variable, without its token.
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
