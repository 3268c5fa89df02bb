"""Narrow reads of many rows, for charts and metrics."""

from collections.abc import Mapping
from typing import Any

from schedd.store.database import Database
from schedd.store.reader import CONDITIONS
from schedd.store.schema import HISTORY

_USUAL_OF, _RUNS_LOOKED_AT = 21, 60  # the latter has space for skipped slots between the runs


def spans(database: Database, job: str, since: float, limit: int) -> tuple[list[Any], float]:
    """(start, end, state, id) of ended runs, and the time before which the limit cut some."""
    latest = f"SELECT id FROM runs WHERE job = ?1 AND {HISTORY} ORDER BY id DESC"
    span = """
        coalesce(started, slot, finished, created) AS start,
        iif(started NOTNULL, finished, coalesce(last_slot, slot, finished)) AS end"""
    rows = database.rows(
        f"SELECT {span}, state, id FROM runs WHERE end >= ?2 AND id IN ({latest} LIMIT ?3)",
        *(job, since, limit),
    )
    left_out = database.value(
        f"SELECT finished FROM runs WHERE id = ({latest} LIMIT 1 OFFSET ?2)", job, limit
    )
    return rows, max(left_out or 0.0, since)


def usual_duration(database: Database, job: str) -> float | None:
    """The median of the job's latest successes or, with none, of its latest attempts."""
    rows = database.rows(
        "SELECT state = 'succeeded', max(0, finished - started) FROM ("
        f" SELECT state, started, finished FROM runs WHERE job = ? AND {HISTORY}"
        "  ORDER BY id DESC LIMIT ?"
        ") WHERE started NOTNULL AND finished NOTNULL AND state NOT IN ('skipped', 'lost')",
        *(job, _RUNS_LOOKED_AT),
    )
    lengths = [length for succeeded, length in rows if succeeded] or [length for _, length in rows]
    lengths = sorted(lengths[:_USUAL_OF])
    return lengths[len(lengths) // 2] if lengths else None


def usual_items(database: Database, job: str) -> int | None:
    """How many items a job with `for_each` had in its latest flow."""
    count: int | None = database.value(
        "SELECT items FROM steps WHERE job = ?1"
        f" AND flow = (SELECT flow FROM runs WHERE job = ?1 AND {HISTORY} AND +state = 'succeeded'"
        "  ORDER BY id DESC LIMIT 1)",
        job,
    )
    return count


def figures(database: Database, *counts: Mapping[str, int]) -> list[Any]:
    """A row for each job, as in `web.metrics.Figures`, which ends with its part of each count."""
    rows = database.rows(
        f"""
        SELECT d.name, iif(last_success, succeeded_at, 0), finished - started,
               iif(trigger = 'schedule' AND attempt = 1, started - created, NULL),
               coalesce(trouble != '', 0), coalesce(overdue, 0),
               paused_at IS NOT NULL, {CONDITIONS["broken"]},
               (SELECT json_group_object(kind, count) FROM totals WHERE job = d.name)
        FROM definitions AS d
        LEFT JOIN job_states AS s ON s.name = d.name
        LEFT JOIN runs ON id = max(last_success, last_failure)
        """
    )
    return [(*row, *(each.get(row[0], 0) for each in counts)) for row in rows]
