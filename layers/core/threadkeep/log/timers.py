"""The one timer row of a log, which wakes the worker when there is next work to do."""

from threadkeep.core.ports import Store, Wake
from threadkeep.log import codec

KEY = "timer"
ASKED = "~"
"""Leads the key of a row that exists only to wake the worker once."""


def partition(subject: str) -> str:
    """Where the worker keeps its own rows about a subject."""
    return f"{subject}/work"


def set_for(store: Store, subject: str) -> float:
    """The timer's time, or 0 if there is no timer."""
    return codec.number_in(store.get(partition(subject), KEY), "at")


def arm(store: Store, subject: str, at: float, now: float, *, fired: float | None = None) -> None:
    """Have the worker woken at `at` or before. `fired` is the time of a wake-up now used up."""
    armed = set_for(store, subject)
    if not now < armed <= at or (fired and abs(armed - fired) < 0.01):
        # With `set` in it the value always changes, and only a change reaches DynamoDB's stream.
        store.put(partition(subject), KEY, codec.pack({"at": at, "set": now}), wake_at=at)


def done(store: Store, wake: Wake) -> None:
    """Take back a wake-up that has been answered. A timer is replaced by the job itself."""
    if wake.key.startswith(ASKED):
        store.delete(wake.partition, [wake.key])
    elif wake.key != KEY:
        store.settle(wake)


def earliest(*times: float | None) -> float | None:
    """Return the earliest of the times that are not None, if there are any."""
    return min((time for time in times if time is not None), default=None)


def disarm(store: Store, subject: str) -> None:
    store.delete(partition(subject), [KEY])
