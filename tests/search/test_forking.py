import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.search.forks import in_child
from tests.search.support import say, texts, watched
from tests.support.api import Api
from tests.support.dump import RecordingStorage


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_in_the_middle_of_another_threads_search_can_search():
    reached, resume = threading.Event(), threading.Event()

    def pause_once():
        if not reached.is_set():
            reached.set()
            resume.wait()

    api = Api(RecordingStorage())
    say(api, "chat", "I grow tulips.")
    process = watched(api, pause_once)

    with ThreadPoolExecutor(1) as pool:
        searching = pool.submit(texts, process, "tulips")
        reached.wait()
        try:
            assert in_child(lambda: texts(process, "tulips")) == ["I grow tulips."]
        finally:
            resume.set()
    assert searching.result() == ["I grow tulips."]
