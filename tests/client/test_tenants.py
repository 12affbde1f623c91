"""Which tenants `export` reads and `restore` writes."""

import time
from contextlib import closing

import pytest

from tests.client.talk import user
from tests.fixtures import tenants
from tests.support.api import KEY, serving
from threadkeep import Conflict, Memory
from threadkeep.log.keys import Keys
from threadkeep.stores import open_storage
from threadkeep.stores.memory import MemoryStore

ALL = tenants.TALKING + tenants.REMEMBERING


def exported(store, *ids, tenant=None, **options):
    with Memory(store, tenant=tenant, worker=False) as memory:
        return list(memory.export(*ids, **options))


@pytest.fixture
def store():
    tenants.write(store := MemoryStore())
    return store


def test_a_memory_with_no_tenant_exports_and_restores_them_all(store):
    with Memory(target := MemoryStore()) as memory:
        for line in exported(store):
            memory.restore(line)
        memory.drain()

    assert [tenants.held(target, name) for name in ALL] == [*map(tenants.written, ALL)]


@pytest.mark.parametrize(
    ("ids", "options", "tenant"),
    [
        ((), {"tenant": "acme"}, "acme"),
        ((), {"user_id": "ada"}, "default"),
        (["chat"], {}, "default"),
    ],
)
def test_a_selection_stays_in_one_tenant_and_can_be_restored_to_any(store, ids, options, tenant):
    with Memory(store, tenant="new", worker=False) as memory:
        for line in exported(store, *ids, **options):
            memory.restore(line)

    assert tenants.held(store, "new") == tenants.written(tenant)[: 1 if ids else 2]


def test_a_line_that_names_its_tenant_goes_to_no_other(store):
    lines, target = exported(store), MemoryStore()
    with (
        serving("memory://") as (address, _),
        Memory(address, api_key=KEY) as service,
        Memory(target, tenant="acme", worker=False) as acme,
    ):
        for line in lines:
            with pytest.raises(Conflict, match="belongs to tenant"):
                service.restore(line)
            if line.get("tenant") == "acme":
                acme.restore(line)
            else:
                with pytest.raises(Conflict, match="belongs to tenant"):
                    acme.restore(line)
        assert list(service.export()) == []

    assert {line["tenant"] for line in exported(target)} == {"acme"}
    assert tenants.held(target, "acme") == tenants.written("acme")


def test_a_key_gives_the_name_of_a_tenant_that_has_only_memories(store):
    Keys(store, time.time).create(tenants.REMEMBERING[-1])

    assert {line["tenant"] for line in exported(store)} == set(ALL)


def test_a_store_that_cannot_list_its_tenants_says_what_the_export_may_lack(monkeypatch, store):
    monkeypatch.delattr(MemoryStore, "partition_roots")
    Keys(store, time.time).create("acme")

    with pytest.warns(UserWarning, match="cannot list its tenants"):
        lines = exported(store)

    assert {line["tenant"] for line in lines} == {"acme", "default"}
    assert len(exported(store, tenant="notes")) == 1


def test_tenants_under_another_prefix_are_not_found(aws_url):
    prefixes = {"": "one", "a": "two", "a%23b": "three"}
    for prefix, tenant in prefixes.items():
        with Memory(f"{aws_url}&prefix={prefix}", tenant=tenant, worker=False) as memory:
            memory.conversation("chat").append(user("Hi"))

    for prefix, tenant in prefixes.items():
        with closing(open_storage(f"{aws_url}&prefix={prefix}")) as storage:
            assert storage.store.partition_roots() == {tenant}


def test_a_partly_imported_conversation_does_not_keep_the_others_out():
    with Memory("memory://", worker=False) as memory:
        memory.conversation("z").append(user("Hi"))
        [line] = memory.export()
        memory.restore(line | {"id": "a", "end": None})
        lines = memory.export()

        assert next(lines)["id"] == "z"
        with pytest.raises(Conflict, match=r"'a' .*partly imported"):
            next(lines)
