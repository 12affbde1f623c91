"""No two pairs of a session and an agent share a history."""

import re
from itertools import permutations

import pytest

from tests.fixtures import dumps
from tests.fixtures.make_v1_extras import SESSIONS
from tests.integrations.frameworks import strands_agent
from tests.integrations.support import ask, both_ways
from threadkeep import Memory
from threadkeep.integrations.strands import ThreadkeepSessionManager

ALIKE = [("a", "b:c"), ("a:b", "c"), ("a:b:c", "default")]


def agent(memory, session, agent_id, user_id=None):
    manager = ThreadkeepSessionManager(session, memory, user_id=user_id)
    return strands_agent(manager, agent_id=agent_id)


def heard(bot, agent, number):
    """The requests that the model is shown with this one."""
    agent(ask(number, 0))
    # The worker may also have called the model, but without the agent's prompt.
    shown = next(text for text in map(str, reversed(bot.requests)) if "garden shed" in text)
    return [int(found) for found in re.findall(r"Is ITEM-(\d+)", shown)]


@both_ways
@pytest.mark.parametrize("pairs", list(permutations(ALIKE))[::2])
def test_pairs_that_join_to_one_id_keep_their_own_histories(place, bot, pairs):
    agents = [agent(place.memory, *pair) for pair in pairs]  # before any has stored a message

    assert [heard(bot, each, n) for n, each in enumerate(agents)] == [[0], [1], [2]]
    place.restart()
    for n, pair in enumerate(pairs):
        assert heard(bot, agent(place.memory, *pair), n + 10) == [n, n + 10]
    assert "ITEM-10" in str(place.history("a:b:c"))


def test_erasing_one_leaves_the_others_apart(place, bot):
    first, second, third = (agent(place.memory, *pair) for pair in ALIKE)
    heard(bot, first, 1), heard(bot, second, 2)

    place.memory.conversation("a:b:c").clear()

    assert heard(bot, agent(place.memory, *ALIKE[1]), 3) == [2, 3]
    assert heard(bot, third, 4) == [4]
    assert heard(bot, first, 5) == [5]


def test_pairs_of_different_users_both_work(place, bot):
    for number, expected in ((1, [1]), (2, [1, 2])):
        assert heard(bot, agent(place.memory, *ALIKE[0], "ada"), number) == expected
        assert heard(bot, agent(place.memory, *ALIKE[2], "bob"), number) == expected


def test_a_session_named_after_a_spare_id_does_not_reach_it(place, bot):
    heard(bot, agent(place.memory, *ALIKE[0]), 1), heard(bot, agent(place.memory, *ALIKE[2]), 2)
    [spare] = {status.id for status in place.memory.conversations()} - {"a:b:c"}

    assert heard(bot, agent(place.memory, spare, "default"), 3) == [3]


def test_a_fork_is_continued_by_the_session_that_it_is_named_for(place, bot):
    heard(bot, agent(place.memory, "acme", "billing"), 1)
    place.memory.conversation("acme:billing").fork("copy:billing")

    assert heard(bot, agent(place.memory, "copy", "billing"), 2) == [1, 2]
    assert heard(bot, agent(place.memory, "copy:billing", "default"), 3) == [3]


def test_sessions_that_version_1_stored_open_for_their_own_agents_alone(bot, tmp_path):
    url = f"sqlite:///{tmp_path}/chat.db"
    dumps.load(url, dumps.folder_of("1_strands"))
    with Memory(url) as memory:
        for pair in [("acme:billing", "default"), ("user", "42"), ("a", "b:c:d")]:
            assert heard(bot, agent(memory, *pair, "ada"), 9) == [9]
        for number, pair in enumerate(SESSIONS):
            resumed = agent(memory, *pair, "ada")
            assert resumed.state.get("n") == number
            assert heard(bot, resumed, 8) == [number, 8]
