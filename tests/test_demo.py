import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import httpx2

from tests.support.model import completion
from tests.support.waiting import PATIENCE_SECONDS

DEMO = Path(__file__).parents[1] / "examples" / "demo.py"


def run(folder, **settings):
    return subprocess.run(
        [sys.executable, DEMO],
        cwd=folder,
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )


def test_the_demo_passes_twice_whatever_the_users_settings(tmp_path):
    theirs = tmp_path / "theirs.db"
    run(tmp_path)

    done = run(tmp_path, THREADKEEP_STORE=f"sqlite:///{theirs}", THREADKEEP_POLICY="not JSON")

    assert done.returncode == 0, done.stdout + done.stderr
    assert len(re.findall("^ok ", done.stdout, re.MULTILINE)) == 4
    assert not theirs.exists()


def test_its_last_lines_open_its_conversation(tmp_path):
    *_, command, _, link = run(tmp_path).stdout.splitlines()
    variable, *arguments = shlex.split(command)
    path, key = link.partition("/ui#")[2].split("?key=")

    with subprocess.Popen(
        [*arguments, "--port", "0"],
        cwd=tmp_path,
        env=os.environ | dict([variable.split("=")]),
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            address = server.stdout.readline().split()[-1]
            reply = httpx2.get(
                f"{address}/v1{path}",
                headers={"Authorization": f"Bearer {key}"},
                timeout=PATIENCE_SECONDS,
            )
        finally:
            server.terminate()

    assert reply.json()["message_count"] > 90


def test_it_fails_when_a_summary_loses_the_early_fact(tmp_path, model):
    model.default = lambda request: completion("They looked at some services.")

    done = run(tmp_path)

    assert done.returncode == 1
    assert "FAILED INC-4471" in done.stdout
