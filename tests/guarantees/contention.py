"""Sixteen processes append to one conversation, each with its own worker, and are killed at random.

test_contention.py runs this in a process of its own, which has no threads and so can fork. First
all write flat out until the slowest writer and the compactor have each had their share, so the
run gets no further if either starves. Then the killing starts.
"""

import json
import math
import os
import random
import select
import signal
import sys
import time
from collections import Counter
from contextlib import contextmanager
from itertools import count

from pytest_socket import socket_allow_hosts

from tests.guarantees.support import SUMMARIZE, fork, user
from threadkeep import Memory, telemetry
from threadkeep.core.errors import Unavailable

WRITERS = 16
# A retry is recognised for 256 appends, so while writers die none gets further ahead than this.
LEAD = 200
PARTS = 3
RACING, PACING, KILLING, ENDING = range(4)


def batch(writer, number):
    return [user(f"{writer}.{number}.{part} " + "Water the beds. " * 8) for part in range(PARTS)]


def open_chat(url, **options):
    memory = Memory(url, compactor=lambda request: "A summary.", **options)
    return memory, memory.conversation("shared", policy=SUMMARIZE)


class Run:
    def __init__(self, url):
        self.url = url
        self.receiver, self.sender = os.pipe()
        self.last_allowed, self.phase = fork.RawValue("d", math.inf), fork.RawValue("b", RACING)
        self.processes = {}
        self.acknowledged = {writer: [] for writer in range(WRITERS)}
        self.evicted, self.waits, self.counts = set(), [], Counter()

    def tell(self, *news):
        os.write(self.sender, json.dumps(news).encode().ljust(128))  # one atomic write

    @contextmanager
    def watch(self, step, facts):
        yield
        if "evicted" in facts:
            self.tell("evicted", facts["evicted"])

    def write(self, writer, first):
        telemetry.observers.append(self.watch)
        memory, chat = open_chat(self.url)
        for number in count(first):
            began = time.monotonic()
            while True:
                try:
                    done = chat.append(batch(writer, number), idempotency_key=f"{writer}.{number}")
                    break
                except Unavailable:
                    self.tell("refused")
            if self.phase.value == KILLING and random.random() < 0.05:
                self.tell("killed_once_stored")
                os.kill(os.getpid(), signal.SIGKILL)
            wait = time.monotonic() - began
            self.tell("acknowledged", writer, number, done.first_seq, done.last_seq, wait)
            while self.phase.value in (PACING, KILLING) and done.last_seq > self.last_allowed.value:
                time.sleep(0.005)
            if self.phase.value == ENDING:
                break
        memory.close()

    def start(self, writer):
        first = len(self.acknowledged[writer])
        self.processes[writer] = fork.Process(target=self.write, args=(writer, first), daemon=True)
        self.processes[writer].start()

    def listen(self):
        while select.select([self.receiver], [], [], 0)[0]:
            match json.loads(os.read(self.receiver, 128)):
                case ["acknowledged", writer, number, first, last, wait]:
                    assert number == len(self.acknowledged[writer])
                    self.acknowledged[writer].append((first, last))
                    self.waits.append(wait)
                case ["evicted", seqs] if self.phase.value != ENDING:
                    self.evicted.add(seqs)
                case [event]:
                    self.counts[event] += 1
        # A writer's append in doubt comes after its last acknowledged one, if it is there at all.
        self.last_allowed.value = min(self.newest()) + LEAD * PARTS

    def newest(self):
        return [seqs[-1][1] if seqs else 0 for seqs in self.acknowledged.values()]

    def supervise(self, is_done):
        while not is_done():
            time.sleep(0.005)
            ended = [writer for writer, child in self.processes.items() if not child.is_alive()]
            self.listen()
            for writer in ended:
                if code := self.processes.pop(writer).exitcode:
                    assert code == -signal.SIGKILL, f"a writer failed with {code}"
                    self.counts["killed"] += 1
                    self.start(writer)

    def contend(self, share):
        memory, _ = open_chat(self.url, worker=False)
        with memory:  # so that the children are born with everything imported
            memory.conversation("warm").append(batch(0, 0), context=True)
        for writer in range(WRITERS):
            self.start(writer)
        self.supervise(lambda: min(map(len, (*self.acknowledged.values(), self.evicted))) >= share)
        # A writer that fell far behind in the race must catch up before its retry is put to use.
        self.phase.value = PACING
        self.supervise(lambda: max(self.newest()) <= self.last_allowed.value)
        self.phase.value = KILLING
        for _ in range(4 * share):
            random.choice([*self.processes.values()]).kill()
            next_at = len(self.waits) + random.randint(1, 8)
            self.supervise(lambda next_at=next_at: len(self.waits) >= next_at)
        self.phase.value = ENDING
        self.supervise(lambda: not self.processes)

    def audit(self):
        memory, chat = open_chat(self.url)
        with memory:
            memory.drain()
            stored = {message.seq: message.message for message in chat.messages()}
            status = chat.status()
        copies = Counter(message["content"] for message in stored.values())
        faults = Counter(lost=0, doubled=0, split=0, reordered=0)
        for writer, appends in self.acknowledged.items():
            faults["reordered"] += appends != sorted(appends)
            for number, (first, last) in enumerate(appends):
                sent = batch(writer, number)
                faults["lost"] += any(copies[message["content"]] == 0 for message in sent)
                faults["doubled"] += any(copies[message["content"]] > 1 for message in sent)
                faults["split"] += [stored.get(seq) for seq in range(first, last + 1)] != sent
        shares = [*map(len, self.acknowledged.values())]
        return {
            "acknowledged": sum(shares),
            "faults": faults,
            "unacknowledged_messages": len(stored) - PARTS * sum(shares),
            **self.counts,
            "fewest_and_most_by_a_writer": [min(shares), max(shares)],
            "longest_append_seconds": round(max(self.waits), 2),
            "compactions_under_load": len(self.evicted),
            "compaction": status.compaction.state,
        }


if __name__ == "__main__":
    url, share = sys.argv[1:]
    assert os.environ["AWS_ACCESS_KEY_ID"] == "testing"
    assert "dynamodb:" not in url or os.environ["AWS_ENDPOINT_URL"].startswith("http://127.0.0.1:")
    socket_allow_hosts(["127.0.0.1"])
    run = Run(url)
    run.contend(int(share))
    print(json.dumps(run.audit()))
