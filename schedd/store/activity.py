"""Narrow reads of many rows, for charts and metrics."""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

from schedd.lifecycle import FINAL
from schedd.model import Period
from schedd.store.database import Database
from schedd.store.reader import TROUBLES, in_trouble
from schedd.store.schema import HISTORY

_USUAL_OF = 21  # runs, of which the median is taken
_RUNS_LOOKED_AT = 60  # more, since skipped slots may lie between them


def spans(
    database: Database, job: str, period: Period, among: Sequence[range], limit: int
) -> tuple[list[Any], float]:
    """(start, end, state, id) of ended runs, and the time before which `limit` left some out.

    `among` has rising ranges of ids, outside which no run had begun by the period's end.
    """
    rows: list[Any] = []
    for ids in reversed(among):
        rows += database.rows(
            "SELECT coalesce(started, slot, finished, created) AS start,"
            " iif(started NOTNULL, finished, coalesce(last_slot, slot, finished)) AS end, state, id"
            f" FROM runs WHERE job = ? AND {HISTORY} AND id >= ? AND id < ? AND start <= ?"
            " AND end NOTNULL ORDER BY id DESC LIMIT ?",
            *(job, ids.start, ids.stop, period.end, limit + 1 - len(rows)),
        )
        if len(rows) > limit:
            break
    left_out = rows.pop()[1] if len(rows) > limit else 0.0
    return [row for row in rows if row[1] >= period.start], max(left_out, period.start)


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


def figures(
    database: Database, counts: Mapping[str, Mapping[str, int]]
) -> tuple[list[str], dict[str, str]]:
    """The jobs, and their values of each metric, final state and count, with commas between.

    One that is unknown is empty. As lists of numbers, these would take twice as long to send.
    """
    rows = database.rows(
        "SELECT name, iif(last_success, succeeded_at, NULL), finished - started,"
        " iif(trigger = 'schedule' AND attempt = 1, started - created, NULL)"
        " FROM definitions LEFT JOIN job_states USING (name)"
        " LEFT JOIN runs ON id = max(last_success, last_failure)"
    )
    jobs, successes, durations, delays = zip(*rows, strict=True) if rows else [()] * 4
    found = {
        "last_success_timestamp_seconds": _texts(successes, unknown="0.0"),
        "last_duration_seconds": _texts(durations),
        "last_lateness_seconds": _texts(delays),
    }
    counted = "json_group_object(job, count || '.0')"
    by_state = (f"{counted} FILTER (WHERE kind = '{it}')" for it in FINAL)
    [totals] = database.rows(  # GROUP BY would sort them all
        f"SELECT {', '.join(by_state)} FROM totals WHERE kind != 'kept' AND kind != 'open'"
    )
    texts: dict[str, dict[str, str]] = dict(zip(FINAL, map(json.loads, totals), strict=True))
    texts |= {it: dict.fromkeys(in_trouble(database, it), "1.0") for it in TROUBLES}
    texts |= {name: {job: f"{n}.0" for job, n in counts[name].items()} for name in counts}
    zeros = ",".join(["0.0"] * len(jobs))
    for name, by_job in texts.items():
        found[name] = ",".join(map(by_job.get, jobs, repeat("0.0"))) if by_job else zeros
    return list(jobs), found


def _texts(seconds: Iterable[float | None], unknown: str = "") -> str:
    return ",".join([unknown if it is None else f"{it:.6f}" for it in seconds])
