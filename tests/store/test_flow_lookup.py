import math
from contextlib import closing

import pytest

from schedd.store import flow_lookup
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
