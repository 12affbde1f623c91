"""Which conversation belongs to an agent of a Strands session.

Session `a` with agent `b`, and session `a:b`, both come to the id `a:b`. The first to store a
message keeps that id, and the state in the conversation's metadata says which it was. The other
gets a spare id.
"""

from contextlib import suppress
from typing import Any, Literal, NamedTuple

from threadkeep.core import limits, names
from threadkeep.core.errors import Conflict, Forbidden, NotFound
from threadkeep.integrations.link import Link

STATE = "strands"
"""The metadata key of the agent's state."""

_DEFAULT_AGENT = "default"


class Owner(NamedTuple):
    session_id: str
    agent_id: str

    @property
    def usual_id(self) -> str:
        return self.session_id + _suffix(self.agent_id)

    @property
    def spare_id(self) -> str:
        """It holds a colon, so a session that is given this very id is told apart as well."""
        suffix = f":{names.digest(ascii(tuple(self)))}"
        return self.usual_id[: limits.ID_CHARACTERS - len(suffix)] + suffix


class Locator:
    """Points a link at the owner's conversation.

    It is asked before each read and write, since another agent may take an id that is still
    unused or has been erased.
    """

    def __init__(self, link: Link, owner: Owner) -> None:
        self._link, self._chat, self.owner = link, link.chat, owner

    def find(self) -> bool:
        """Return whether the conversation is known to be the owner's, with no need to mark it."""
        usual, spare = self.owner.usual_id, self.owner.spare_id
        if ":" not in usual:  # No other session and agent come to this id.
            return True
        free = []
        for id in (spare, usual) if self._chat.id == spare else (usual, spare):
            if (use := self._use_of(id)) == "ours":
                self._chat.id = id
                return True
            if use == "free":
                free.append(id)
        if not free:
            raise Conflict(f"{usual!r} belongs to another session or user", "session_id")
        self._chat.id = free[0]
        return False

    def claim(self, state: dict[str, Any]) -> bool:
        """As `find`, but first create a missing conversation with the state that marks it.

        Of two agents that do so at once, only one's state is stored, and the other then moves on.
        """
        if self.find():
            return True
        with suppress(Conflict):  # It exists already, or the append will be refused too.
            self._link.create({STATE: state})
        return self.find()

    def _use_of(self, id: str) -> Literal["ours", "taken", "free"]:
        """A conversation with no state, such as an imported one, is free to be continued."""
        try:
            status = self._link.memory.conversation(id, user_id=self._chat.user_id).status()
        except NotFound:
            return "free"
        except (Conflict, Forbidden):
            return "taken"
        state = status.metadata.get(STATE)
        if not (isinstance(state, dict) and "agent_id" in state):
            return "ours" if id == self.owner.spare_id else "free"
        # Stored state may lack the session, which then follows from the id and the agent.
        agent_id = state["agent_id"]
        holder = Owner(state.get("session_id", id.removesuffix(_suffix(agent_id))), agent_id)
        if holder == self.owner:
            return "ours"
        # A fork has the state of its source, whose owner has no claim on this id.
        return "taken" if id in (holder.usual_id, holder.spare_id) else "free"


def _suffix(agent_id: str) -> str:
    return "" if agent_id == _DEFAULT_AGENT else f":{agent_id}"
