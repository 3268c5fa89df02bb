import math
import random
from contextlib import closing
from types import SimpleNamespace

import pytest

from schedd.model import Step
from schedd.store import flow_lookup, times
from schedd.store.database import Database


@pytest.mark.parametrize(
    ("runs", "ended_by"),
    [
        ([(0, None)], None),
        ([(1, 9), (1, 5), (0, None)], 9),
        ([(1, 5), (1, None)], math.inf),
        ([(1, 5)] * 500 + [(1, 9)], math.inf),
    ],
)
def test_a_step_has_not_ended_before_any_of_its_runs(runs, ended_by):
    with closing(Database.in_memory()) as database:
        database.write_many(
            "INSERT INTO runs (flow, job, trigger, priority, created, attempt, finished)"
            " VALUES (1, 'etl:each', 'manual', 0, 0, ?, ?)",
            runs,
        )
        assert flow_lookup.ended_by(database, 1, "etl:each") == ended_by
        assert flow_lookup.runs_of_step(database, 1, "etl:each") == {*range(1, len(runs) + 1)}


@pytest.mark.parametrize("seed", range(3))
def test_the_span_of_many_items_is_the_same_with_the_index_of_times(seed):
    draw = random.Random(seed)
    spans = [(100.0 + n, 101.0 + n) for n in range(8 * times.BLOCK)]
    spans[draw.randrange(len(spans))] = 50.0, 60.0
    spans[draw.randrange(len(spans))] = 200.0, 9e4
    flow = SimpleNamespace(id=1, finished=1e5)
    step = Step(1, "etl:each", "succeeded", items=len(spans))
    with closing(Database.in_memory()) as database:
        database.write_many(
            "INSERT INTO runs (flow, job, trigger, priority, created, state, item, started,"
            " finished) VALUES (1, 'etl:each', 'manual', 0, 0, 'succeeded', ?, ?, ?)",
            [(item, *span) for item, span in enumerate(spans)],
        )
        for block in times.unindexed(database):
            times.index(database, block)
        assert flow_lookup.item_span(database, flow, step) == (50, 9e4)
        assert flow_lookup.runs_of_step(database, 1, "etl:each", range(7, 9)) == {7, 8}
        assert not flow_lookup.runs_of_step(database, 2, "etl:each", range(7, 9))
