import pytest

from tests.engine.world import World


@pytest.fixture
def world(tmp_path):
    """Half a second after noon. Unless a test says otherwise, each attempt takes half a second."""
    world = World(tmp_path, max_running=5, locks={"pair": 2})
    yield world
    world.database.close()
