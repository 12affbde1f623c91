import os
from urllib.parse import quote

import httpx2
import pytest

from tests.support.api import KEY, serving
from tests.support.waiting import PATIENCE_SECONDS
from tests.ui import chromium


class Site:
    """A running server, its API, and a browser tab on its inspector."""

    def __init__(self, address, background, client, page):
        self.address, self.page = address, page
        self._background, self._client = background, client

    def call(self, method, path, body=None):
        reply = self._client.request(method, f"/v1/{path}", json=body)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def append(self, messages, id="chat", **fields):
        self.call("POST", f"conversations/{quote(id)}/messages", {"messages": messages, **fields})
        self._background.drain()

    def talk(self, turns=30, id="chat", **policy):
        """Turn N is the seqs 2N - 1 and 2N. Only the first few turns fit the budget."""
        for number in range(1, turns + 1):
            turn = [
                {"role": "user", "content": f"Please note FACT-{number} for the garden plan."},
                {"role": "assistant", "content": "The beds are ready. " * 20 + f"See plot{number}"},
            ]
            self.append(turn, id, user_id="ada", policy={"max_tokens": 1000, **policy})

    def open(self, fragment="/conversations/chat"):
        self.page.goto(f"{self.address}/ui#{fragment}{'&' if '?' in fragment else '?'}key={KEY}")
        return self.page

    def row(self, seq):
        return self.page.locator(f'.message[data-seq="{seq}"]')


@pytest.fixture(scope="module")
def browser():
    if chromium.PATH is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("chromium is not on PATH; .ci/browser installs it")
    with chromium.launched() as browser:
        yield browser


@pytest.fixture
def site(browser):
    """Fails the test on a script error, a breach of the CSP, another host or a key in a URL."""
    faults = []
    with (
        serving("memory://") as (address, background),
        httpx2.Client(
            base_url=address, headers={"Authorization": f"Bearer {KEY}"}, timeout=PATIENCE_SECONDS
        ) as client,
        browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context,
    ):

        def check_console(message):
            if message.type == "error" and "Failed to load resource" not in message.text:
                faults.append(message.text)

        def check_request(request):
            if not request.url.startswith(f"{address}/") or KEY in request.url:
                faults.append(request.url)

        context.set_default_timeout(PATIENCE_SECONDS * 1000)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", check_console)
        page.on("request", check_request)
        yield Site(address, background, client, page)
    assert faults == []
