import re
from statistics import mean

import pytest

from tests.search.support import HOUR, hits
from tests.support.shared import SHARED, json_lines

pytestmark = pytest.mark.shared


@pytest.mark.parametrize(("embeds", "least"), [(False, 0.90), (True, 0.93)])
def test_most_of_the_evidence_is_within_2000_tokens(make_api, monkeypatch, embeds, least):
    from benchmarks import locomo, recall

    monkeypatch.setenv("THREADKEEP_EMBEDDING_MODEL", recall.MINILM if embeds else "")
    api, shares = make_api(), []
    for sample in locomo.read(SHARED / "data"):
        shares += recall.recalls(api, sample, recall.load(api, sample, "name"), 200)

    assert mean(shares) >= least


def test_every_identifier_in_an_archived_tool_result_is_found(api):
    transcripts, wanted = json_lines("agent-transcripts.jsonl"), set()
    for transcript in transcripts:
        chat = api.chat(transcript["id"])
        chat.append([*transcript["messages"], {"role": "user", "content": "Bye"}], user_id="ada")
        chat.ok("POST", "/compact")
        api.wait(HOUR)
        archived = chat.status()["archived_through"]
        for record in chat.records(role="tool"):
            assert record["seq"] <= archived
            wanted |= set(re.findall(r"#W\d{7}|\b[A-Z]{3}\d{3}\b", str(record["message"])))

    assert len(wanted) > 100
    assert [
        code for code in wanted if code not in hits(api, f"What about {code}?")[0]["text"]
    ] == []
