import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.search.forks import in_child
from threadkeep import Memory
from threadkeep.concurrency import Cache, Lock, cached_property, no_fork
from threadkeep.stores.forking import ForkSafe

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@contextmanager
def paused_in(work):
    """Another thread runs `work(pause)`, and stays in `pause` for the length of the block."""
    reached, resume = threading.Event(), threading.Event()

    def pause():
        reached.set()
        resume.wait()

    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(work, pause)
        reached.wait()
        try:
            yield resume
        finally:
            resume.set()
        done.result()


def test_a_cache_drops_the_least_recently_used_and_passes_over_what_cannot_fit():
    cache = Cache(4, len)
    cache.put("a", "aa")
    cache.put("b", "bb")
    cache.get("a")
    assert cache.get_or_make("c", lambda: "cc") == "cc"
    assert sorted(cache.keys()) == ["a", "c"]
    cache.put("a", "too long")
    assert ("a" in cache, cache.pop("c"), cache.get("c")) == (False, "cc", None)


def test_threads_that_race_to_make_a_value_get_the_same_one():
    cache, barrier = Cache(1), threading.Barrier(4)

    def make():
        barrier.wait()
        return object()

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: cache.get_or_make("key", make), range(4)))) == 1


def test_a_child_has_an_empty_cache_even_if_a_thread_was_changing_it():
    cache = Cache(9, lambda measure: measure() or 1)
    cache.put("old", int)

    def use():
        cache.put("new", int)
        return cache.keys()

    with paused_in(lambda pause: cache.put("slow", pause)):
        assert in_child(use) == ["new"]
    assert "old" in cache


def test_a_child_can_take_a_lock_that_any_thread_held():
    lock = Lock()

    def take(then=lambda: "taken"):
        with lock:
            return then()

    with paused_in(take):
        assert in_child(take) == "taken"
    with lock:
        assert in_child(take) == "taken"


def test_a_child_computes_a_property_that_a_thread_was_computing():
    class Lazy:
        def __init__(self, compute):
            self.compute = compute

        @cached_property
        def value(self):
            return self.compute()

    with paused_in(lambda pause: Lazy(pause).value):
        assert in_child(lambda: Lazy(list).value) == []
    lazy = Lazy(object)
    assert lazy.value is lazy.value


RACE = """
import gc, threading, time
from threadkeep.concurrency import cached_property

class Lazy:
    def __init__(self):
        self.own = [2]
    locals().update({f"value_{n}": cached_property(lambda self: 1) for n in range(40)})

objects = [Lazy() for _ in range(5_000)]
# Each collection lets another thread run, even in the middle of creating a `__dict__`.
gc.callbacks.append(lambda phase, info: time.sleep(0.0001))
gc.set_threshold(1)

def fill():
    for each in objects:
        for n in range(40):
            getattr(each, f"value_{n}")

threads = [threading.Thread(target=fill) for _ in range(3)]
for act in (threading.Thread.start, threading.Thread.join):
    list(map(act, threads))
gc.callbacks.clear()
assert all(each.own == [2] and each.value_39 == 1 for each in objects)
"""


def test_threads_can_fill_one_objects_properties_while_the_collector_runs():
    assert subprocess.run([sys.executable, "-c", RACE]).returncode == 0


def test_a_fork_waits_for_the_blocks_of_other_threads_and_not_for_its_own():
    steps = []

    @no_fork()
    def work(pause):
        pause()
        with no_fork():
            steps.append("finished")

    with paused_in(work) as resume, no_fork():
        threading.Timer(0.05, resume.set).start()
        assert in_child(lambda: steps) == ["finished"]


def test_a_fork_while_a_store_is_being_constructed_leaves_stores_usable():
    class Slow(ForkSafe):
        def __init__(self, pause):
            super().__init__()
            pause()
            self.connections = []

        def close(self):
            self.connections.clear()

    def use():
        with Memory("memory://") as memory:
            return list(memory.conversations())

    with Memory("memory://"), paused_in(Slow):
        assert in_child(use) == []
    assert use() == []
