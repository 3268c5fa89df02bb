import pytest

from schedd.config.job import FILE_KEYS
from schedd.control.operation import OPERATIONS
from schedd.daemon import requests  # noqa: F401 (it registers the last of the operations)
from tests.cluster.servers import Server
from tests.simulation import cases
from tests.simulation.drawn_waits import draw_waits
from tests.simulation.player import ClusterPlayer
from tests.simulation.shrinking import check
from tests.soak.sizes import size


def batches(count, length):
    """Ranges of seeds, as tests that can run side by side."""
    seeds = [range(first, first + length) for first in range(0, count, length)]
    return pytest.mark.parametrize("seeds", seeds, ids=lambda seeds: f"from {seeds.start}")


@pytest.fixture
def server(scratch):
    server = Server(scratch / "redis", "appendonly no")
    yield server
    server.close()


def test_each_key_is_drawn_or_cannot_affect_a_decision():
    listed = [
        *cases.DRAWN_KEYS | cases.STEP_KEYS,
        *cases.KEYS_OF_THE_PROCESS,
        *cases.KEYS_OF_ACCESS,
        *cases.DERIVED_KEYS,
        *cases.KEYS_OF_ALERTS,
        *cases.KEYS_OF_LOADING,
        *cases.KEYS_OF_EVENTS,
    ]
    assert sorted(listed) == sorted(FILE_KEYS), (
        "give a new key its place in cases.py and the models"
    )


def test_each_operation_is_drawn_or_only_reads():
    names = {operation.name for operation in OPERATIONS.values()}
    names -= cases.OPERATIONS_OF_EVENTS | cases.OPERATIONS_OF_DRAINS
    assert sorted([*cases.OPERATIONS, *cases.OPERATIONS_THAT_ONLY_READ]) == sorted(names)


def test_the_seeds_in_use_reach_every_key_and_step():
    drawn = [cases.draw_case(seed, hosts) for hosts in (1, 2) for seed in range(40)]
    drawn += map(cases.draw_flows, range(40))
    drawn += map(draw_waits, range(20))
    steps = [step for case in drawn for step in case.steps]
    written = {key for step in steps if step[1] == "write" for key in step[3]}
    assert written == {*cases.DRAWN_KEYS, *cases.DERIVED_KEYS}
    wanted = {*cases.STEPS, *cases.SINGLE_HOST_STEPS, *cases.CLUSTER_STEPS}
    assert {step for each in cases.OPERATIONS.values() for step in each} <= wanted
    assert wanted <= {step[1] for step in steps} <= set(dir(ClusterPlayer))


@pytest.mark.slow
@pytest.mark.timeout(1800)  # shrinking a failure takes minutes
@batches(size(60, 5000), 20)
def test_one_host_keeps_the_promises(seeds):
    for seed in seeds:
        check(cases.draw_case(seed))


@pytest.mark.slow
@pytest.mark.timeout(1800)  # shrinking a failure takes minutes
@batches(size(60, 5000), 20)
def test_one_host_carries_flows_on(seeds):
    for seed in seeds:
        check(cases.draw_flows(seed))


@pytest.mark.slow
@pytest.mark.timeout(1800)  # shrinking a failure takes minutes
@batches(size(20, 2000), 20)
def test_one_host_counts_from_runs_and_boots(seeds):
    for seed in seeds:
        check(draw_waits(seed))


@pytest.mark.slow
@pytest.mark.timeout(1800)  # shrinking a failure takes minutes
@batches(size(5, 500), 5)
def test_a_cluster_counts_from_runs_and_boots(server, seeds):
    for seed in seeds:
        check(draw_waits(seed, hosts=2 + seed % 2), server)


@pytest.mark.slow
@pytest.mark.timeout(1800)  # shrinking a failure takes minutes
@batches(size(40, 2000), 10)
def test_a_cluster_keeps_the_promises(server, seeds):
    for seed in seeds:
        check(cases.draw_case(seed, hosts=2 + seed % 2), server)


@pytest.mark.slow
@pytest.mark.timeout(1800)  # shrinking a failure takes minutes
@batches(size(10, 1000), 10)
def test_a_cluster_carries_flows_on(server, seeds):
    for seed in seeds:
        check(cases.draw_flows(seed, hosts=2 + seed % 2), server)
