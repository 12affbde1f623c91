"""What one compactor does while a model is slow, or another compactor is waiting for it."""

import pytest

from tests.aws.conversation import Chat
from tests.aws.test_handlers import in_table
from tests.support.model import failure, markers_of
from tests.support.waiting import until
from threadkeep.core import names
from threadkeep.settings import Settings
from threadkeep.wiring import open_service
from threadkeep.worker.lease import Lease


@pytest.fixture
def stack(deploy_stack, model):
    return deploy_stack(model_url=model.url)


@pytest.fixture
def rival(stack):
    """Another compactor's claim on the conversation."""
    return Lease(open_service(Settings(stack.url)), names.log_name("default", "parcels"))


def test_a_job_waits_for_the_one_that_is_running_and_then_does_its_work(stack, model, rival):
    chat = Chat(stack)
    chat.append(10)
    stack.dispatch()
    stack.erase()
    for _ in range(2):
        rival.release()
        assert rival.take(lambda: False)
        assert stack.compact() == 1
    assert model.requests == []

    rival.release()
    stack.dispatch()
    stack.advance(11)
    stack.pump()
    assert chat.status()["compaction"]["summarised_through"] > 0
    assert not [item for item in stack.items() if "w" in item and "t" not in item]


def test_a_job_keeps_others_out_for_as_long_as_its_model_takes(stack, model, rival):
    taken = []

    def lease():
        return [item for item in stack.items() if item["k"]["S"] == "lease"]

    def slow(request):
        before = lease()
        stack.advance(50)
        until(lambda: lease() != before)
        taken.append(rival.take(lambda: False))
        return markers_of(request)

    model.script.append(slow)
    Chat(stack).append(10)
    stack.pump()
    assert taken == [False]
    assert rival.take(lambda: False)


def test_an_erase_does_not_wait_for_another_jobs_model(stack, rival):
    chat = Chat(stack)
    chat.append()
    stack.pump()
    chat.call("DELETE")
    stack.dispatch()
    assert rival.take(lambda: False)
    stack.erase()
    assert b"left the depot" not in in_table(stack)


def test_a_throttled_model_is_retried_by_a_timer_and_not_by_sleeping_in_the_function(stack, model):
    chat = Chat(stack)
    chat.append(10)
    model.script.append(failure(429))
    stack.dispatch()
    stack.erase()
    stack.compact()
    assert len(model.requests) == 1
    assert chat.status()["archived_through"] > 0

    stack.advance(6)
    stack.pump()
    status = chat.status()
    assert status["compaction"]["summarised_through"] == status["archived_through"]
