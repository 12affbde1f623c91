"""numpy comes only with the extras for embeddings, so everything else must work without it."""

import os
import subprocess
import sys

import pytest

from tests.search.test_embeddings import Embeddings

PROGRAM = """
import sys
if sys.argv[2] == "without":
    sys.modules["numpy"] = None
from threadkeep import Memory
with Memory(sys.argv[1]) as memory:
    old = memory.conversation("old", user_id="ada")
    old.append({"role": "user", "content": "My locker code is 4711."})
    old.append([{"role": "user", "content": f"Bed {n} gets tulips."} for n in range(200)])
    old.compact()
    memory.remember("ada", "Her locker is blue.")
    memory.drain()
    assert "4711" in memory.search("locker code", user_id="ada")[0].text
    assert list(memory.memories("ada", query="locker"))
    new = memory.conversation("new", user_id="ada")
    context = new.context(input={"role": "user", "content": "Well?"}, recall="locker code")
    assert "4711" in str(context.messages)
"""


def run(folder, numpy, embedding_model):
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, f"sqlite:///{folder}/chat.db", numpy],
        env=os.environ | {"THREADKEEP_MODEL": "", "THREADKEEP_EMBEDDING_MODEL": embedding_model},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_keyword_search_and_recall_need_no_numpy(tmp_path):
    assert run(tmp_path, "without", "") == ""


@pytest.mark.parametrize(("name", "extra"), [("small", "embeddings"), ("local:small", "local")])
def test_an_embedding_model_warns_and_search_uses_keywords(tmp_path, model, name, extra):
    [warning] = set(run(tmp_path, "without", name).splitlines())

    assert f"threadkeep[{extra}]" in warning


def test_an_index_that_holds_vectors_is_searched_without_numpy(tmp_path, model):
    endpoint = model.routes["/v1/embeddings"] = Embeddings()
    run(tmp_path, "with", "small")
    assert endpoint.asked

    [warning] = set(run(tmp_path, "without", "small").splitlines())

    assert "threadkeep[embeddings]" in warning
