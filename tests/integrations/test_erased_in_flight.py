"""A run that is in flight does not bring back what was erased, and the id stays usable."""

import pytest

from tests.integrations.frameworks import EVERY, strands_agent
from tests.integrations.support import ask, turn
from threadkeep.integrations.strands import ThreadkeepSessionManager


def erasing_once(bot, erase):
    """Erase while the model is working on its next answer."""
    step = bot.step

    def erasing(*arguments):
        bot.step = step
        erase()
        return step(*arguments)

    bot.step = erasing


@pytest.mark.parametrize("name", [name for name in EVERY if name != "langchain-checkpointed"])
@pytest.mark.parametrize("steps", [0, 1])
def test_an_erase_during_a_run_holds(name, steps, place, bot):
    run, chat = EVERY[name](place.memory, bot), place.memory.conversation("shed")
    run(ask(1, 0))
    erasing_once(bot, chat.clear)

    with pytest.raises(Exception, match="erased after this turn began"):
        run(ask(2, steps))

    assert list(place.memory.conversations()) == []
    for number in (3, 4):
        run(ask(number, 0))
        assert place.said() == turn(number, 0)
        chat.clear()


def test_claiming_a_strands_id_does_not_bring_back_an_erased_user(place, bot):
    agent = strands_agent(ThreadkeepSessionManager("user:42", place.memory, user_id="ada"))
    erasing_once(bot, lambda: place.memory.erase_user("ada"))

    with pytest.raises(Exception, match="erased after this turn began"):
        agent(ask(1, 0))

    assert list(place.memory.conversations()) == []
