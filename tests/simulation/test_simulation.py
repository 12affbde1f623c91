"""A short run of the simulation, and proof that it finds faults."""

import math
from dataclasses import replace

import pytest

from tests.simulation.run import simulate
from threadkeep.core import changes, limits
from threadkeep.log import journal
from threadkeep.log.service import Service
from threadkeep.worker import steps, sweep

without = changes.without


def erase_keeps_the_summary(head, *rest):
    return replace(without(head, *rest), summary=head.summary)


def erase_lets_a_compaction_in_flight_commit(head, *rest):
    return replace(without(head, *rest), generation=head.generation)


PLANTED = {
    "rows are freed with no grace": (sweep, "GRACE", 0),
    "a stalled writer does not look again": (journal, "_FRESH_SECONDS", math.inf),
    "a write that landed is repeated": (journal.Journal, "_was_stored", lambda *_: False),
    "idempotency keys are forgotten": (limits, "RECEIPTS", 1),
    "a late retry undoes an erase": (changes, "was_erased", lambda *_: False),
    "a failed append keeps its blob": (steps, "drop_unclaimed_spills", lambda chat: False),
    "nothing sweeps up after a stall": (Service, "sweep_later", lambda *_: None),
    "an erase keeps the summary": (changes, "without", erase_keeps_the_summary),
    "an erase is overtaken": (changes, "without", erase_lets_a_compaction_in_flight_commit),
}


@pytest.mark.parametrize("first", range(0, 160, 40))
def test_no_interleaving_of_calls_and_faults_breaks_a_guarantee(first):
    for seed in range(first, first + 40):
        simulate(seed)


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_is_found(monkeypatch, name):
    monkeypatch.setattr(*PLANTED[name])
    seeds = range(7, 800, 8) if "blob" in name else range(400)  # Those seeds make many spills.

    with pytest.raises(AssertionError, match="seed"):
        any(simulate(seed) for seed in seeds)
