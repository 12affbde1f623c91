"""Chooses the conversation id for an agent of a Strands session.

Session `a` with agent `b`, and session `a:b` with the default agent, both map to the id `a:b`. The
first to store a message keeps that id, and the state in the conversation's metadata records which
it was. The other gets a spare id.
"""

from contextlib import suppress
from typing import Any, Literal, NamedTuple

from threadkeep.core import limits, names
from threadkeep.core.errors import Conflict, Forbidden, NotFound
from threadkeep.integrations.session import AdapterSession

STATE_KEY = "strands"
"""The metadata key of the agent's state."""

_DEFAULT_AGENT = "default"


class SessionAgentId(NamedTuple):
    """The session and agent that a conversation belongs to."""

    session_id: str
    agent_id: str

    @property
    def usual_id(self) -> str:
        return self.session_id + _suffix(self.agent_id)

    @property
    def spare_id(self) -> str:
        """The id to use if the usual one is taken.

        It contains a colon, so a session that is given this very id is checked for a clash too.
        """
        suffix = f":{names.digest(ascii(tuple(self)))}"
        return self.usual_id[: limits.ID_CHARACTERS - len(suffix)] + suffix


class ConversationLocator:
    """Points an AdapterSession at the owner's conversation.

    Call it before each read and write, because another agent may take an id that is still unused or
    has been erased.
    """

    def __init__(self, session: AdapterSession, owner: SessionAgentId) -> None:
        self._session, self._chat, self.owner = session, session.chat, owner

    def find(self) -> bool:
        """Select the owner's id, or else a free one. Return False if it has yet to be claimed."""
        usual, spare = self.owner.usual_id, self.owner.spare_id
        if ":" not in usual:  # No other session and agent map to this id.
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
        """Do as `find` does, but create a missing conversation with the owner's state.

        If two agents race, only one's state is stored, and the other moves to its other id.
        """
        if self.find():
            return True
        with suppress(Conflict):  # It exists already, or the append will be refused too.
            self._session.create({STATE_KEY: state})
        return self.find()

    def _use_of(self, id: str) -> Literal["ours", "taken", "free"]:
        """Return who has the id. A conversation with no state, such as an imported one, is free."""
        try:
            status = self._session.memory.conversation(id, user_id=self._chat.user_id).status()
        except NotFound:
            return "free"
        except (Conflict, Forbidden):
            return "taken"
        state = status.metadata.get(STATE_KEY)
        if not (isinstance(state, dict) and "agent_id" in state):
            return "ours" if id == self.owner.spare_id else "free"
        # Stored state may lack the session id. It is then derived from the id and the agent.
        agent_id = state["agent_id"]
        holder = SessionAgentId(
            state.get("session_id", id.removesuffix(_suffix(agent_id))), agent_id
        )
        if holder == self.owner:
            return "ours"
        # A fork has the state of its source, whose owner has no claim on this id.
        return "taken" if id in (holder.usual_id, holder.spare_id) else "free"


def _suffix(agent_id: str) -> str:
    return "" if agent_id == _DEFAULT_AGENT else f":{agent_id}"
