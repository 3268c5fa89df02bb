import pytest

from tests.cluster.servers import Server
from tests.simulation.kinds import KINDS
from tests.support import scratch_folder


@pytest.fixture(scope="module")
def redis_server():
    with scratch_folder() as folder:
        server = Server(folder / "redis", "appendonly no")
        yield server
        server.close()


@pytest.fixture
def server(request, kind):
    """None for a kind of case that has one host, which then needs no Redis."""
    return request.getfixturevalue("redis_server") if KINDS[kind].is_cluster else None
