"""Produces the functions' logs, metrics and traces from what `telemetry.step` records."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from aws_lambda_powertools import Tracer
from aws_lambda_powertools.logging.formatter import LambdaPowertoolsFormatter
from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

from threadkeep import telemetry
from threadkeep.core.errors import describe
from threadkeep.telemetry import Facts

P = ParamSpec("P")
T = TypeVar("T")

_SUMMARISING = ("compaction", "catch_up")


def observed(handler: Callable[P, T]) -> Callable[P, T]:
    """Set up the process's logs, metrics and traces, and keep text out of what `handler` raises."""
    _log_as_json()
    telemetry.observers.append(partial(_measured, os.environ.get("THREADKEEP_STACK", "local")))
    if os.environ.get("THREADKEEP_TRACING") == "true":
        # Patching is off, because the X-Ray SDK's patches record libraries' error messages.
        telemetry.observers.append(partial(_traced, Tracer(auto_patch=False).provider))

    @wraps(handler)
    def guarded(*arguments: P.args, **named: P.kwargs) -> T:
        try:
            return handler(*arguments, **named)
        except Exception as error:
            # Lambda logs what is raised, and a library's own message may quote stored text.
            raise RuntimeError(describe(error)) from None

    return guarded


def _log_as_json() -> None:
    output = logging.StreamHandler(sys.stdout)
    output.setFormatter(LambdaPowertoolsFormatter(utc=True, use_rfc3339=True, location=None))
    output.addFilter(_redact_library_record)
    logging.root.handlers[:] = [output]
    telemetry.logger.setLevel(os.environ.get("THREADKEEP_LOG_LEVEL", "INFO"))


def _redact_library_record(record: logging.LogRecord) -> bool:
    """Reduce a library's log record to its file and line, since it may quote a request."""
    if record.name != telemetry.logger.name:
        place = f"{record.name} logged at {record.filename}:{record.lineno}"
        bare = logging.LogRecord(record.name, record.levelno, "", 0, place, None, None)
        record.__dict__ = vars(bare)
    return True


@contextmanager
def _measured(stack: str, name: str, facts: Facts) -> Iterator[None]:
    """Publish a step's metrics when it ends.

    The stack is the only dimension, because CloudWatch bills each value of a dimension as a metric.
    """
    yield
    if counts := _counts(name, facts):
        metrics = EphemeralMetrics(namespace="threadkeep")
        metrics.add_dimension("stack", stack)
        for metric, value in counts.items():
            metrics.add_metric(metric, MetricUnit.Count, value)
        metrics.flush_metrics()


def _counts(name: str, facts: Facts) -> dict[str, int]:
    counts = {
        "Compactions": int(name == "compaction"),
        "ModelTokens": int(facts.get("model_tokens", 0)),
        "LaggingContexts": int(facts.get("lagging", False)),
    }
    counts = {metric: value for metric, value in counts.items() if value}
    # A success counts as 0, so that the average is the share of attempts that failed.
    if name in _SUMMARISING and facts.keys() & {"summarised", "model_error"}:
        counts["SummaryFailures"] = int("model_error" in facts)
    if name == "extraction" and facts.keys() & {"extracted", "model_error"}:
        counts["ExtractionFailures"] = int("model_error" in facts)
    return counts


@contextmanager
def _traced(recorder: Any, name: str, facts: Facts) -> Iterator[None]:
    # The SDK's own context manager would record an exception's message.
    segment = recorder.begin_subsegment(name)
    try:
        yield
    finally:
        for key, value in facts.items():
            segment.put_annotation(key, value)
        if "error" in facts:
            segment.add_error_flag()
        recorder.end_subsegment()
