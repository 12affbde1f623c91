import secrets
import time
from contextlib import ExitStack, closing

import pytest

from tests.support.api import serving
from threadkeep import Memory
from threadkeep.log.keys import Keys
from threadkeep.stores import open_storage


@pytest.fixture(scope="package")
def service(tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('served')}/chat.db"
    with serving(url) as (address, _), closing(open_storage(url)) as storage:
        yield address, Keys(storage.store, time.time)


@pytest.fixture(params=["embedded", "remote"])
def make_memory(request, service):
    """Each test has a tenant of its own at the one service."""
    with ExitStack() as stack:

        def make(**options):
            if request.param == "embedded":
                return stack.enter_context(Memory("memory://", **options))
            address, keys = service
            key = keys.create(secrets.token_hex(8))
            return stack.enter_context(Memory(address, api_key=key, **options))

        yield make


@pytest.fixture
def memory(make_memory):
    return make_memory()


@pytest.fixture
def chat(memory):
    return memory.conversation("chat")
