"""Narrow reads of many rows, for charts and metrics."""

import json
from collections.abc import Mapping
from typing import Any

from schedd.store.database import Database
from schedd.store.reader import CONDITIONS
from schedd.store.schema import HISTORY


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


def alike(database: Database, since: float, until: float) -> list[tuple[list[str], int, str]]:
    """Unpaused jobs that are due by then, in groups with the same times, the largest first.

    Each has the names, the next slot, and the keys of one of them.
    """
    keys = "schedule", "timezone", "excepting", "start_at", "end_at", "jitter", "spread", "enabled"
    paths = ", ".join(f"'$.{key}'" for key in keys)
    rows = database.rows(
        "SELECT json_group_array(name), next_slot, keys"
        " FROM definitions CROSS JOIN job_states USING (name)"
        " WHERE next_slot BETWEEN ? AND ? AND paused_at IS NULL AND keys NOTNULL"
        f" GROUP BY next_slot, json_extract(keys, {paths})"
        " ORDER BY count(*) DESC",
        *(since, until),
    )
    return [(json.loads(names), slot, keys) for names, slot, keys in rows]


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
