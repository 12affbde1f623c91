"""What is particular to PostgreSQL and to Redis."""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.support.servers import Postgres, Redis
from tests.support.waiting import until
from threadkeep.core.errors import ConfigurationError, NewerData, Unavailable
from threadkeep.core.ports import Wake


@pytest.fixture
def redis():
    """A server whose settings a test may change."""
    with Redis() as server, server.client() as server.admin:
        yield server


@pytest.mark.parametrize("kind", [Postgres, Redis])
def test_a_crashed_server_gives_a_clear_error_and_then_serves_again(opened, kind):
    with kind() as server, ThreadPoolExecutor(8) as threads:
        store = opened(server.url).store
        assert all(threads.map(lambda n: store.insert("p", str(n), b"1"), range(100)))

        server.restart()
        assert store.insert("p", "unnoticed", b"1")

        server.stop()
        for _ in range(2):
            with pytest.raises(Unavailable, match="refused"):
                store.insert("p", "later", b"1")
        server.start()
        assert store.insert("p", "later", b"1")
        assert len(list(store.scan("p"))) == 102


def test_postgres_takes_driver_options_and_names_a_refusal(opened, postgres_server):
    url = f"{postgres_server.url}?prefix=readonly_"
    opened(url).store.put("p", "k", b"1")
    reader = opened(f"{url}&options=-c%20default_transaction_read_only%3Don").store

    assert reader.get("p", "k") == b"1"
    with pytest.raises(Unavailable, match="read-only transaction"):
        reader.put("p", "k", b"2")


def test_a_later_postgres_layout_is_refused(opened, postgres_server):
    url = f"{postgres_server.url}?prefix=later_"
    opened(url).store.get("p", "k")
    with psycopg.connect(postgres_server.url) as connection:
        connection.execute("UPDATE later_threadkeep_layout SET version = 2")

    with pytest.raises(NewerData, match="version 2"):
        opened(url).store.get("p", "k")


def test_a_later_redis_layout_is_refused(opened, redis):
    redis.admin.set("threadkeep:layout", 2)

    with pytest.raises(NewerData, match="version 2"):
        opened(redis.url).store.get("p", "k")


def write_then_expire(redis, write):
    """Call `write(deadline)`, and return the deadline once it has passed.

    Redis's clock cannot be moved. Writes that miss the deadline are made again, with more time.
    """
    seconds = 0.5
    while True:
        deadline = round(time.time() + seconds, 3)
        write(deadline)
        if time.time() < deadline:
            until(lambda deadline=deadline: time.time() > deadline + 0.01)
            return deadline
        redis.admin.delete(*{b"none", *redis.admin.keys()} - {b"threadkeep:layout"})
        seconds *= 2


def test_redis_expires_all_of_a_conversation_and_still_wakes_the_worker(opened, redis):
    storage = opened(redis.url)
    store, archive = storage.store, storage.archive

    def write(deadline):
        archive.write("t/c/parts", "early", b"data")
        store.insert("t/c", "1", b"1", expires_at=deadline)
        store.put("t/c/work", "timer", b"1", wake_at=deadline)
        store.insert("t/c/more", "1", b"1")
        archive.write("t/c/archive", "late", b"data")

    deadline = write_then_expire(redis, write)
    until(lambda: time.time() > deadline + 1.1)  # The index is tidied a second after expiry.

    assert store.due(time.time(), 10) == [Wake("t/c/work", "timer", deadline)]
    store.settle(Wake("t/c/work", "timer", deadline))
    assert redis.admin.keys() == [b"threadkeep:layout"]


def test_a_name_used_again_in_redis_does_not_inherit_a_passed_deadline(opened, redis):
    storage = opened(redis.url)
    write_then_expire(redis, lambda end: storage.store.insert("c", "1", b"1", expires_at=end))
    storage.archive.write("c/parts", "spill", b"data")

    assert storage.store.insert("c", "1", b"2")
    assert storage.archive.read("c/parts", "spill") == b"data"
    assert {redis.admin.ttl(key) for key in redis.admin.scan_iter()} == {-1}


@pytest.mark.parametrize("policy", ["allkeys-lru", "volatile-lru"])
def test_a_redis_that_would_evict_is_refused(opened, redis, policy):
    redis.admin.config_set("maxmemory-policy", policy)
    opened(redis.url).store.put("p", "k", b"1")  # With no limit, nothing is evicted.
    redis.admin.config_set("maxmemory", "100mb")

    with pytest.raises(ConfigurationError, match=f"{policy}.*noeviction"):
        opened(redis.url).store.get("p", "k")


def test_a_redis_that_withholds_its_settings_is_used(opened, redis):
    redis.admin.execute_command("ACL SETUSER app on >secret ~* +@all -info -config")
    store = opened(redis.url.replace("//", "//app:secret@")).store

    assert store.insert("p", "k", b"1")


def test_a_full_redis_refuses_writes_whole_and_can_still_be_cleared(opened, redis):
    store = opened(redis.url).store
    store.insert("p", "1", b"1")
    redis.admin.config_set("maxmemory", 1)

    with pytest.raises(Unavailable, match="memory"):
        store.insert("p", "2", b"2", after="1", wake_at=1)
    assert list(store.scan("p")) == [("1", b"1")]
    assert store.due(2, 10) == []
    store.delete("p", ["1"])
    assert store.get("p", "1") is None


def test_a_turn_on_redis_is_one_round_trip_each_way(opened, redis):
    store = opened(redis.url).store
    store.insert("p", "1", b"1")
    before = redis.admin.info("stats")["total_reads_processed"]

    list(store.scan("p", start="1", reverse=True))
    store.insert("p", "2", b"2", after="1", wake_at=1, expires_at=time.time() + 60)

    assert redis.admin.info("stats")["total_reads_processed"] - before == 3  # One is INFO.
