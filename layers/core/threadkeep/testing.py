"""The tests that every store and archive must pass. Needs pytest.

Subclass a contract and give it a fixture that is empty for each test:

    class TestMyStore(StoreContract):
        @pytest.fixture
        def store(self):
            return MyStore(...)
"""

import json
import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import count, product
from threading import Barrier
from typing import TypeVar

import pytest

from threadkeep.core.ports import MAX_VALUE_BYTES, Archive, Row, Store, Wake

__all__ = ["ArchiveContract", "StoreContract"]

_T = TypeVar("_T")

# Names that trip up collations, LIKE patterns, number parsing and file systems.
_NAMES = [
    *("-", "-a", "...", ".a", "0", "00", "1e3", "9", "A", "AB", "Ab", "CON", "Z", "_", "_a"),
    *("a", "a-", "a.", "a.json", "aB", "a_", "ab", "a~", "nul", "z", "~", "~~"),
    *("K" * 200, "k" * 199, "k" * 200, "~" * 200),
]
_PLACES = ["a", "A", "a/a", "a/A", "a/a/a", "a.a", "a_a", "a-a", "aa", "a/a.json", "P" * 200]
# Far enough ahead that no store drops a timer.
_LATER = 4_000_000_000
_LAG_SECONDS = 3


def _json(value: object) -> bytes:
    return json.dumps(value).encode()


def _run_concurrently(count: int, work: Callable[[int], _T]) -> list[_T]:
    start = Barrier(count)

    def run(number: int) -> _T:
        start.wait()
        return work(number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def _expect_due(store: Store, expected: list[Wake], now: float = _LATER, limit: int = 100) -> None:
    deadline = time.monotonic() + _LAG_SECONDS
    while (found := store.due(now, limit)) != expected and time.monotonic() < deadline:
        time.sleep(0.05)
    assert found == expected, f"due: {found}, not {expected}"


class StoreContract:
    @pytest.fixture
    def store(self) -> Store:
        raise NotImplementedError("Override the store fixture.")

    def test_an_empty_store_holds_nothing(self, store: Store) -> None:
        store.delete("p", ["k"])
        store.delete("p", [])
        store.settle(Wake("p", "k", _LATER))
        store.purge()
        assert store.get("p", "k") is None
        assert list(store.scan("p")) == list(store.scan("p", reverse=True)) == []
        assert store.due(_LATER, 10) == []

    def test_a_refused_insert_changes_nothing(self, store: Store) -> None:
        assert store.insert("p", "k", b"1", wake_at=_LATER) is True
        assert store.insert("p", "k", b"2", wake_at=_LATER - 1) is False
        assert store.get("p", "k") == b"1"
        _expect_due(store, [Wake("p", "k", _LATER)])

    def test_an_insert_after_a_missing_row_says_what_it_did(self, store: Store) -> None:
        written = store.insert("p", "2", b"2", after="1")
        assert store.get("p", "2") == (b"2" if written else None)

    @pytest.mark.parametrize(
        "value",
        [
            b"0",
            b' {"b": 1.10, "a": 1e400,\r\n"b": 12345678901234567890123}\n',
            '"é é 😀 \u2028 \\u0000 \\ud800 \\\\ \' %s $1"'.encode(),
            _json(random.Random(0).randbytes(MAX_VALUE_BYTES // 2 - 1).hex()),
        ],
        ids=["tiny", "untidy", "unicode", "largest"],
    )
    def test_a_value_reads_back_byte_for_byte(self, store: Store, value: bytes) -> None:
        store.insert("p", "1", value, wake_at=_LATER)
        store.put("p", "2", value)
        store.settle(Wake("p", "1", _LATER))
        store.purge()
        assert store.get("p", "1") == store.get("p", "2") == value
        assert list(store.scan("p")) == [Row("1", value), Row("2", value)]

    def test_keys_are_distinct_and_in_byte_order(self, store: Store) -> None:
        for key in random.Random(0).sample(_NAMES, len(_NAMES)):
            assert store.insert("p", key, _json(key)), key
        rows = [Row(key, _json(key)) for key in sorted(_NAMES)]
        for start, page in product(["", "A", "a", "a0", "~" * 200], [2, 100]):
            expected = [row for row in rows if row.key >= start]
            assert list(store.scan("p", start=start, page=page)) == expected
            assert list(store.scan("p", start=start, page=page, reverse=True)) == expected[::-1]

    def test_partitions_are_separate(self, store: Store) -> None:
        for partition in _PLACES:
            assert store.insert(partition, "a", _json(partition)), partition
        for partition in _PLACES:
            assert list(store.scan(partition)) == [Row("a", _json(partition))]
            store.delete(partition, ["a"])
            assert store.get(partition, "a") is None

    def test_the_root_of_every_partition_is_listed(self, store: Store) -> None:
        if not hasattr(store, "partition_roots"):
            pytest.skip("Without partition_roots(), an export cannot find the store's tenants.")
        assert store.partition_roots() == set()
        partitions = [*_PLACES, "a-/b", "a0/b", "b/c/d", "CON/a", "~0f/a"]
        for partition in partitions:
            store.put(partition, "k", b"1")
        assert store.partition_roots() == {name.partition("/")[0] for name in partitions}

    def test_a_scan_passes_pages_of_large_values(self, store: Store) -> None:
        rows = [Row(str(n), _json(random.Random(n).randbytes(125_000).hex())) for n in range(9)]
        for row in rows:
            store.put("p", *row)
        assert list(store.scan("p")) == rows

    @pytest.mark.parametrize("reverse", [False, True])
    def test_rows_can_be_deleted_during_a_scan(self, store: Store, reverse: bool) -> None:
        keys = [f"{n:010}" for n in range(995, 1004)]
        for key in keys:
            store.put("p", key, b"1")
        seen = []
        with ThreadPoolExecutor(1) as other:
            for row in store.scan("p", reverse=reverse, page=3):
                other.submit(store.delete, "p", [row.key]).result(timeout=120)
                seen.append(row.key)
        assert seen == sorted(keys, reverse=reverse)

    def test_one_delete_takes_many_keys(self, store: Store) -> None:
        for key in ("0", "500", "999", "kept"):
            store.put("p", key, b"1")
        store.delete("p", [str(n) for n in range(1000)])
        assert list(store.scan("p")) == [Row("kept", b"1")]

    def test_wakes_come_earliest_first_to_the_millisecond(self, store: Store) -> None:
        wakes = [Wake(f"{9 - n}/P", "K", _LATER + n / 1000) for n in range(5)]
        for wake in reversed(wakes):
            store.insert(wake.partition, wake.key, b"1", wake_at=wake.at)
        _expect_due(store, wakes[:4], now=wakes[3].at)
        _expect_due(store, wakes[:2], now=_LATER + 1, limit=2)
        _expect_due(store, [], now=_LATER - 1)

    def test_settling_spares_a_wake_that_was_moved(self, store: Store) -> None:
        store.put("p", "k", b"1", wake_at=_LATER - 1)
        store.put("p", "k", b"2", wake_at=_LATER - 0.87654)
        store.settle(Wake("p", "k", _LATER - 1))
        moved = store.due(_LATER, 10)
        if not moved or moved[0].at == _LATER - 1:
            time.sleep(_LAG_SECONDS)
            moved = store.due(_LATER, 10)
        assert [wake.at for wake in moved] == [pytest.approx(_LATER - 0.87654, abs=0.001)]
        store.settle(moved[0])
        _expect_due(store, [])
        assert store.get("p", "k") == b"2"

    def test_a_wake_does_not_outlive_its_row(self, store: Store) -> None:
        for key in "abc":
            store.put("p", key, b"1", wake_at=_LATER)
        store.put("p", "a", b"1")
        store.delete("p", ["b"])
        assert store.insert("p", "b", b"1")
        _expect_due(store, [Wake("p", "c", _LATER)])

    def test_expiry_is_whole_and_set_by_the_last_insert(self, store: Store) -> None:
        # Writes that miss the deadline prove nothing, so they are made again with more time.
        for attempt in count():
            soon = time.time() + 2**attempt
            lifted, moved, ends = (f"{attempt}-{name}" for name in ("lifted", "moved", "ends"))
            for partition, expires_at in {lifted: None, moved: _LATER, ends: soon}.items():
                store.insert(partition, "1", b"1", expires_at=soon)
                store.put(f"{partition}/early", "1", b"1")
                store.insert(partition, "2", b"1", after="1", expires_at=expires_at)
                store.put(f"{partition}/late/deep", "1", b"1")
            if time.time() < soon:
                break
        store.put(f"{ends}2", "1", b"1")
        time.sleep(max(soon + 0.05 - time.time(), 0))

        def held(partition: str) -> list[int]:
            parts = partition, f"{partition}/early", f"{partition}/late/deep"
            return [len(list(store.scan(part))) for part in parts]

        assert held(lifted) == held(moved) == [2, 1, 1]
        assert store.get(f"{ends}2", "1") == b"1"
        if held(ends) != [2, 1, 1]:
            assert held(ends) == [0, 0, 0]
            assert not store.insert(ends, "3", b"1", after="2")

    def test_each_contested_key_has_one_winner(self, store: Store) -> None:
        keys = [f"{n:010}" for n in range(20)]

        def claim(writer: int) -> list[Row]:
            value = _json(writer)
            return [
                Row(key, value)
                for after, key in zip([None, *keys], keys, strict=False)
                if store.insert("p", key, value, after=after)
            ]

        won = sorted(row for rows in _run_concurrently(6, claim) for row in rows)
        assert [row.key for row in won] == keys
        assert list(store.scan("p")) == won

    def test_a_reader_never_sees_half_a_put(self, store: Store) -> None:
        values = [_json(str(n) * 20_000 * (n + 1)) for n in range(4)]

        def churn(number: int) -> None:
            for _ in range(10):
                store.put("p", "k", values[number])
                assert store.get("p", "k") in values

        _run_concurrently(len(values), churn)

    @pytest.mark.parametrize("seed", range(2))
    def test_it_behaves_like_a_dictionary(self, store: Store, seed: int) -> None:
        chance = random.Random(seed)
        partitions, keys = _PLACES[:3], chance.sample(_NAMES, 6)
        model: dict[str, dict[str, bytes]] = {partition: {} for partition in partitions}
        wakes: dict[tuple[str, str], int] = {}
        for step in range(150):
            partition, key = chance.choice(partitions), chance.choice(keys)
            rows, value, at = model[partition], _json(step), chance.choice([None, _LATER - step])
            action = chance.choice(["insert", "insert", "put", "delete", "settle"])
            if action == "insert":
                after = chance.choice([None, *rows])
                written = store.insert(partition, key, value, after=after, wake_at=at)
                assert written == (key not in rows), f"step {step}"
                if written:
                    rows[key], wakes[partition, key] = value, at or 0
            elif action == "put":
                store.put(partition, key, value, wake_at=at)
                rows[key], wakes[partition, key] = value, at or 0
            elif action == "delete":
                store.delete(partition, [key])
                rows.pop(key, None)
                wakes.pop((partition, key), None)
            else:
                store.settle(Wake(partition, key, wakes.pop((partition, key), 0) or _LATER))
            start, reverse = chance.choice(["", *keys]), chance.random() < 0.5
            found = list(store.scan(partition, start=start, reverse=reverse, page=step % 5 + 1))
            expected = sorted((row for row in rows.items() if row[0] >= start), reverse=reverse)
            assert found == expected, f"step {step}: {found}, not {expected}"
        pending = [Wake(*row, at) for row, at in wakes.items() if at]
        _expect_due(store, sorted(pending, key=lambda wake: wake.at))


class ArchiveContract:
    @pytest.fixture
    def archive(self) -> Archive:
        raise NotImplementedError("Override the archive fixture.")

    def test_an_empty_archive_holds_nothing(self, archive: Archive) -> None:
        archive.remove("f", ["n"])
        archive.remove("f", [])
        assert archive.read("f", "n") is None
        assert archive.names("f") == []

    def test_a_blob_of_any_size_reads_back_and_replaces_the_last(self, archive: Archive) -> None:
        for size in (0, 1, MAX_VALUE_BYTES, 6_000_000, 10, 0):
            data = random.Random(size).randbytes(size)
            archive.write("f", "n", data)
            assert archive.read("f", "n") == data, f"{size} bytes"
            assert archive.names("f") == ["n"]

    def test_names_are_distinct_and_in_byte_order(self, archive: Archive) -> None:
        for name in random.Random(0).sample(_NAMES, len(_NAMES)):
            archive.write("f", name, name.encode())
        assert archive.names("f") == sorted(_NAMES)
        assert [archive.read("f", name) for name in _NAMES] == [name.encode() for name in _NAMES]
        assert len({archive.locate("f", name) for name in _NAMES}) == len(_NAMES)

    def test_folders_are_separate(self, archive: Archive) -> None:
        for folder in _PLACES:
            archive.write(folder, "a", folder.encode())
        for folder in _PLACES:
            assert archive.names(folder) == ["a"]
            assert archive.read(folder, "a") == folder.encode()
            archive.remove(folder, ["a"])
            assert archive.read(folder, "a") is None

    def test_one_remove_takes_many_names(self, archive: Archive) -> None:
        for name in ("0", "500", "1099", "kept"):
            archive.write("f", name, b"data")
        archive.remove("f", [str(n) for n in range(1100)])
        assert archive.names("f") == ["kept"]

    def test_a_reader_never_sees_half_a_write(self, archive: Archive) -> None:
        blobs = [bytes([n]) * 200_000 * (n + 1) for n in range(4)]

        def churn(number: int) -> None:
            for _ in range(5):
                archive.write("f", "n", blobs[number])
                assert archive.read("f", "n") in blobs

        _run_concurrently(len(blobs), churn)
