"""A full disk and a crashed database, through the library and through a real `serve`."""

import ctypes
import os
import shutil
import subprocess
from contextlib import contextmanager, suppress

import pytest

from tests.guarantees.support import POLICY, exit_code, history, served, turns
from tests.support.servers import Postgres, Redis
from tests.support.waiting import until
from threadkeep import Memory
from threadkeep.core.errors import Unavailable

CLONE_NEWNS = 0x20000
NO_MOUNTS = 77


def ride_out(url, outage, cause):
    """Appends fail with the cause, and their retries land once when it is over."""
    before, by_library, by_http = turns("BEFORE", 1), turns("LIBRARY", 40), turns("HTTP", 40)
    with Memory(url, policy=POLICY) as memory, served(url) as http:
        chat = memory.conversation("chat")

        def post(messages, key):
            body, headers = {"messages": messages}, {"idempotency-key": key}
            return http.post("/v1/conversations/chat/messages", json=body, headers=headers)

        chat.append(before)
        assert post(before, "before").status_code == 200
        memory.drain()

        with outage():
            with pytest.raises(Unavailable, match=cause):
                chat.append(by_library, idempotency_key="library")
            refusal = post(by_http, "http")
            assert (refusal.status_code, refusal.json()["error"]["code"]) == (503, "unavailable")
            assert cause in refusal.json()["error"]["message"]

        for _ in range(2):
            chat.append(by_library, idempotency_key="library")
            assert post(by_http, "http").status_code == 200
        until(lambda: chat.status().archived_through)
        assert history(chat) == before + before + by_library + by_http


@pytest.mark.parametrize("kind", [Postgres, Redis])
def test_a_crashed_database_is_a_clear_error_until_it_is_back(kind):
    with kind() as server:

        @contextmanager
        def crashed():
            server.stop()
            yield
            server.start()

        ride_out(server.url, crashed, "refused")


@pytest.mark.parametrize(
    ("store_url", "cause"),
    [("sqlite", "disk is full"), ("file", "No space left")],
    indirect=["store_url"],
)
def test_a_full_disk_is_a_clear_error_until_there_is_room(store_url, cause, tmp_path):
    @contextmanager
    def full():
        with suppress(OSError), (tmp_path / "ballast").open("wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(4096))
        yield
        with Memory(store_url) as reader:
            assert len(history(reader.conversation("chat"))) == 4
        (tmp_path / "ballast").unlink()

    def on_a_small_disk():
        """The mount is this child's alone, and goes with it."""
        unshare = getattr(ctypes.CDLL(None), "unshare", lambda _: -1)
        if not shutil.which("mount") or unshare(CLONE_NEWNS):
            os._exit(NO_MOUNTS)
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", tmp_path], check=True)
        ride_out(store_url, full, cause)

    if (code := exit_code(on_a_small_disk)) == NO_MOUNTS:
        pytest.skip("this user cannot mount a small disk in a namespace of its own")
    assert code == 0
