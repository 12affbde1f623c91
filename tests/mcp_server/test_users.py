"""Tools that were given a user never return another user's words."""

import pytest

from threadkeep import Memory
from threadkeep.tools import Tools

CALLS = [
    ("search_memory", {"query": "gate"}),
    ("search_memory", {"query": "gate", "conversation_id": "chat"}),
    ("read_message", {"seq": 1}),
]


class Overtaken:
    """After so many calls, the conversation is erased and its id goes to Ada."""

    def __init__(self, memory, calls):
        self.memory, self.left = memory, calls

    def call(self, operation, fields):
        if self.left == 0:
            self.memory.conversation("chat").clear()
            chat = self.memory.conversation("chat", user_id="ada")
            chat.append({"role": "user", "content": "The gate code is SECRET."})
        self.left -= 1
        return self.memory.call(operation, fields)


@pytest.mark.parametrize(("name", "arguments"), CALLS)
@pytest.mark.parametrize("owner", [None, "bob"])
@pytest.mark.parametrize("calls", range(3))
def test_a_conversation_that_changes_hands_during_a_call_is_not_read(name, arguments, owner, calls):
    with Memory("memory://", worker=False) as memory:
        memory.conversation("chat", user_id=owner).append({"role": "user", "content": "A gate."})
        tools = Tools(Overtaken(memory, calls), user_id="bob", conversation_id="chat")

        assert "SECRET" not in tools.call(name, arguments)
