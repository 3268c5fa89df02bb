"""In a cluster, "after each run" counts from the last run on any host. The clock is simulated."""

from itertools import pairwise

import pytest

from schedd.config.job_file import build_job
from schedd.config.problems import ConfigError
from schedd.config.settings import Settings
from tests.simulation.network import Network
from tests.simulation.world import World, taking

pytestmark = pytest.mark.slow


@pytest.fixture
def world(scratch, server):
    with World(scratch) as world:
        world.network = Network(world, server)
        for name in "ab":
            world.add_host(name, cluster={"url": world.network.url, "host": name, "lease": 10})
        world.run_for(3)
        for host in world.hosts:  # as a deployment does, one after the other
            host.write("j", schedule="8s after each run")
            world.run_for(2.5)
        yield world


def waits(starts):
    return [later.began - earlier.ends for earlier, later in pairwise(starts)]


@pytest.mark.parametrize("seconds", [0.01, 7.9, 15.8, 16.1, 30])
def test_runs_of_any_length_are_a_wait_apart_and_nothing_is_skipped(world, seconds):
    world.behave = taking(seconds)
    world.run_for(4 * (seconds + 9))
    assert len(world.starts) >= 4
    assert all(8 <= wait <= 9 for wait in waits(world.starts))
    for host in world.hosts:
        assert {run["state"] for run in host.runs()} <= {"succeeded", "running"}


def test_a_manual_run_on_one_host_counts_on_the_other(world):
    a, b = world.hosts
    world.behave = taking(20)
    a.call("trigger", "j")
    world.run_for(22)
    a.stop()
    world.run_for(10)
    assert [it.host for it in world.starts] == [a, b]
    assert 8 <= waits(world.starts)[0] <= 9


@pytest.mark.parametrize("accident", ["cut_power", "stop"])
def test_another_host_goes_on_when_the_one_with_the_run_is_gone(world, accident):
    world.behave = taking(5)
    world.run_for(5)
    [first] = world.starts
    getattr(first.host, accident)()
    world.run_for(70)
    later = world.starts[1:]
    assert len(later) >= 3 and first.host not in {it.host for it in later}
    assert all(8 <= wait <= 9 for wait in waits(later))
    first.host.start()
    world.run_for(40)
    *usual, longest = sorted(waits(world.starts[1:]))  # it may report the run that it lost
    assert all(8 <= wait <= 9 for wait in usual) and longest <= 18


def test_it_goes_on_after_an_outage_of_redis(world):
    world.behave = taking(1)
    world.run_for(6)
    world.network.cut_off.update(world.hosts)
    world.run_for(40)
    before = len(world.starts)
    world.network.cut_off.clear()
    world.run_for(40)
    assert len(world.starts) >= before + 3
    assert min(waits(world.starts)) >= 8


def test_several_runs_at_once_are_refused():
    table = {"command": "true", "schedule": "8s after each run", "concurrency": 2}
    settings = Settings({"_cluster": {"url": "redis://localhost"}})
    with pytest.raises(ConfigError, match="one run at a time"):
        build_job("j", "/j.toml", table, settings)
    assert build_job("j", "/j.toml", table | {"run_on": "all"}, settings).concurrency == 2
