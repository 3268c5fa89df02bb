"""Finding runs for the reports, by way of the partial indexes."""

import json
import math
from collections.abc import Iterable, Iterator
from itertools import islice

from schedd.model import ALWAYS, AttemptRecord, Period, RunRecord
from schedd.store.database import Database
from schedd.store.flows import is_made_good
from schedd.store.runs import ATTEMPT, RUN
from schedd.store.schema import HISTORY, NOTABLE, WAITING

_WITHOUT_DATA = RUN.replace(" data,", " NULL,")  # which may be a megabyte a run
_ENDED = f"{HISTORY} AND state != 'running'"
_HAS_NO_PROCESS = "+flow NOTNULL AND runner ISNULL"
_RUNNING_GROUPS = f"INDEXED BY notable WHERE state = 'running' AND {NOTABLE} AND {_HAS_NO_PROCESS}"
# The columns of the queue's index, each with the comparison that leads further along it.
_LINE = {"job": ">", "in_cluster": ">", "due": ">", "lane": "<", "priority": "<"}
_MOST_LINES = 100
_LONG_QUEUE = 50_000
# A run lasts from its slot or first start to its end. One that never started has only its slots,
# or else the time for which it waited.
_BEGAN = (
    "min(coalesce(slot, started, created), coalesce(started, 1e999), iif(attempt > 1,"
    " coalesce((SELECT min(started) FROM attempts WHERE run = runs.id), 1e999), 1e999))"
)
_OVER = (
    f"iif(NOT ({_ENDED}), 1e999,"
    " iif(started ISNULL, coalesce(last_slot, slot, finished, created),"
    " coalesce(finished, started)))"
)


def _within(period: Period) -> str:
    """The condition that a run was under way at some time in the period."""
    terms = [f"{_BEGAN} <= {period.end!r}"] if math.isfinite(period.end) else []
    terms += [f"{_OVER} >= {period.start!r}"] if math.isfinite(period.start) else []
    return " AND ".join(terms) or "1"


def _select(database: Database, rest: str, *values: object) -> list[RunRecord]:
    return [
        RunRecord(*row)
        for row in database.rows(f"SELECT {_WITHOUT_DATA} FROM runs {rest}", *values)
    ]


def _last(database: Database, condition: str, *values: object) -> RunRecord | None:
    return next(
        iter(_select(database, f"WHERE {condition} ORDER BY id DESC LIMIT 1", *values)), None
    )


def by_id(database: Database, run: int) -> RunRecord | None:
    rows = database.rows(f"SELECT {RUN} FROM runs WHERE id = ?", run) if 0 < run < 2**63 else []
    return RunRecord(*rows[0]) if rows else None


def active(database: Database) -> list[RunRecord]:
    """The runs that a runner has, claimed or running."""
    condition = f"state IN ('claimed', 'running') AND {NOTABLE} AND NOT ({_HAS_NO_PROCESS})"
    return _select(database, f"WHERE {condition}")


def running_groups(
    database: Database, job: str | None, before: int, limit: int, period: Period = ALWAYS
) -> list[RunRecord]:
    """The newest runs of files of steps that have not ended."""
    rest = f"{_RUNNING_GROUPS} AND job = coalesce(?, job) AND id < ? AND {_within(period)}"
    return _select(database, f"{rest} ORDER BY id DESC LIMIT ?", job, before, limit)


def within(database: Database, runs: list[RunRecord], period: Period) -> list[RunRecord]:
    """Those of the runs that were under way in the period. They may be newer than their rows."""
    if period == ALWAYS:
        return runs
    columns = ("id", "state", "attempt", "slot", "last_slot", "created", "started", "finished")
    given = ", ".join(f"json_extract(value, '$[{at}]') AS {it}" for at, it in enumerate(columns))
    query = f"SELECT id FROM (SELECT {given} FROM json_each(?)) AS runs WHERE {_within(period)}"
    values = json.dumps([[getattr(run, it) for it in columns] for run in runs])
    found = {number for (number,) in database.rows(query, values)}
    return [run for run in runs if run.id in found]


def last_started(database: Database, job: str) -> RunRecord | None:
    """Of the job's runs that no runner has, the one whose latest attempt began last."""
    ids = " UNION ALL ".join(
        f"SELECT id FROM runs WHERE job = ?1 AND {part} AND started NOTNULL"
        for part in (HISTORY, WAITING)
    )
    rest = f"WHERE id IN ({ids}) ORDER BY started DESC, id DESC LIMIT 1"
    return next(iter(_select(database, rest, job)), None)


def count_running_groups(database: Database) -> dict[str, int]:
    return dict(database.rows(f"SELECT job, count(*) FROM runs {_RUNNING_GROUPS} GROUP BY job"))


def is_running_group(run: RunRecord) -> bool:
    return run.state == "running" and run.flow is not None and run.runner is None


def by_ids(database: Database, runs: Iterable[int]) -> list[RunRecord]:
    return _select(database, "WHERE id IN (SELECT value FROM json_each(?))", json.dumps([*runs]))


def waiting_item(database: Database, flow: int, job: str) -> RunRecord | None:
    """One of the items of a `for_each` that wait."""
    rest = f"INDEXED BY flow_runs WHERE flow = ? AND job = ? AND {WAITING} ORDER BY item DESC"
    return next(iter(_select(database, f"{rest} LIMIT 1", flow, job)), None)


def attempts(database: Database, runs: Iterable[RunRecord]) -> dict[int, list[AttemptRecord]]:
    """For each of the runs that has any, the attempts that did not succeed, in order."""
    ids = [run.id for run in runs if run.attempt > (run.state in ("succeeded", "running"))]
    found: dict[int, list[AttemptRecord]] = {}
    query = f"SELECT {ATTEMPT} FROM attempts WHERE run IN (SELECT value FROM json_each(?))"
    for row in database.rows(f"{query} ORDER BY run, number", json.dumps(ids)) if ids else ():
        found.setdefault(row[0], []).append(AttemptRecord(*row))
    return found


def is_armed(run: RunRecord) -> bool:
    """Whether the record only stands ready for a slot that is about to come."""
    is_first = run.attempt == 1 and run.reason_code != "condition"
    return run.state == "claimed" and run.trigger == "schedule" and is_first


def ended(
    database: Database,
    job: str | None,
    state: str | None,
    ids: range,
    limit: int,
    period: Period = ALWAYS,
) -> list[RunRecord]:
    """The newest runs that are in a final state, or in this one."""
    if state is not None and not _total(database, state, job):
        return []
    condition = f"{_ENDED} AND id >= ?3 AND id < ?4 AND state = coalesce(?2, state)"
    condition += f" AND {_within(period)}"
    is_notable = state is not None and state != "succeeded"
    if is_notable and (not job or _total(database, state) < _total(database, "kept", job)):
        source = f"INDEXED BY notable WHERE {NOTABLE} AND state = ?2 AND job = coalesce(?1, job)"
    elif job:
        source = "INDEXED BY history WHERE job = ?1"
    elif len(ids) < _LONG_QUEUE or _total(database, "open") < _LONG_QUEUE:
        source = "NOT INDEXED WHERE 1"
    else:
        # No index passes over the queue in order of id, so go job by job. The newest runs can
        # only be of the jobs that ran last, and no older than the last run of any of those.
        newest = f"SELECT max(id) FROM runs INDEXED BY history WHERE job = t.job AND {condition}"
        rows = database.rows(
            f"SELECT job, ({newest}) FROM totals AS t WHERE kind = ?1 ORDER BY 2 DESC LIMIT ?5",
            *(state or "kept", state, ids.start, ids.stop, limit),
        )
        if len(rows) == limit and limit and rows[-1][1]:
            ids = range(rows[-1][1], ids.stop)
        job = json.dumps([name for name, _ in rows])
        source = "INDEXED BY history WHERE job IN (SELECT value FROM json_each(?1))"
    rest = f"{source} AND {condition} ORDER BY id DESC LIMIT ?5"
    return _select(database, rest, job, state, ids.start, ids.stop, limit)


def page(
    database: Database,
    job: str | None,
    folder: str | None,
    state: str,
    ids: range,
    limit: int,
    period: Period = ALWAYS,
) -> list[RunRecord]:
    """The first runs in the order of `ids`, which may run either way, that wait or have ended.

    `state` is "waiting" or a final one. `folder` has no slash at its end.
    """
    if not _total(database, "open" if state == "waiting" else state, job) or not ids:
        return []
    terms = [WAITING if state == "waiting" else f"{HISTORY} AND state = ?1", _within(period)]
    terms += [NOTABLE] * (state not in ("waiting", "succeeded"))
    terms += ["job = ?2"] * (job is not None)
    terms += ["job > ?3 || '/' AND job < ?3 || '0'"] * (folder is not None)  # 0 follows /
    chosen = f"SELECT id FROM runs WHERE {' AND '.join(terms)} AND id BETWEEN ?4 AND ?5"
    rest = f"WHERE id IN ({chosen} ORDER BY id {'ASC' if ids.step > 0 else 'DESC'} LIMIT ?6)"
    return _select(database, rest, state, job, folder, *sorted((ids[0], ids[-1])), limit)


def _total(database: Database, kind: str | None, job: str | None = None) -> float:
    query = "SELECT total(count) FROM totals WHERE kind = ?"
    return float(
        database.value(f"{query} AND job = ?", kind, job) if job else database.value(query, kind)
    )


def waiting(
    database: Database, job: str | None, before: int, limit: int, period: Period = ALWAYS
) -> list[RunRecord]:
    """The newest waiting runs, and maybe more. The queue is in order of id only within a line."""
    query = (
        f"WHERE id IN (SELECT id FROM runs INDEXED BY queue WHERE {WAITING} AND {{}}"
        f" AND id < ? AND {_within(period)} ORDER BY id DESC LIMIT ?)"
    )
    lines = list(islice(_lines(database, job), _MOST_LINES + 1))
    if len(lines) > _MOST_LINES:
        condition = "? ISNULL" if job is None else "job = ?"
        return _select(database, query.format(condition), job, before, limit)
    query = query.format(" AND ".join(f"{column} = ?" for column in _LINE))
    return [run for line in lines for run in _select(database, query, *line, before, limit)]


def _lines(database: Database, job: str | None) -> Iterator[tuple[object, ...]]:
    """Each set of values in the queue's index at which runs wait, at one step for each."""
    query = (
        f"SELECT {', '.join(_LINE)} FROM runs INDEXED BY queue WHERE {WAITING} AND {{}}"
        " ORDER BY job, in_cluster, due, lane DESC, priority DESC LIMIT 1"
    )
    rows = database.rows(query.format("job >= ?"), job or "")
    while rows and job in (None, rows[0][0]):
        yield (line := rows[0])
        for size, (column, after) in reversed(list(enumerate(_LINE.items()))):
            terms = [*(f"{same} = ?" for same in list(_LINE)[:size]), f"{column} {after} ?"]
            if rows := database.rows(query.format(" AND ".join(terms)), *line[: size + 1]):
                break


def first_waiting(database: Database, job: str) -> RunRecord | None:
    """The waiting run that is next in line: on this host if there is one, or in the cluster."""
    order = "ORDER BY in_cluster, due, lane DESC, priority DESC"
    return next(iter(_select(database, f"WHERE job = ? AND {WAITING} {order} LIMIT 1", job)), None)


def of_slot(database: Database, job: str, slot: int) -> RunRecord | None:
    """The record that accounts for a slot, unless a runner has only just been given it."""
    return _last(database, f"job = ? AND {WAITING} AND lane > 0 AND slot = ?", job, slot) or _last(
        database,
        f"job = ? AND {HISTORY} AND ? BETWEEN slot AND coalesce(last_slot, slot)",
        *(job, slot),
    )


def has_succeeded(database: Database, job: str, slot: int | None) -> bool:
    """Whether a run or a whole flow has succeeded for the slot, even if it has been pruned."""
    query = f"SELECT {is_made_good('asked', 'slot')} FROM (SELECT ? AS job, ? AS slot) AS asked"
    return bool(database.value(query, job, slot))


def boot_run_due(database: Database, job: str, now: float) -> int | None:
    """The second at which the job's wait after the boot ends, if that is ahead."""
    condition = f"job = ? AND {WAITING} AND in_cluster = 0 AND due > ? AND lane > 0"
    run = _last(database, f"{condition} AND trigger = 'boot' AND NOT attempt", job, now)
    return int(run.due) if run and run.state == "delayed" else None


def last_with_slot(database: Database, job: str) -> RunRecord | None:
    return _last(database, f"job = ? AND {HISTORY} AND slot NOTNULL", job)


def during(database: Database, job: str, start: float, end: float) -> RunRecord | None:
    """A run that started in this span; or else one that was running or waiting at its start."""
    for condition in (
        f"{HISTORY} AND started >= ?2 AND started < ?3",
        f"{HISTORY} AND started < ?3 AND coalesce(finished, 1e999) >= ?2",
        f"{HISTORY} AND created < ?3 AND coalesce(finished, 1e999) >= ?2 AND last_slot ISNULL",
        f"{WAITING} AND created < ?3 AND ?2",
    ):
        if run := _last(database, f"job = ?1 AND {condition}", job, start, end):
            return run
    return None


def last_ended_by(database: Database, job: str, instant: float) -> RunRecord | None:
    """The newest run that had ended by then, backfills apart."""
    condition = f"job = ? AND {HISTORY} AND finished <= ? AND trigger != 'backfill'"
    return _last(database, condition, job, instant)


def last_as_of(database: Database, job: str, first: float, last: float) -> RunRecord | None:
    """The newest run for the latest slot in the range, other than the schedule's own."""
    ids = " UNION ALL ".join(
        f"SELECT id FROM runs WHERE job = ?1 AND {part} AND as_of BETWEEN ?2 AND ?3"
        for part in (HISTORY, f"{WAITING} AND lane > 0", f"state = 'claimed' AND {NOTABLE}")
    )
    rest = f"WHERE id IN ({ids}) ORDER BY as_of DESC, id DESC LIMIT 1"
    return next(iter(_select(database, rest, job, first, last)), None)
