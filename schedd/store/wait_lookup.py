"""Finding the runs that a caller waits for."""

import json
from collections.abc import Iterator

from schedd.lifecycle import FINAL
from schedd.model import RunRecord
from schedd.store.database import Database
from schedd.store.runs import RUN_WITHOUT_DATA


def states(database: Database, ids: range) -> list[tuple[int, str, str, int | None]]:
    """The id, the state, the job and the owner of each of these runs that the history holds."""
    query = "SELECT id, state, job, owner FROM runs WHERE id >= ? AND id < ?"
    return database.rows(query, ids.start, ids.stop)


def open_among(database: Database, ids: list[int]) -> list[tuple[int, str, int | None]]:
    """The id, the job and the owner of each of these runs that has not ended."""
    return database.rows(
        "SELECT runs.id, job, owner FROM json_each(?) CROSS JOIN runs ON runs.id = value"
        f" WHERE state NOT IN {FINAL}",
        json.dumps(ids),
    )


def open_flows(database: Database, ids: range) -> dict[int, int]:
    """Those of these runs that have not ended, or whose flows have not; each with its flow's id."""
    rows = database.rows(
        "SELECT runs.id, ifnull(flow, runs.id) FROM runs LEFT JOIN flows ON flows.id = flow"
        f" WHERE runs.id >= ? AND runs.id < ? AND (runs.state NOT IN {FINAL}"
        " OR flows.state = 'running')",
        *(ids.start, ids.stop),
    )
    return dict(rows)


def records(database: Database, ids: range, *, with_results: bool = True) -> Iterator[RunRecord]:
    """These runs without their data, read one by one since each result may be large."""
    columns = RUN_WITHOUT_DATA if with_results else RUN_WITHOUT_DATA.replace(" result,", " NULL,")
    query = f"SELECT {columns} FROM runs WHERE id >= ? AND id < ? ORDER BY id"
    return (RunRecord(*row) for row in database.connection.execute(query, (ids.start, ids.stop)))
