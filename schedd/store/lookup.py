"""Finding runs for the reports, by way of the partial indexes."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice

from schedd.model import ALWAYS, AttemptRecord, Period, RunRecord
from schedd.store.database import Database
from schedd.store.runs import ATTEMPT, RUN, RUN_WITHOUT_DATA
from schedd.store.schema import HISTORY, NOTABLE, WAITING
from schedd.store.times import ENDED, narrowed, under_way

_HAS_NO_PROCESS = "+flow NOTNULL AND runner ISNULL"
_RUNNING_GROUPS = f"INDEXED BY notable WHERE state = 'running' AND {NOTABLE} AND {_HAS_NO_PROCESS}"
# The columns of the queue's index, each with the comparison that moves forward in it. A *line* is
# the waiting runs that are equal in all of them.
_LINE = {"job": ">", "in_cluster": ">", "due": ">", "lane": "<", "priority": "<"}
_MOST_LINES = 100
_LONG_QUEUE = 50_000
_FEW_JOBS = 2000


def _select(database: Database, rest: str, *values: object) -> list[RunRecord]:
    return [
        RunRecord(*row)
        for row in database.rows(f"SELECT {RUN_WITHOUT_DATA} FROM runs {rest}", *values)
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
    rest = f"{_RUNNING_GROUPS} AND job = coalesce(?, job) AND id < ? AND {under_way(period)}"
    return _select(database, f"{rest} ORDER BY id DESC LIMIT ?", job, before, limit)


def within(database: Database, runs: list[RunRecord], period: Period) -> list[RunRecord]:
    """Those of the runs that were under way in the period. They may be newer than their rows."""
    if period == ALWAYS:
        return runs
    columns = ("id", "state", "attempt", "slot", "last_slot", "created", "started", "finished")
    given = ", ".join(f"json_extract(value, '$[{at}]') AS {it}" for at, it in enumerate(columns))
    query = f"SELECT id FROM (SELECT {given} FROM json_each(?)) AS runs WHERE {under_way(period)}"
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


def jobs_of(database: Database, runs: list[int]) -> dict[int, str]:
    query = "SELECT id, job FROM runs WHERE id IN (SELECT value FROM json_each(?))"
    return dict(database.rows(query, json.dumps(runs)))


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
    """Whether the run is claimed ahead of time, for a slot that is about to come."""
    is_first = run.attempt == 1 and run.reason_code != "condition"
    return run.state == "claimed" and run.trigger == "schedule" and is_first


@dataclass(frozen=True)
class Scope:
    """Whose runs are asked for. `folder` has no slash at its end."""

    job: str | None = None
    folder: str | None = None
    among: frozenset[str] | None = None  # several jobs, in place of `job`

    @property
    def is_a_subset(self) -> bool:
        """Whether it may have several jobs, but not all."""
        return self.folder is not None or self.among is not None

    @cached_property
    def values(self) -> tuple[str | None, str | None]:
        return self.job if self.among is None else json.dumps([*self.among]), self.folder

    @property
    def condition(self) -> str:
        """The SQL condition, which takes `values` as ?1 and ?2."""
        job = "?1 ISNULL" if self.job is None else "job = ?1"
        if self.among is not None:
            job = "job IN (SELECT value FROM json_each(?1))"
        in_folder = "job > ?2 || '/' AND job < ?2 || '0'"  # 0 follows /
        return f"{job} AND {'?2 ISNULL' if self.folder is None else in_folder}"

    def holds(self, job: str) -> bool:
        is_inside = self.folder is None or job.startswith(f"{self.folder}/")
        return is_inside and self.job in (None, job) and (self.among is None or job in self.among)


def ended(
    database: Database,
    scope: Scope,
    state: str | None,
    ids: range,
    limit: int,
    period: Period = ALWAYS,
) -> list[RunRecord]:
    """The first runs in a final state, or in this one. `ids` may rise or fall."""
    # For choosing a way, very many jobs count as all: each query on them must first list them.
    rough = Scope(None, scope.folder) if len(scope.among or ()) > _FEW_JOBS else scope
    if not ids or (state is not None and not _has_any(database, rough, state)):
        return []
    parts = narrowed(database, ids[:: ids.step], period)[:: ids.step]
    if not parts:
        return []
    order = "ASC" if ids.step > 0 else "DESC"
    condition = f"{ENDED} AND state = coalesce(?3, state) AND id >= ?4 AND id < ?5"
    condition += f" AND {under_way(period)}"
    found: list[RunRecord] = []

    def read(source: str, whose: Scope, parts: list[range]) -> list[RunRecord]:
        rest = f"{source} AND {condition} ORDER BY id {order} LIMIT ?6"
        for part in parts:
            if wanted := limit - len(found):
                values = *whose.values, state, part.start, part.stop, wanted
                found.extend(_select(database, rest, *values))
        return found

    if _is_rare(database, rough, state):
        source = f"INDEXED BY notable WHERE {NOTABLE} AND state = ?3 AND {scope.condition}"
        return read(source, scope, parts)
    if scope.job:
        return read(f"INDEXED BY history WHERE {scope.condition}", scope, parts)
    in_order, short = f"NOT INDEXED WHERE {scope.condition}", _count_short(database, parts)
    wanted, parts = limit - len(read(in_order, scope, parts[:short])), parts[short:]
    if not (wanted and parts and _is_scattered(database, rough)):
        return read(in_order, scope, parts)
    # Go job by job. The first runs can only be those of the jobs whose own first comes first.
    span = range(min(it.start for it in parts), max(it.stop for it in parts))
    first = f"SELECT id FROM runs INDEXED BY history WHERE job = t.job AND {condition}"
    rows = database.rows(
        f"SELECT job, ({first} ORDER BY id {order} LIMIT 1) FROM totals AS t"
        f" WHERE {scope.condition} AND kind = coalesce(?3, 'kept')"
        f" ORDER BY 2 {order} NULLS LAST LIMIT ?6",
        *(*scope.values, state, span.start, span.stop, wanted),
    )
    if len(rows) == wanted and (last := rows[-1][1]):
        span = range(span.start, last + 1) if ids.step > 0 else range(last, span.stop)
    jobs = Scope(among=frozenset(job for job, run in rows if run))
    return read(f"INDEXED BY history WHERE {jobs.condition}", jobs, [span])


def _is_rare(database: Database, scope: Scope, state: str | None) -> bool:
    """Whether fewer runs are in the state than in the scope, and an index has just those."""
    if state in (None, "succeeded"):
        return False
    return scope == Scope() or _total(database, Scope(), state) < _total(database, scope, "kept")


def _count_short(database: Database, parts: list[range]) -> int:
    """How many of the first parts have so few ids between them that it is quick to read all."""
    if database.hides_jobs:  # so to find the highest id is a long search
        return 0
    highest = database.value("SELECT max(id) FROM runs") or 0
    sizes = accumulate(len(range(it.start, min(it.stop, highest))) for it in parts)
    return sum(size < _LONG_QUEUE for size in sizes)


def _is_scattered(database: Database, scope: Scope) -> bool:
    """Whether to read in order of id may mean passing over very many other runs."""
    if scope.is_a_subset or database.hides_jobs:
        query = f"SELECT count(*) FROM totals WHERE {scope.condition} AND kind = 'kept'"
        if database.value(query, *scope.values) <= _FEW_JOBS:
            return True
    return _total(database, Scope(), "open") >= _LONG_QUEUE


def _has_any(database: Database, scope: Scope, kind: str) -> bool:
    query = f"SELECT 1 FROM totals WHERE {scope.condition} AND kind = ?3 AND count LIMIT 1"
    return bool(database.value(query, *scope.values, kind))


def _total(database: Database, scope: Scope, kind: str | None) -> float:
    query = f"SELECT total(count) FROM totals WHERE {scope.condition} AND kind = ?3"
    return float(database.value(query, *scope.values, kind))


def waiting_among(
    database: Database, scope: Scope, ids: range, limit: int, period: Period = ALWAYS
) -> list[RunRecord]:
    """The first waiting runs in the order of `ids`. Unlike `waiting`, it may read a whole queue."""
    if not (ids and _has_any(database, scope, "open")):
        return []
    chosen = f"SELECT id FROM runs WHERE {WAITING} AND {scope.condition} AND {under_way(period)}"
    order = f"ORDER BY id {'ASC' if ids.step > 0 else 'DESC'} LIMIT ?5"
    rest = f"WHERE id IN ({chosen} AND id BETWEEN ?3 AND ?4 {order})"
    return _select(database, rest, *scope.values, *sorted((ids[0], ids[-1])), limit)


def waiting(
    database: Database, job: str | None, before: int, limit: int, period: Period = ALWAYS
) -> list[RunRecord]:
    """The newest waiting runs, and maybe more. The queue is in order of id only within a line."""
    query = (
        f"WHERE id IN (SELECT id FROM runs INDEXED BY queue WHERE {WAITING} AND {{}}"
        f" AND id < ? AND {under_way(period)} ORDER BY id DESC LIMIT ?)"
    )
    lines = list(islice(_lines(database, job), _MOST_LINES + 1))
    if len(lines) > _MOST_LINES:
        condition = "? ISNULL" if job is None else "job = ?"
        return _select(database, query.format(condition), job, before, limit)
    query = query.format(" AND ".join(f"{column} = ?" for column in _LINE))
    return [run for line in lines for run in _select(database, query, *line, before, limit)]


def _lines(database: Database, job: str | None) -> Iterator[tuple[object, ...]]:
    """The column values of each line that has runs, found with one index seek for each."""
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
    """The newest run that had ended by then, not counting backfills."""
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
