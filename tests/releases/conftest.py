import pytest

from tests.cluster.conftest import group, server
from tests.releases.released import Released
from tests.support import scratch_folder

__all__ = ["group", "server"]


@pytest.fixture(scope="session")
def released():
    with scratch_folder() as folder:
        yield Released(folder)
