"""The drawn cases again, with drains among their steps and with the keys that hold alerts back."""

import random

import pytest

from tests.simulation import cases
from tests.simulation.shrinking import check
from tests.simulation.test_simulation import batches, server  # noqa: F401 (a fixture)
from tests.soak.sizes import size

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]  # shrinking a failure takes minutes


def with_drains(seed, hosts=1):
    """A drain leaves little to happen, so it has cases of its own and is kept out of the others."""
    case = (cases.draw_flows if seed % 3 == 0 else cases.draw_case)(seed, hosts)
    draw, steps = random.Random(seed), []
    for host, kind, *arguments in case.steps:
        if kind == "write":
            keys = {key: draw.choice(it) for key, it in cases.KEYS_OF_ALERTS.items()}
            arguments[1] = arguments[1] | {key: it for key, it in keys.items() if it}
        steps.append((host, kind, *arguments))
        if draw.random() < 0.15:
            timed = "drain_for", draw.choice([0.37, 6.37, 24.37])
            step = draw.choice([("drain",), ("drain",), ("undrain",), timed])
            steps.append((draw.randrange(hosts), *step))
    return case._replace(steps=steps)


@batches(size(30, 3000), 15)
def test_one_host_keeps_the_promises_through_drains(seeds):
    for seed in seeds:
        check(with_drains(seed))


@batches(size(10, 1000), 10)
def test_a_cluster_keeps_the_promises_through_drains(server, seeds):  # noqa: F811
    for seed in seeds:
        check(with_drains(seed, hosts=2 + seed % 2), server)
