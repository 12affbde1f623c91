"""The client, behind a gateway that misbehaves."""

import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest
import stamina

from tests.client.talk import assistant, history, turns, user
from tests.support.api import KEY, serving
from tests.support.waiting import PATIENCE_SECONDS
from threadkeep import ConfigurationError, Memory, Unauthorized, Unavailable

LOSE_REPLY = "lose the reply"


class Gateway(BaseHTTPRequestHandler):
    """Passes requests on, but first takes a status to answer, or LOSE_REPLY, from `faults`."""

    def relay(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        fault = server.faults.popleft() if server.faults else None
        server.seen.append(self.path)
        status, content = fault, b"<html>Sorry</html>"
        if fault in (None, LOSE_REPLY):
            path, headers = self.path.removeprefix("/stage"), dict(self.headers)
            reply = server.upstream.request(self.command, path, content=body, headers=headers)
            status, content = reply.status_code, reply.content
        if fault != LOSE_REPLY:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_DELETE = relay

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def upstream():
    with (
        serving("memory://") as (address, _),
        httpx2.Client(base_url=address, timeout=PATIENCE_SECONDS) as client,
    ):
        yield client


@pytest.fixture
def gateway(upstream):
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as server,
        stamina.set_testing(True, attempts=100, cap=True),
    ):
        server.upstream, server.faults, server.seen = upstream, deque(), []
        server.url = f"http://127.0.0.1:{server.server_port}/stage/"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def chat(gateway):
    with Memory(gateway.url, api_key=KEY) as memory:
        chat = memory.conversation("chat")
        chat.clear()
        yield chat


def test_an_append_is_retried_and_stored_once(gateway, chat):
    gateway.faults += [429, LOSE_REPLY, 502, LOSE_REPLY]

    assert chat.append(user("Hi")).last_seq == 1
    assert history(chat) == [user("Hi")]


def test_a_turn_whose_save_failed_can_be_committed_again_without_doubling(gateway, chat):
    with chat.turn("Hi") as turn:
        turn.add("Hello")
        gateway.faults += [LOSE_REPLY] * 6
        with pytest.raises(Unavailable):
            turn.commit()
        turn.add("More")
        assert turn.messages == [user("Hi"), assistant("Hello"), assistant("More")]

    assert history(chat) == [user("Hi"), assistant("Hello"), assistant("More")]


@pytest.mark.parametrize("act", [lambda chat: chat.rewind(2), lambda chat: chat.fork()])
def test_what_is_unsafe_to_repeat_is_retried_only_when_it_was_turned_away(gateway, chat, act):
    chat.append(turns(2))
    gateway.seen.clear()
    gateway.faults += [429, LOSE_REPLY]

    with pytest.raises(Unavailable):
        act(chat)

    assert len(gateway.seen) == 2


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        (403, Unauthorized),
        (404, ConfigurationError),
        (200, ConfigurationError),
        (301, ConfigurationError),
    ],
)
def test_another_servers_answer_never_passes_for_ours(gateway, chat, status, kind):
    gateway.faults.append(status)

    with pytest.raises(kind, match=str(status)):
        chat.clear()


def test_a_wrong_key_is_not_retried(gateway):
    with Memory(gateway.url, api_key="tk_wrong") as memory, pytest.raises(Unauthorized):
        memory.conversation("chat").context()

    assert len(gateway.seen) == 1


def test_the_address_and_key_come_from_the_environment(gateway, monkeypatch):
    monkeypatch.setenv("THREADKEEP_STORE", gateway.url + "v1")
    with pytest.raises(ConfigurationError, match="THREADKEEP_API_KEY"):
        Memory()
    monkeypatch.setenv("THREADKEEP_API_KEY", KEY + "\n")

    with Memory() as memory:
        assert (memory.embedded, memory.conversation("none").context().messages) == (False, [])


def test_a_plug_in_that_a_service_could_not_use_is_refused(gateway):
    with pytest.raises(ConfigurationError, match="on_evict"):
        Memory(gateway.url, api_key=KEY, on_evict=print)


def test_clear_says_whether_there_was_a_conversation_even_if_a_reply_is_lost(gateway, chat):
    chat.append(user("Hi"))

    for expected in (True, False):
        gateway.faults += [LOSE_REPLY]
        assert chat.clear() is expected
