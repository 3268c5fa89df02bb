"""How runs that share workers are counted and repeated, on one host and on three."""

import pytest

from schedd.control.client import actions
from tests.engine.test_options import hosts, write  # noqa: F401  (a fixture)
from tests.simulation.runner import Behaviour
from tests.simulation.world import taking

SHARED = {"entrypoint": "app:main", "worker": "warm", "per_worker": 4}


@pytest.fixture
def fleet(hosts):  # noqa: F811
    return hosts


def enqueue(host, count, job="work"):
    arguments = {"job": job, "items": [str(number) for number in range(count)]}
    return host.report(actions.call_by_name, "enqueue_with", arguments)["first"]


@pytest.mark.parametrize(
    ("keys", "most"),
    [({}, 4), ({"concurrency": 10}, 10), ({"concurrency": 3}, 3), ({"lock": "a"}, 1)],
)
def test_limits_count_runs(world, fleet, keys, most):
    write(fleet, **SHARED, **keys)
    world.behave = lambda process: Behaviour(5 + process.data % 3)
    enqueue(fleet[0], 24)
    assert world.tasks.wait(lambda: len(world.starts) == 24, world.now + 200)
    world.run_for(8)
    assert sorted(it.data for it in world.starts) == list(range(24))
    spans = [(it.started, it.started + 4.99 + it.data % 3) for it in world.starts]
    assert max(sum(began <= at < end for began, end in spans) for at, _ in spans) == most


def test_max_running_counts_workers(world):
    host = world.add_host(max_running=2)
    host.write("other")
    write([host], **SHARED, concurrency=100)
    world.behave = taking(10)
    enqueue(host, 3)
    world.run_for(1)
    enqueue(host, 1, "other")
    world.run_for(1)
    enqueue(host, 20)
    world.run_for(1)
    assert [it.job for it in world.starts] == ["work"] * 3 + ["other", "work"]
    world.run_for(10)
    assert len(world.starts) == 5 + 8


def test_an_interrupted_run_uses_no_retry_but_does_not_go_on_for_ever(world, fleet):
    write(fleet, **SHARED, retries=1, retry_delay=1)
    world.behave = lambda process: Behaviour(1, "interrupted" if process.attempt < 6 else "failed")
    enqueue(fleet[0], 1)
    world.run_for(20)
    assert len(world.starts) == 5 + 2
    world.starts.clear()
    world.behave = taking(1, "interrupted")
    enqueue(fleet[0], 1)
    world.run_for(40)
    assert len(world.starts) == 22


def test_an_interrupted_slot_does_not_start_again(world):
    host = world.add_host()
    world.behave = taking(1, "interrupted")
    write([host], **SHARED, schedule="1 12 * * *")
    world.run_for(200)
    assert len(world.starts) == 1


def test_an_armed_slot_keeps_no_worker_from_a_run_that_waits(world):
    host = world.add_host(max_running=1)
    world.behave = taking(9.4)
    keys = {"entrypoint": "tasks:work", "worker": "warm", "concurrency": 2, "per_worker": 2}
    host.write("shared", schedule="every 10s", **keys)
    host.write("other")
    host.call("trigger", "shared"), host.call("trigger", "other")
    host.run_to(11)
    assert host.started("other") == [9.9]
