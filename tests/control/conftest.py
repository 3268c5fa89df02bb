from datetime import UTC, datetime

import pytest

from tests.simulation.runner import Behaviour
from tests.simulation.world import World


@pytest.fixture
def world(scratch):
    """Half a second after noon on Monday 2030-01-07. Each attempt takes half a second."""
    with World(scratch) as world:
        yield world


@pytest.fixture
def host(world):
    return world.add_host()


@pytest.fixture
def broken(world):
    """A set of the jobs that fail, or of a job and the day of its slot, such as ("a", 3)."""
    failing = set()

    def behave(process):
        day = process.slot and datetime.fromtimestamp(process.slot, UTC).day
        if failing & {process.job, (process.job, day)}:
            return Behaviour(0.5, output="the disk is on fire\n", exit_code=3)
        return Behaviour(0.5, result=[1, 2, 3] if process.job.endswith("list") else None)

    world.behave = behave
    return failing
