import pytest

from tests.engine.flows import Work
from tests.simulation.world import World


@pytest.fixture
def world(scratch):
    """Half a second after noon. Unless a test says otherwise, each attempt takes half a second."""
    with World(scratch) as world:
        yield world


@pytest.fixture
def host(world):
    return world.add_host(max_running=5, locks={"pair": 2})


@pytest.fixture
def work(world):
    world.behave = Work()
    return world.behave
