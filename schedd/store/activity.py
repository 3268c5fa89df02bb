"""Narrow reads of many rows, for charts and metrics."""

from typing import Any

from schedd.store.database import Database
from schedd.store.ledger import HISTORY, NOTABLE


def spans(
    database: Database, job: str, since: float, now: float, limit: int
) -> tuple[list[Any], float]:
    """[(start, end, state, id)] by start, and the time before which the limit left some out."""
    latest = f"SELECT id FROM runs WHERE job = ?1 AND {HISTORY} ORDER BY id DESC"
    span = """
        coalesce(started, slot, finished, created) AS start,
        CASE WHEN state = 'running' THEN ?3 WHEN started IS NOT NULL THEN finished
             ELSE coalesce(last_slot, slot, finished) END AS end"""
    rows = database.rows(
        f"SELECT {span}, state, id FROM runs WHERE end >= ?2 AND (id IN ({latest} LIMIT ?4)"
        f" OR id IN (SELECT id FROM runs INDEXED BY notable"
        f" WHERE state = 'running' AND {NOTABLE} AND job = ?1))",
        *(job, since, now, limit),
    )
    left_out = database.value(
        f"SELECT finished FROM runs WHERE id = ({latest} LIMIT 1 OFFSET ?2)", job, limit
    )
    return sorted(rows), max(left_out or 0.0, since)


def last_duration(database: Database, job: str) -> float:
    seconds = database.value(
        "SELECT finished - started FROM job_states JOIN runs ON id = last_success WHERE name = ?",
        job,
    )
    return max(seconds or 0.0, 0.0)


def pool_members(database: Database) -> list[tuple[str, str]]:
    """Each job that takes a turn in a `spread` pool, with the pool."""
    return database.rows(
        "SELECT name, json_extract(keys, '$.spread') AS pool FROM definitions"
        " WHERE instr(keys, '\"spread\"') AND pool IS NOT NULL AND conflict IS NULL"
        " AND json_extract(keys, '$.enabled') IS NOT 0"
    )


def pile_ups(database: Database, since: float, until: float) -> list[tuple[int, int]]:
    """The slots that are next for the most jobs, with how many. Not jobs that keep apart."""
    return database.rows(
        "SELECT next_slot, count(*) AS jobs FROM definitions CROSS JOIN job_states USING (name)"
        " WHERE next_slot BETWEEN ? AND ? AND paused_at IS NULL"
        " AND json_extract(keys, '$.spread') IS NULL"
        " AND NOT coalesce(json_extract(keys, '$.jitter'), 0)"
        " GROUP BY next_slot HAVING jobs > 1 ORDER BY jobs DESC, next_slot LIMIT 3",
        *(since, until),
    )


def figures(database: Database) -> list[Any]:
    """A row for each job, as in `web.metrics.Figures`."""
    return database.rows(
        f"""
        SELECT d.name, iif(last_success, succeeded_at, 0), finished - started,
               iif(trigger = 'schedule' AND attempt = 1, started - created, NULL),
               coalesce(trouble != '' AND NOT overdue, 0), coalesce(overdue, 0),
               paused_at IS NOT NULL, coalesce(error, conflict) IS NOT NULL,
               coalesce(running, 0), coalesce(active, 0),
               (SELECT json_group_object(kind, count) FROM totals WHERE job = d.name)
        FROM definitions AS d
        LEFT JOIN job_states AS s ON s.name = d.name
        LEFT JOIN runs ON id = max(last_success, last_failure)
        LEFT JOIN (SELECT job, count(*) AS active, sum(state = 'running') AS running FROM runs
                   WHERE state IN ('claimed', 'running') AND {NOTABLE} GROUP BY job
                  ) AS live ON live.job = d.name
        """
    )
