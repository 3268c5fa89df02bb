"""The batches in which a warm worker takes a step's items."""

from collections import Counter

import pytest

from schedd.store.runs import RunStore
from tests.simulation.runner import Behaviour

COUNT = 300
WARM = {"entrypoint": "tasks:each", "worker": "warm", "for_each": "list"}


@pytest.fixture(autouse=True)
def quick_items(world):
    def behave(process):
        if process.job == "etl:list":
            return Behaviour(1, result=[[process.flow, n] for n in range(COUNT)])
        return Behaviour(0.001, result=process.data)

    world.behave = behave


def write(host, each, **keys):
    host.write("etl", steps={"list": {}, "each": each, "join": {}}, **keys)
    host.run_for(0.1)


def starts(world, step):
    return [process for process in world.starts if process.job == f"etl:{step}"]


def assert_joined(world, *flows):
    results = [process.inputs["results"]["each"] for process in starts(world, "join")]
    assert results == [[[str(flow), n] for n in range(COUNT)] for flow in flows]


def test_items_share_batches_but_only_within_their_flow(world, host):
    write(host, WARM | {"concurrency": 1}, concurrency=2)
    flows = host.enqueue("etl"), host.enqueue("etl")
    host.run_for(10)
    items = starts(world, "each")
    assert len(items) == 2 * COUNT
    assert len({process.pid for process in items}) < COUNT / 5
    for process in items:
        assert process.flow == process.data[0] == process.inputs["results"]["list"][0][0]
    assert_joined(world, *flows)


def test_a_flow_that_began_with_a_command_gets_no_batches(world, host):
    write(host, WARM)
    host.enqueue("etl")
    host.run_for(10)
    write(host, {"for_each": "list"})
    host.enqueue("etl")
    host.run_for(0.5)
    write(host, WARM)
    host.run_for(10)
    commands = starts(world, "each")[COUNT:]
    assert not any("warm" in process.spec for process in commands)
    assert len({process.pid for process in commands}) == COUNT


def test_a_lost_batch_is_repeated_only_when_someone_asks(world, host):
    write(host, WARM)
    flow = host.enqueue("etl")
    host.run_for(1.1)
    host.kill_runners()
    host.run_for(10)
    lost = {run["id"] for run in host.runs("etl:each", "lost")}
    assert len(lost) > 1
    assert host.run(flow)["state"] == "failed"
    assert set(Counter(process.run for process in starts(world, "each")).values()) == {1}
    host.call("retry", flow)
    host.run_for(10)
    assert {process.run for process in starts(world, "each") if process.attempt > 1} == lost
    assert_joined(world, flow)


def test_a_child_that_lags_reads_only_the_run_that_it_starts(world, host):
    sizes, ready = [], RunStore.ready

    def spy(store, job, *rest):
        runs = ready(store, job, *rest)
        sizes.extend([len(runs)] * (job == "child"))
        return runs

    world.patch.setattr(RunStore, "ready", spy)
    host.write("parent", entrypoint="tasks:parent", worker="warm", concurrency=4)
    host.write("child", entrypoint="tasks:child", worker="warm", depends_on="parent")
    host.run_for(0.1)
    host.enqueue("parent", 50)
    host.run_for(10)
    assert len(host.runs("child", "succeeded")) == 50
    assert max(sizes) == 1
