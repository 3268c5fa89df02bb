"""Finding runs for the reports, by way of the partial indexes."""

import json
from collections.abc import Iterator
from itertools import islice

from schedd.model import URGENT, Run
from schedd.store.database import Database
from schedd.store.ledger import HISTORY, NOTABLE, RUN

_WITHOUT_DATA = RUN.replace(" data,", " NULL,")  # which may be a megabyte a run
_ENDED = f"{HISTORY} AND state != 'running'"
_MOST_LINES = 100
_LONG_QUEUE = 50_000


def _select(database: Database, rest: str, *values: object) -> list[Run]:
    return [Run(*row) for row in database.rows(f"SELECT {_WITHOUT_DATA} FROM runs {rest}", *values)]


def _last(database: Database, condition: str, *values: object) -> Run | None:
    return next(
        iter(_select(database, f"WHERE {condition} ORDER BY id DESC LIMIT 1", *values)), None
    )


def by_id(database: Database, run: int) -> Run | None:
    rows = database.rows(f"SELECT {RUN} FROM runs WHERE id = ?", run) if 0 < run < 2**63 else []
    return Run(*rows[0]) if rows else None


def active(database: Database) -> list[Run]:
    """The runs that a runner has, claimed or running."""
    return _select(database, f"WHERE state IN ('claimed', 'running') AND {NOTABLE}")


def is_armed(run: Run) -> bool:
    """Whether the record only stands ready for a slot that is about to come."""
    return run.state == "claimed" and run.trigger == "schedule" and run.attempt == 1


def ended(
    database: Database, job: str | None, state: str | None, ids: range, limit: int
) -> list[Run]:
    """The newest runs that are in a final state, or in this one."""
    if state is not None and not _total(database, state, job):
        return []
    condition = f"{_ENDED} AND id >= ?3 AND id < ?4 AND state = coalesce(?2, state)"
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


def _total(database: Database, kind: str | None, job: str | None = None) -> float:
    query = "SELECT total(count) FROM totals WHERE kind = ?"
    return float(
        database.value(f"{query} AND job = ?", kind, job) if job else database.value(query, kind)
    )


def waiting(database: Database, job: str | None, before: int, limit: int) -> list[Run]:
    """The newest waiting runs, and maybe more. The queue is in order of id only within a line."""
    query = (
        "WHERE id IN (SELECT id FROM runs INDEXED BY queue WHERE state = 'waiting' AND {}"
        " AND id < ? ORDER BY id DESC LIMIT ?)"
    )
    lines = list(islice(_lines(database, job), _MOST_LINES + 1))
    if len(lines) > _MOST_LINES:
        condition = "? ISNULL" if job is None else "job = ?"
        return _select(database, query.format(condition), job, before, limit)
    query = query.format("job = ? AND due = ? AND priority = ?")
    return [run for line in lines for run in _select(database, query, *line, before, limit)]


def _lines(database: Database, job: str | None) -> Iterator[tuple[str, float, int]]:
    """Each job, due time and priority at which runs wait, at one step in the index for each."""
    query = (
        "SELECT job, due, priority FROM runs WHERE state = 'waiting' AND {}"
        " ORDER BY job, due, priority DESC LIMIT 1"
    )
    rows = database.rows(query.format("job >= ?"), job or "")
    while rows and job in (None, rows[0][0]):
        yield (line := rows[0])
        rows = (
            database.rows(query.format("job = ? AND due = ? AND priority < ?"), *line)
            or database.rows(query.format("job = ? AND due > ?"), *line[:2])
            or database.rows(query.format("job > ?"), line[0])
        )


def first_due(database: Database, job: str) -> float | None:
    """When the first of the job's waiting runs may start: 0 for now, None if there are none."""
    due: float | None = database.value(
        "SELECT min(due) FROM runs WHERE job = ? AND state = 'waiting'", job
    )
    return due


def of_slot(database: Database, job: str, slot: int) -> Run | None:
    """The record that accounts for a slot, unless a runner has only just been given it."""
    return _last(
        database, f"job = ? AND state = 'waiting' AND priority = {URGENT} AND slot = ?", job, slot
    ) or _last(
        database,
        f"job = ? AND {HISTORY} AND ? BETWEEN slot AND coalesce(last_slot, slot)",
        *(job, slot),
    )


def last_with_slot(database: Database, job: str) -> Run | None:
    return _last(database, f"job = ? AND {HISTORY} AND slot NOTNULL", job)


def during(database: Database, job: str, start: float, end: float) -> Run | None:
    """A run that started in this span; or else one that was running or waiting at its start."""
    for condition in (
        f"{HISTORY} AND started >= ?2 AND started < ?3",
        f"{HISTORY} AND started < ?3 AND coalesce(finished, 1e999) >= ?2",
        f"{HISTORY} AND created < ?3 AND coalesce(finished, 1e999) >= ?2 AND last_slot ISNULL",
        "state = 'waiting' AND created < ?3 AND ?2",
    ):
        if run := _last(database, f"job = ?1 AND {condition}", job, start, end):
            return run
    return None


def last_by(database: Database, job: str, event: str, instant: float) -> Run | None:
    """The run that most recently "started" or "finished", of those that were ever started."""
    rest = f"WHERE job = ? AND {HISTORY} AND attempt AND {event} <= ? ORDER BY {event} DESC LIMIT 1"
    return next(iter(_select(database, rest, job, instant)), None)
