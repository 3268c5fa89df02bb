"""Enqueues in quick succession share exchanges, and no other waits. The clock is simulated."""

import pytest

from tests.simulation.network import Network
from tests.simulation.world import World, taking

pytestmark = pytest.mark.slow


@pytest.fixture
def world(scratch, server):
    """Host a only adds runs of j, and host b runs them."""
    with World(scratch) as world:
        world.network = Network(world, server)
        for name in "ab":
            world.add_host(name, cluster={"url": world.network.url, "host": name})
        world.behave = taking(0.1)
        world.hosts[1].write("j")
        world.run_for(3)
        yield world


def enqueue_quickly(world, count):
    for number in range(count):
        world.hosts[0].enqueue("j", data=str(number))
        world.run_for(0.001)


def queued(server):
    return server.client.zcard(*server.client.keys("*:queue:j"))


def test_a_stream_of_runs_reaches_redis_in_few_exchanges(world, server):
    world.hosts[1].call("pause", "j")
    world.run_for(2)
    before = world.network.additions
    enqueue_quickly(world, 50)
    world.run_for(0.02)
    assert queued(server) == 50
    assert world.network.additions - before <= 10


def test_a_host_that_stops_first_passes_on_what_it_has_gathered(world):
    enqueue_quickly(world, 3)
    world.hosts[0].stop()
    world.run_for(2)
    assert len(world.starts) == 3


def test_a_run_that_this_host_can_start_does_not_wait_for_others(world):
    a = world.hosts[0]
    a.write("own")
    world.run_for(2)

    def delay():
        asked = world.now
        a.enqueue("own")
        world.run_for(2)
        return [start.began for start in world.starts if start.host is a][-1] - asked

    alone = delay()
    enqueue_quickly(world, 2)
    assert delay() == pytest.approx(alone, abs=0.002)
