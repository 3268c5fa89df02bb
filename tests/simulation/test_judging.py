"""The simulation can fail: each test here breaks the engine, and the drawn cases find that."""

import pytest

from schedd.engine import capacity, registry
from schedd.engine.api import Engine
from schedd.runner.journal import Journal
from schedd.runner.protocol import VERSION, Snapshot
from schedd.store.runs import RunStore
from tests.simulation.cases import Case, draw_case
from tests.simulation.host import NOON
from tests.simulation.shrinking import check, failure_of, shrink


def first_failure(word):
    """Of the cases that every run of the tests plays. Those that mention the word most go first."""
    cases = sorted(map(draw_case, range(120)), key=lambda case: -str(case).count(word))
    return next((case, failure) for case in cases if (failure := failure_of(case)))


CRASH_AS_A_SLOT_STARTS = Case(
    start=NOON,
    hosts=1,
    settings={},
    behaviours={},
    steps=[
        (0, "write", "j1", {"schedule": "every 10s"}),
        (0, "approach", 10, -0.1),
        (0, "crash", "before commit", 1),
    ],
)


def test_a_crash_as_a_slot_starts_does_no_harm():
    check(CRASH_AS_A_SLOT_STARTS)


def test_without_the_stored_claim_that_start_is_in_no_history(monkeypatch):
    def without_claims(store, read=RunStore.active):
        return [run for run in read(store) if (run.state, run.trigger) != ("claimed", "schedule")]

    monkeypatch.setattr(RunStore, "active", without_claims)
    assert failure_of(CRASH_AS_A_SLOT_STARTS).rule == "every attempt is in the history"


def test_without_the_runner_s_word_that_slot_starts_twice(monkeypatch):
    monkeypatch.setattr(Journal, "snapshot", lambda journal: Snapshot(VERSION, [], [], True))
    assert failure_of(CRASH_AS_A_SLOT_STARTS).rule == "never twice"


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_it_finds_slots_that_no_longer_overlap_once_they_have_waited(monkeypatch):
    monkeypatch.setattr(capacity, "overlapping_triggers", lambda engine, job: [])
    assert first_failure("allow")[1].rule == "what may start does start"


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_it_finds_runs_that_outlive_their_job(monkeypatch):
    monkeypatch.setattr(registry, "_ENDED_BY_REMOVAL", ["boot"])
    assert first_failure("remove")[1].rule == "the history is right"


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_it_finds_a_broken_chain_and_shrinks_the_case(monkeypatch):
    monkeypatch.setattr(Engine, "relate", lambda engine, related, conflicted: None)
    case, failure = first_failure("depends_on")
    assert failure.rule == "dependency runs appear"
    shortest = shrink(case, failure.rule, most_tries=60)
    assert len(shortest.steps) < len(case.steps)
    assert eval(str(shortest)) == shortest
