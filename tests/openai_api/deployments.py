"""The two ways to run the service, each on a loopback address for real clients to call."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest

from tests.support.ports import reserved_port
from tests.support.template import ROOT
from tests.support.waiting import until
from threadkeep.log.keys import Keys
from threadkeep.stores import open_storage

POLICY = {"strategy": "summarize", "max_tokens": 700}


class Deployment:
    def call(self, method, path, body=None):
        headers = {"Authorization": f"Bearer {self.key}"}
        reply = httpx2.request(method, self.url + path, json=body, headers=headers, timeout=60)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def run(self, *command):
        """Run a program that finds the service through the usual variables. Return its output."""
        found = {"THREADKEEP_STORE": self.url, "THREADKEEP_API_KEY": self.key}
        done = subprocess.run(
            command, env=os.environ | found, cwd=ROOT, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout


class Served(Deployment):
    """`threadkeep serve`, in a process of its own."""

    def __init__(self, folder, port):
        self._store, self._port = f"sqlite:///{folder}/served.db", port
        self.key = self.create_key("default")
        self._start()

    def create_key(self, tenant, user=None):
        with closing(open_storage(self._store)) as storage:
            return Keys(storage.store, time.time).create(tenant, user)

    def settle(self, conversation_id):
        path = f"/v1/conversations/{conversation_id}"
        until(lambda: not self.call("GET", path)["compaction"]["pending"])

    def restart(self):
        self.close()
        self._start()

    def close(self):
        with self._process:
            self._process.terminate()

    def _start(self):
        command = ["serve", "--port", str(self._port), "--store", self._store]
        self._process = subprocess.Popen(
            [sys.executable, "-m", "threadkeep", *command],
            env=os.environ | {"THREADKEEP_POLICY": json.dumps(POLICY)},
            stdout=subprocess.PIPE,
            text=True,
        )
        self.url = self._process.stdout.readline().split()[-1]


class Deployed(Deployment):
    """The Lambda handlers on moto, behind a stand-in for API Gateway's listener."""

    def __init__(self, stack):
        self._stack, self.key = stack, stack.key
        self.create_key, self.restart = stack.keys.create, stack.cold_start
        self._front = ThreadingHTTPServer(("127.0.0.1", 0), _Front)
        self._front.stack = stack
        self.url = f"http://127.0.0.1:{self._front.server_port}"
        threading.Thread(target=self._front.serve_forever, args=(0.01,), daemon=True).start()

    def settle(self, conversation_id):
        self._stack.pump()

    def close(self):
        self._front.shutdown()
        self._front.server_close()


class _Front(BaseHTTPRequestHandler):
    def _pass_on(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode() or None
        headers = {name.title(): value for name, value in self.headers.items()}
        headers.setdefault("Authorization", None)
        reply = self.server.stack.request(self.command, self.path, headers=headers, body=body)
        content = reply.text.encode()
        self.send_response(reply.status_code)
        for name, value in (reply.headers | {"content-length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = _pass_on

    def log_message(self, *arguments):
        pass


@pytest.fixture(params=["serve", "lambda"])
def deployment(request, model, tmp_path):
    if request.param == "serve":
        with reserved_port() as port, closing(Served(tmp_path, port)) as running:
            yield running
    else:
        stack = request.getfixturevalue("deploy_stack")(model.url, DefaultPolicy=json.dumps(POLICY))
        with closing(Deployed(stack)) as running:
            yield running
