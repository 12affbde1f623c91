"""Ids are unique and lasting, and finding one does not take a search."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.openai_api.support import add, assert_valid, create, ids, listed, said, texts
from tests.support.api import Api
from tests.support.dump import RecordingStorage
from threadkeep.log.snapshot import Snapshot
from threadkeep.operations.openai.ids import LedgerSweeper
from threadkeep.worker.summary_writer import SummaryWriter
from threadkeep.worker.worker import Worker

supplied_or_not = pytest.mark.parametrize("supplied", [True, False], ids=["supplied", "assigned"])


def numbered(count, supplied):
    return [said(str(n), id=f"msg_{n}") if supplied else said(str(n)) for n in range(count)]


def test_a_repeated_id_stays_with_its_first_item_and_the_placeholder_with_none(api):
    sent = [said(str(n), id=id) for n, id in enumerate(["msg_a", "__fake_id__", "msg_a"] * 2)]
    chat = create(api, sent[:3], policy={"max_tokens": 600})
    chat.talk(10)
    chat.append(sent[3:])

    items = listed(api.another().chat(chat.id), order="desc", limit=1)[::-1]

    assert_valid(items)
    assert items[0]["id"] == "msg_a"
    assert "__fake_id__" not in ids(items)
    assert items == listed(chat)
    assert chat.history()[:3] + chat.history()[-3:] == sent


def test_an_id_that_no_url_could_name_is_replaced(api):
    sent = ["msg_a?b", "msg_a/b", "msg_a%41", ".."]
    chat = create(api, [said("hi", id=id) for id in sent])

    assert len(set(ids(listed(chat))) - set(sent)) == len(sent)


def test_processes_that_add_at_once_agree_on_who_has_each_id(api):
    id = create(api).id

    def add_all(chat):
        return [item for sent in numbered(20, True) for item in add(chat, [sent])]

    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(add_all, [api.another().chat(id) for _ in range(4)])
    added = [item for answer in answers for item in answer]

    assert_valid(added)
    assert set(ids(numbered(20, True))) < set(ids(added))
    assert sorted(added, key=str) == sorted(listed(api.chat(id)), key=str)


def test_deleting_the_first_holder_of_an_id_renames_no_other_item(api):
    chat = create(api, [said("a", id="msg_a"), said("b"), said("c", id="msg_a")])
    before = listed(chat)

    chat.ok("DELETE", "/items/msg_a")

    assert listed(api.another().chat(chat.id), after="msg_a") == before[1:]
    assert chat.send("DELETE", "/items/msg_a").status == 404


@supplied_or_not
def test_a_popped_item_can_be_put_back(api, supplied):
    chat = create(api, numbered(2, supplied))
    popped = listed(chat)[-1]
    chat.ok("DELETE", f"/items/{popped['id']}")

    [restored] = add(chat, [popped])

    assert (restored["id"] == popped["id"]) == supplied
    assert chat.ok("GET", f"/items/{restored['id']}") == restored == listed(chat)[-1]


@supplied_or_not
@pytest.mark.parametrize("route", ["items", "messages"])
def test_a_cursor_outlives_compaction_its_own_item_and_the_process(api, supplied, route):
    chat = create(api, policy={"max_tokens": 600})
    chat.append(numbered(9, supplied))
    before = listed(chat)
    cursor = before[4]["id"]

    chat.ok("DELETE", f"/items/{cursor}" if route == "items" else "/messages/5")
    chat.talk(10)
    api.wait(1000)

    later = api.another().chat(chat.id)
    assert later.status()["archived_through"] > 9
    assert listed(later, after=cursor)[:4] == before[5:]
    assert listed(later, after=cursor, order="desc") == before[3::-1]
    assert later.send("GET", f"/items/{cursor}").status == 404


@supplied_or_not
def test_an_id_means_nothing_in_another_conversation_or_in_a_namesake(api, supplied):
    old = create(api, numbered(1, supplied), id="chat")
    [id] = ids(listed(old))
    old.ok("DELETE")
    api.wait(1)

    for chat in (create(api, [said("new")], id="chat"), create(api, [said("new")])):
        assert chat.send("DELETE", f"/items/{id}").status == 404
        assert chat.send("GET", "/items", query={"after": id}).status == 404
        assert texts(listed(chat)) == ["new"]


def test_the_sweeper_leaves_nothing_of_an_erased_conversations_ids_and_spares_its_namesakes():
    api = Api(RecordingStorage())
    api.worker = Worker(
        api.service, SummaryWriter(None, has_default_model=False), [LedgerSweeper()]
    )
    create(api, numbered(2, True), id="chat").ok("DELETE")
    chat = create(api, numbered(2, True), id="chat")

    def ledger_rows():
        api.wait(1000)
        return [name for name in api.storage.rows() if "item-ids" in name]

    assert len(ledger_rows()) == 1
    assert "msg_" not in str([row for name, row in api.storage.rows().items() if "ids" in name])
    chat.ok("DELETE")
    assert ledger_rows() == []


@supplied_or_not
@pytest.mark.parametrize("order", ["asc", "desc"])
def test_paging_through_ten_thousand_items_reads_each_a_few_times(
    api, monkeypatch, supplied, order
):
    sent = numbered(10_000, supplied)
    chat = create(api)
    for start in range(0, len(sent), 500):
        chat.append(sent[start : start + 500])
        api.work()
    reads, entries = Counter(), Snapshot.entries

    def counted(*arguments, **options):
        for entry in entries(*arguments, **options):
            reads[entry.seq] += 1
            yield entry

    monkeypatch.setattr(Snapshot, "entries", counted)
    items, query = [], {"order": order}
    for number in range(500):
        # Now and then a page comes from a new process, which remembers nothing.
        chat = chat if number % 50 else api.another().chat(chat.id)
        page = chat.ok("GET", "/items", query=query)
        items, query["after"] = items + page["data"], page["last_id"]

    assert not page["has_more"]
    assert texts(items if order == "asc" else items[::-1]) == [str(n) for n in range(10_000)]
    assert not supplied or set(ids(items)) == set(ids(sent))
    assert reads.total() < 25_000
