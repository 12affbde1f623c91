"""The policy of a Memory fills only what a conversation has not set."""

import pytest

from tests.client.talk import turns, user
from threadkeep import InvalidRequest, Memory, Policy


def test_defaults_never_replace_a_conversations_own_fields(make_memory):
    memory = make_memory(policy=Policy(ttl_seconds=600, max_tokens=4000, max_messages=50))
    memory.conversation("chat").append(user("Hi"))
    own = {"ttl_seconds": None, "max_tokens": 9000}
    memory.conversation("chat").update(policy=own)

    chat = memory.conversation("chat")
    appended = chat.append(user("Again"), context=True)

    policy = chat.status().policy
    assert (policy.ttl_seconds, policy.max_tokens, policy.max_messages) == (None, 9000, 50)
    assert appended.context.report.max_tokens == chat.context().report.max_tokens == 9000
    assert chat.context(max_tokens=500).report.max_tokens == 500


def test_defaults_apply_from_the_first_context_and_to_the_worker(make_memory):
    memory = make_memory(policy=Policy(max_tokens=1000))
    chat = memory.conversation("chat")
    assert chat.context().report.max_tokens == 1000

    chat.append(turns(40))
    memory.drain()

    assert chat.status().archived_through > 0
    assert chat.fork().status().policy.max_tokens == 1000


def test_a_changed_default_reaches_old_conversations_but_gives_them_no_deadline(tmp_path):
    url = f"sqlite:///{tmp_path}/chat.db"
    with Memory(url, policy=Policy(max_tokens=4000)) as memory:
        memory.conversation("old").append(user("Hi"))

    with Memory(url, policy=Policy(max_tokens=8000, ttl_seconds=600)) as memory:
        old, new = memory.conversation("old"), memory.conversation("new")
        assert old.context().report.max_tokens == 8000
        for chat in (old, new):
            chat.append(user("Hi"))

        assert (old.status().policy.max_tokens, old.status().expires_at) == (8000, None)
        assert new.status().policy.ttl_seconds == 600


def test_a_handle_does_not_send_again_what_it_once_changed(memory):
    first = memory.conversation("chat", policy=Policy(max_tokens=4000))
    first.append(user("Hi"), policy={"ttl_seconds": 600})
    first.update(policy={"max_tokens": 5000, "max_messages": 10})
    memory.conversation("chat").update(policy={"ttl_seconds": None, "max_messages": 20})

    first.append(user("Again"))

    policy = first.status().policy
    assert (policy.ttl_seconds, policy.max_tokens, policy.max_messages) == (None, 5000, 20)


@pytest.mark.parametrize(
    ("own", "defaults", "limit", "reserve"),
    [
        ({"max_tokens": 1500}, {"max_tokens": 16000, "reserve_tokens": 2000}, 1500, 0),
        ({"max_tokens": 1500}, {"reserve_tokens": 1499}, 1500, 0),
        ({"max_tokens": 1500}, {"reserve_tokens": 500}, 1500, 500),
        ({"reserve_tokens": 2000}, {"max_tokens": 1500}, 16000, 2000),
    ],
)
def test_a_default_never_takes_a_conversations_room(tmp_path, own, defaults, limit, reserve):
    url = f"sqlite:///{tmp_path}/chat.db"
    with Memory(url) as memory:
        memory.conversation("old", policy=own).append(user("Hi"))

    with Memory(url, policy=defaults) as memory:
        chat = memory.conversation("old")
        with chat.turn("Again") as turn:
            report = turn.context().report

        policy = chat.status().policy
        assert (report.max_tokens, report.tokens.reserved) == (limit, reserve)
        assert (policy.max_tokens, policy.reserve_tokens) == (limit, reserve)
        assert len(chat.context().messages) == 2


def test_a_default_reserve_gives_way_in_a_first_turn_and_to_a_later_default(tmp_path):
    url = f"sqlite:///{tmp_path}/chat.db"
    with Memory(url, policy={"reserve_tokens": 2000}) as memory:
        memory.conversation("old").append(user("Hi"))
        with memory.conversation("new", policy={"max_tokens": 1500}).turn("Hi") as turn:
            assert turn.messages == [user("Hi")]

    with Memory(url, policy={"max_tokens": 1500}) as memory:
        with memory.conversation("old").turn("Again") as turn:
            assert turn.context().report.max_tokens == 1500
        with pytest.raises(InvalidRequest, match="must be less than max_tokens"):
            memory.conversation("old").update(policy={"reserve_tokens": 2000})
