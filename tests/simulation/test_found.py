"""Faults that drawn cases have found in a cluster, each cut down to its cause."""

import pytest

from tests.simulation.cases import Case
from tests.simulation.host import NOON
from tests.simulation.player import play

pytestmark = pytest.mark.slow


@pytest.mark.xfail(strict=True, reason="the host drops the new flow's copy before its own flow")
def test_a_host_whose_result_is_refused_shows_the_flow_that_took_its_place(redis_server):
    steps = [
        (0, "write", "j1", {"concurrency": 3}),
        (0, "write", "j2", {"depends_on": ["j1"]}),
        (0, "enqueue", "j1", {"count": 4}),
        (0, "pass_time", 2.2),
        (1, "cut_off"),
        (0, "pass_time", 11.7),
    ]
    play(Case(NOON, 2, {}, {"j1": [(3.1, "bad_result", None)]}, steps), redis_server)
