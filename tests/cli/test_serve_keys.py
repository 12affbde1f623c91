"""Which keys a real `threadkeep serve` accepts, and when it makes one."""

import subprocess
import sys
from contextlib import contextmanager

import httpx2
import pytest


@contextmanager
def serve():
    """Yield the server's address and the function that reads its next line of output."""
    command = [sys.executable, "-m", "threadkeep", "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            assert server.stdout.readline() == f"Inspector: {address}/ui\n"
            yield address, server.stdout.readline
        finally:
            server.kill()
        assert server.stdout.read() == ""


def accepts(address, key):
    headers = {"authorization": f"Bearer {key}".strip()}
    reply = httpx2.get(f"{address}/v1/conversations", headers=headers, timeout=60, trust_env=False)
    assert reply.status_code in (200, 401)
    return reply.is_success


def create(run):
    return run("keys", "create", "--tenant", "acme").out.strip()


def test_a_store_that_never_had_a_key_gets_one_until_the_server_stops(run):
    assert run("keys", "revoke", "misspelt").code == 1

    with serve() as (address, read):
        first = read().removeprefix("API key: ").strip()
        assert accepts(address, first)
    with serve() as (address, read):
        assert accepts(address, read().removeprefix("API key: ").strip())
        assert not accepts(address, first)


@pytest.mark.parametrize("variable", [None, " "], ids=["unset", "blank"])
def test_no_key_is_made_beside_stored_keys(run, monkeypatch, variable):
    if variable:
        monkeypatch.setenv("THREADKEEP_API_KEY", variable)
    key = create(run)

    with serve() as (address, read):
        assert read() == "Accepting stored keys only. `threadkeep keys create` makes another.\n"
        assert accepts(address, key)
        assert not accepts(address, "")


def test_revoking_the_last_key_does_not_make_the_server_print_one(run):
    revoked = create(run)
    assert run("keys", "revoke", revoked).code == 0

    with serve() as (address, read):
        assert read() == "Every stored key is revoked. `threadkeep keys create` makes one.\n"
        assert not accepts(address, revoked)
        assert accepts(address, create(run))


def test_the_variables_key_is_accepted_beside_stored_keys_and_is_not_printed(run, monkeypatch):
    monkeypatch.setenv("THREADKEEP_API_KEY", "tk_given")
    key = create(run)

    with serve() as (address, _):
        assert accepts(address, key)
        assert accepts(address, "tk_given")
