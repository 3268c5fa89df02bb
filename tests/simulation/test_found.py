"""Faults that drawn cases have found in a cluster, each cut down to its cause."""

import pytest

from tests.simulation.cases import Case
from tests.simulation.host import NOON
from tests.simulation.player import play

pytestmark = pytest.mark.slow


def test_a_child_follows_a_host_s_own_enqueued_run_that_redis_has_lost(redis_server):
    steps = [
        (0, "write", "j1", {}),
        (0, "write", "j2", {"depends_on": ["j1"]}),
        (0, "enqueue", "j1", {}),
        (0, "pass_time", 1.2),
        (0, "restart_redis_empty"),
        (0, "pass_time", 11.7),
    ]
    counts = play(Case(NOON, 2, {}, {"j1": [(3.1, "succeeded", None)]}, steps), redis_server)
    assert counts["attempts"] == 2


def test_a_host_whose_result_is_refused_shows_the_flow_that_took_its_place(redis_server):
    steps = [
        (0, "write", "j1", {"concurrency": 3}),
        (0, "write", "j2", {"depends_on": ["j1"]}),
        (0, "enqueue", "j1", {"count": 4}),
        (0, "pass_time", 2.2),
        (1, "cut_off"),
        (0, "pass_time", 11.7),
    ]
    play(Case(NOON, 2, {}, {"j1": [(3.1, "bad_result", None)]}, steps), redis_server)


def test_a_rate_limit_counts_from_the_start_that_follows_a_slow_condition(redis_server):
    steps = [
        (0, "write", "j1", {"rate_limit": "1/5s", "only_if": "true"}),
        (0, "enqueue", "j1", {"count": 4}),
        (0, "pass_time", 20),
    ]
    answers = [(3.1, "succeeded"), (0.003, "succeeded")]
    play(Case(NOON, 2, {}, {"only_if": answers}, steps), redis_server)


def test_slots_are_recorded_if_their_schedule_is_changed_while_all_hosts_are_down(redis_server):
    steps = [
        (0, "write", "j1", {"schedule": "every 10s"}),
        (0, "pass_time", 20),
        (0, "stop"),
        (1, "stop"),
        (0, "pass_time", 31.3),
        (0, "edit", "j1", {"schedule": "every 47s"}),
        (0, "pass_time", 20),
    ]
    play(Case(NOON, 2, {}, {}, steps), redis_server)
