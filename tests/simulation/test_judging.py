"""The simulation can fail: each test here breaks the engine, and the model notices."""

import pytest

from schedd.engine.flows import listeners, progress, rounds
from schedd.model import Flow
from schedd.runner.journal import Journal
from schedd.runner.protocol import VERSION, Snapshot
from schedd.store import reader
from schedd.store.flows import FlowStore
from schedd.store.runs import RunStore
from tests.simulation import kinds
from tests.simulation.cases import Case
from tests.simulation.host import NOON
from tests.simulation.past_faults import FAULTS
from tests.simulation.shrinking import check, failure_of, shrink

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
@pytest.mark.parametrize(
    ("kind", "fault"), [pytest.param(it.kind, it, id=name) for name, it in FAULTS.items()]
)
def test_a_drawn_case_finds_a_past_fault(monkeypatch, kind, fault, server):
    case = kinds.case_of(kind, fault.seed)
    check(case, server)
    fault.put_back(monkeypatch)
    failure = failure_of(case, server)
    assert failure and failure.rule == fault.rule, "past_faults.py says how to find another seed"


@pytest.mark.slow
def test_it_shrinks_a_case_to_one_that_can_be_pasted(monkeypatch):
    fault = FAULTS["a_built_in_job_can_be_triggered"]
    fault.put_back(monkeypatch)
    shortest = shrink(kinds.case_of(fault.kind, fault.seed), fault.rule, most_tries=12)
    assert len(shortest.steps) < 5
    assert eval(str(shortest)) == shortest


def case_of(behaviours, *steps):
    return Case(NOON, 1, {}, behaviours, [(0, *step) for step in steps])


def never_independent(*fields):
    flow = Flow(*fields)
    flow.is_independent = False
    return flow


GOOD, BAD, SLOW = (1, "succeeded", 2), (1, "failed"), (25, "succeeded")
TWO_PARENTS = case_of(
    {"j1": [GOOD], "j2": [(12, "succeeded"), GOOD]},
    ("write", "j1", {"schedule": "every 10s"}),
    ("write", "j2", {"schedule": "every 10s"}),
    ("write", "j3", {"depends_on": ["j1", "j2"]}),
    ("pass_time", 45),
)
QUEUE_AND_SLOW_CHILD = case_of(
    {"j2": [SLOW]},
    ("write", "j1", {}),
    ("write", "j2", {"depends_on": ["j1"]}),
    ("enqueue", "j1", {"count": 4}),
    ("pass_time", 10),
)
CHILD_WAITS_AS_ITS_PARENT_FAILS = case_of(
    {"j1": [GOOD, BAD], "j3": [SLOW]},
    ("write", "j1", {}),
    ("write", "j2", {"depends_on": ["j1"], "lock": "single"}),
    ("write", "j3", {"lock": "single"}),
    *[("trigger", job) for job in ("j3", "j1", "j1")],
    ("pass_time", 30),
)
RETRY_OF_ONE_ITEM = case_of(
    {"a": [GOOD], "b": [GOOD, BAD, GOOD, GOOD]},
    ("write", "j1", {"steps": {"a": {}, "b": {"for_each": "a"}}}),
    ("trigger", "j1"),
    ("pass_time", 5),
    ("retry", "j1"),
    ("pass_time", 5),
)


@pytest.mark.parametrize(
    ("case", "owner", "name", "fault", "rule"),
    [
        (TWO_PARENTS, rounds, "_order", lambda *_: 0, "a join has the right slots"),
        (QUEUE_AND_SLOW_CHILD, listeners, "Flow", never_independent, "a step is not dropped"),
        (
            CHILD_WAITS_AS_ITS_PARENT_FAILS,
            progress,
            "_supersede",
            lambda *_: None,
            "a newer result supersedes",
        ),
        (
            CHILD_WAITS_AS_ITS_PARENT_FAILS,
            reader,
            "held_back",
            lambda *_: {},
            "a job that is held back shows",
        ),
        (RETRY_OF_ONE_ITEM, FlowStore, "items", lambda *_: [], "each item has one run"),
    ],
    ids=["out of step", "queue dropped", "stale child", "held back unseen", "item repeated"],
)
def test_it_finds_a_fault_of_flows(monkeypatch, case, owner, name, fault, rule):
    check(case)
    monkeypatch.setattr(owner, name, fault)
    assert failure_of(case).rule == rule
