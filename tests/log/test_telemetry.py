"""Logs and spans say what happened by seq and count, never by text."""

import logging

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.histories import user

SUMMARIZE = {"strategy": "summarize", "max_tokens": 2000}


def test_a_request_id_follows_a_turn_into_its_compaction_in_another_process(model, chat, caplog):
    caplog.set_level(logging.INFO, "threadkeep")
    chat.talk(20, policy=SUMMARIZE, work=False)

    chat.api.another().work()

    steps = {record.getMessage(): record for record in caplog.records}
    assert steps["compaction"].request_id == steps["append"].request_id == "r1"
    assert steps["compaction"].subject == steps["append"].subject
    assert steps["compaction"].evicted == f"1-{chat.status()['archived_through']}"
    assert steps["compaction"].model_tokens == 100


def test_spans_and_logs_hold_no_text_even_when_things_go_wrong(make_api, caplog, monkeypatch):
    def leaky(request):
        raise ValueError(request.transcript)

    caplog.set_level(logging.INFO)
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer", provider.get_tracer)
    api = make_api(compactor=leaky)
    chat = api.chat("FACT-id")
    chat.talk(20, policy=SUMMARIZE, user_id="FACT-user")
    report = chat.context()["report"]
    chat.send("POST", "/messages", {"messages": [{"role": "FACT-role", "content": "FACT"}]})
    monkeypatch.setattr(api.storage.store, "insert", lambda *row, **options: leaky(row))

    assert chat.send("POST", "/messages", {"messages": [user("FACT")]}).status == 500

    spans = exporter.get_finished_spans()
    context = next(span.attributes for span in spans if span.name == "threadkeep.get_context")
    assert context["threadkeep.kept"] == "{first}-{last}".format(**report["kept"][0])
    assert [span.status.is_ok for span in spans[-2:]] == [False, False]
    assert "FACT" not in repr([span.to_json() for span in spans])
    assert "FACT" not in repr([vars(record) for record in caplog.records])
