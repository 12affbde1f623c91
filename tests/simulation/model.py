"""What a conversation should be, and a check that the answers given fit some order of the calls.

A call takes effect at one moment between its start and its answer, or never if it failed. The
checker keeps every world that could explain the answers so far; none left means a fault.
"""

from collections.abc import Callable
from typing import Any, NamedTuple


class Chat(NamedTuple):
    messages: tuple = ()  # of (seq, marker)
    last_seq: int = 0
    ttl: int | None = None
    appended_at: float = 0.0
    receipts: tuple = ()  # of (key, first_seq, last_seq)
    born: object = None  # tells apart the conversations that have had one id


def visible(chats, id, now):
    chat = chats.get(id)
    return None if chat is None or (chat.ttl and now >= chat.appended_at + chat.ttl) else chat


# Each step takes (chats, now, the step before's outcome), may change chats, and gives an outcome.


def read(id):
    return [lambda chats, now, _: visible(chats, id, now)]


def append(id, markers, key, ttl):
    def step(chats, now, _):
        if now < chats.get((id, key), 0):
            return 409
        chat = visible(chats, id, now) or Chat(born=step)
        for known, first, last in chat.receipts:
            if known == key:
                return first, last
        first, last = chat.last_seq + 1, chat.last_seq + len(markers)
        messages = chat.messages + tuple(enumerate(markers, first))
        receipts = chat.receipts + (((key, first, last),) if key else ())
        chats[id] = Chat(messages, last, ttl or chat.ttl, now, receipts, chat.born)
        return first, last

    return [step]


def delete(id):
    def step(chats, now, _):
        if not visible(chats, id, now):
            return 404
        for key, _, _ in chats.pop(id).receipts:
            chats[id, key] = now + 3_600  # Until then, a retry is refused.
        return 200

    return [step]


def erase(id, seq):
    def step(chats, now, _):
        chat = visible(chats, id, now)
        if not chat or seq not in dict(chat.messages):
            return 404
        chats[id] = chat._replace(messages=tuple(m for m in chat.messages if m[0] != seq))
        return 200

    return [step]


def rewind(id, to_seq):
    def step(chats, now, _):
        chat = visible(chats, id, now)
        if not chat or to_seq > chat.last_seq:
            return 400 if chat else 404
        chats[id] = chat._replace(messages=tuple(m for m in chat.messages if m[0] <= to_seq))
        return 200

    return [step]


def fork(id, target, at_seq):
    def recheck(chats, now, source):
        """The copy is refused if its source has been erased by the time that it is written."""
        return source, id in chats and source and chats[id].born == source.born

    def create(chats, now, seen):
        source, is_there = seen
        if not source or at_seq > source.last_seq:
            return 400 if source else 404
        if visible(chats, target, now):
            return 409
        if not is_there:
            return 404
        messages = tuple(m for m in source.messages if m[0] <= at_seq)
        chats[target] = Chat(messages, at_seq, source.ttl, now, born=create)
        return 200

    return [*read(id), recheck, create]


class World(NamedTuple):
    chats: frozenset
    progress: tuple  # for each open call, (steps taken, outcome)


class Open(NamedTuple):
    steps: list
    times: set


class Checker:
    """Calls nest: the newest open call is the first to end."""

    def __init__(self):
        self.worlds = {World(frozenset(), ())}
        self.open: list[Open] = []

    def begin(self, steps, now):
        self.open.append(Open(steps, {now}))
        self.worlds = {World(w.chats, (*w.progress, (0, None))) for w in self.worlds}

    def tick(self, now):
        self._explore()
        for call in self.open:
            call.times.add(now)

    def end(self, fits: Callable[[Any], bool] | None):
        """`fits` judges the call's outcome. None means that the caller never learned it."""
        self._explore()
        steps = len(self.open.pop().steps)
        possible = {
            world.progress[-1][1] for world in self.worlds if world.progress[-1][0] == steps
        }
        self.worlds = {
            World(world.chats, world.progress[:-1])
            for world in self.worlds
            if fits is None or (world.progress[-1][0] == steps and fits(world.progress[-1][1]))
        }
        assert self.worlds, f"no order of the calls explains this answer; possible: {possible}"

    def _explore(self):
        frontier = set(self.worlds)
        while frontier:
            frontier = {new for world in frontier for new in self._next(world)} - self.worlds
            self.worlds |= frontier

    def _next(self, world):
        for index, (call, (taken, outcome)) in enumerate(
            zip(self.open, world.progress, strict=True)
        ):
            for now in call.times if taken < len(call.steps) else ():
                chats = dict(world.chats)
                done = (taken + 1, call.steps[taken](chats, now, outcome))
                progress = (*world.progress[:index], done, *world.progress[index + 1 :])
                yield World(frozenset(chats.items()), progress)
