import runpy
from pathlib import Path

import pytest

from threadkeep.integrations.session import memory_of

EXAMPLES = Path(__file__).parents[2] / "examples" / "integrations"


@pytest.mark.parametrize(
    "name",
    [
        "openai_agents_session",
        "langchain_middleware",
        "pydantic_ai_capability",
        "strands_session",
        "peargent_history",
    ],
)
def test_the_example_remembers_the_name(name, bot, capsys):
    def step(format, messages):
        text = str(messages)
        knows = "What is my name?" in text and text.count("My name is Ada.") == 1
        return None, "You are Ada." if knows else "Hello."

    bot.step = step
    memory_of("memory://").conversation("user-42").clear()

    runpy.run_path(str(EXAMPLES / f"{name}.py"))

    assert "".join(capsys.readouterr().out.split()) == "Hello.YouareAda."
