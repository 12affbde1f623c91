import pytest

from tests.openai_api.support import add, create, ids, listed, said
from tests.search.test_damage import DAMAGE, LATER, found, spoil
from tests.support.api import Api
from tests.support.dump import RecordingStorage


@pytest.mark.parametrize("harm", (DAMAGE | LATER).values(), ids=DAMAGE | LATER)
@pytest.mark.parametrize("row", range(3))
def test_a_damaged_row_of_item_ids_is_made_again_from_the_log(row, harm):
    api = Api(RecordingStorage())
    chat = create(api)
    for number in range(3):
        add(chat, [said("hi", id=f"msg_{number}"), said("again", id="msg_0")])
    before = ids(listed(chat))

    spoil(api, "rows", found(api, "rows", "/item-ids ")[row], harm)

    for process in api.another(), api.another():
        assert ids(listed(process.chat(chat.id))) == before
    chat.ok("DELETE")
    api.work()
    assert not found(api, "rows", "/item-ids ")
