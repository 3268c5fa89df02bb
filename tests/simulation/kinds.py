"""The kinds of case. A kind and a seed give the same case every time."""

from collections.abc import Callable
from typing import NamedTuple

from tests.simulation.cases import draw_case, draw_flows
from tests.simulation.drawn_outages import draw_outages
from tests.simulation.drawn_retries import draw_retries
from tests.simulation.drawn_upkeep import with_drains, with_folders, with_retention
from tests.simulation.drawn_waits import draw_waits


class Kind(NamedTuple):
    draw: Callable
    is_cluster: bool
    short: int  # how many seeds `make test-all` plays
    full: int  # and `make soak`


KINDS = {
    "jobs": Kind(draw_case, False, 10, 150),
    "flows": Kind(draw_flows, False, 10, 150),
    "waits": Kind(draw_waits, False, 4, 80),
    "retries": Kind(draw_retries, False, 3, 60),
    "drains": Kind(with_drains, False, 4, 80),
    "folders": Kind(with_folders, False, 4, 80),
    "retention": Kind(with_retention, False, 6, 100),
    "cluster-jobs": Kind(draw_case, True, 4, 70),
    "cluster-flows": Kind(draw_flows, True, 3, 50),
    "cluster-waits": Kind(draw_waits, True, 2, 25),
    "cluster-drains": Kind(with_drains, True, 2, 30),
    "cluster-folders": Kind(with_folders, True, 2, 25),
    "cluster-outages": Kind(draw_outages, True, 4, 100),
}


def case_of(kind, seed):
    return KINDS[kind].draw(seed, 2 + seed % 2 if KINDS[kind].is_cluster else 1)
