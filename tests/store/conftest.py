from contextlib import closing

import pytest

from schedd.runner import protocol
from schedd.store.database import Database
from schedd.store.runs import RunStore
from tests.engine.conftest import host, world

__all__ = ["host", "world"]


@pytest.fixture
def store(tmp_path):
    with closing(Database(tmp_path / "schedd.db", writer=True)) as database:
        yield RunStore(database)


@pytest.fixture
def returning(world):
    """Have each simulated run return a text of the length that a function of its id gives."""
    real = protocol.AttemptResult

    def use(length_of):
        def result(run, *fields, **named):
            return real(run, *fields, **named)._replace(result=f'"{"r" * length_of(run)}"')

        world.patch.setattr(protocol, "AttemptResult", result)

    return use
