"""A conversation's status, `redrive` and the worker agree on whether work is pending."""

import pytest

from tests.support.model import failure, markers_of
from threadkeep.core import limits, names
from threadkeep.log.keys import Principal

SUMMARIZE = {"strategy": "summarize", "max_tokens": 2000}


def requeued(api):
    return api.ok("POST", "/v1/redrive")["requeued"]


def state(chat):
    return chat.status()["compaction"]["state"]


def lose_wake_ups(api):
    for wake in api.storage.store.due(api.clock() + 2 * limits.IDLE_SECONDS, 1000):
        api.storage.store.settle(wake)


@pytest.mark.parametrize("strategy", ["trim_last", "trim_first", "none"])
def test_a_failed_summary_is_pending_only_while_the_policy_summarises(model, chat, strategy):
    model.default = failure(401)
    chat.talk(18, policy=SUMMARIZE)
    assert state(chat) == "failing"

    chat.ok("POST", body={"policy": {"strategy": strategy}})
    chat.api.work()
    assert (state(chat), requeued(chat.api)) == ("idle", 0)

    model.default = markers_of
    chat.ok("POST", body={"policy": SUMMARIZE})
    chat.api.wait(900)
    assert chat.status()["summary"].startswith("SCRIPTED SUMMARY")
    assert (state(chat), requeued(chat.api)) == ("idle", 0)


CHANGES = {
    "nothing": (lambda chat: None, []),
    "full window": (lambda chat: chat.talk(60, work=False), ["compact"]),
    "compact now": (lambda chat: chat.ok("POST", "/compact"), ["compact"]),
    "erased message": (lambda chat: chat.ok("DELETE", "/messages/1"), ["erase"]),
}


@pytest.mark.parametrize("strategy", ["smart", "summarize", "trim_last"])
@pytest.mark.parametrize("change", CHANGES)
def test_redrive_requeues_what_the_status_shows_and_one_job_ends_it(model, chat, strategy, change):
    chat.talk(3, policy={"strategy": strategy, "max_tokens": 2000})
    make, expected = CHANGES[change]
    make(chat)
    lose_wake_ups(chat.api)

    assert chat.status()["compaction"]["pending"] == expected
    assert requeued(chat.api) == len(expected)
    chat.api.work()
    assert (state(chat), requeued(chat.api)) == ("idle", 0)


def test_a_summary_stays_pending_for_a_process_that_has_a_compactor(make_api):
    def broken(request):
        raise RuntimeError

    first = make_api(compactor=broken)
    first.chat().talk(18, policy=SUMMARIZE)

    without = first.another()
    assert requeued(without) == 1
    without.work()
    assert state(without.chat()) == "failing"

    working = first.another(compactor=lambda request: "A summary.")
    assert requeued(working) == 1
    working.work()
    assert (state(without.chat()), requeued(without)) == ("idle", 0)


@pytest.mark.parametrize("tenant", ["acme", "Acme & Co"])
def test_the_directory_names_each_log_once(api, tenant):
    ids = ["a", "a-b", "not plain"]
    for id in ids:
        api.chat(id, Principal(tenant)).talk(1, user_id="ada")
    reused = api.chat("a", Principal(tenant))
    reused.ok("DELETE")
    reused.talk(1, user_id="ada", work=False)

    expected = sorted(names.log_name(tenant, id) for id in ids)
    for owner in (names.slug(tenant), names.user_name(names.slug(tenant), "ada")):
        assert sorted(api.service.directory.logs(owner)) == expected
