"""Past and coming runs as marks on a time axis, at a cost that does not grow with the history."""

import json
import operator
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

from schedd.config.job import Job
from schedd.config.settings import Settings
from schedd.control.reports.view import Report, look
from schedd.engine import timing
from schedd.engine.state import Engine, Entry
from schedd.instance import Instance
from schedd.model import JobState
from schedd.store import activity, reader
from schedd.store.database import Database
from schedd.store.ledger import Ledger

CELLS = 144  # the axis is cut into so many; runs much closer than one are a single mark
_LEVELS = 3
_PAST_RUNS = 8000  # shared among the jobs

Span = tuple[float, float, str, int]  # start, end, state, run


def timeline(instance: Instance, reach: float, match: str, offset: int, limit: int) -> Report:
    """A lane for each job on a page, `reach` seconds each way. Times are in Unix seconds."""
    with look(instance) as view:
        view.follow_files()
        database, now = view.database, view.now
        since, until, cell = now - reach, now + reach, 2 * reach / CELLS
        engine = Engine(Ledger(database), Settings({}), now, 0.0, now)
        rows = reader.jobs(database, None, match, offset, limit)
        lanes, active = [], [0] * CELLS
        for row in rows:
            spans, complete_from = activity.spans(
                database, row.name, since, now, _PAST_RUNS // len(rows)
            )
            if row.keys and row.paused_at is None:
                job = Job(row.name, row.path, json.loads(row.keys))
                length = activity.last_duration(database, row.name)
                times = _due_times(database, engine, job, until, 0.7 * cell)
                spans += [(due, due + length, "coming", 0) for due in times]
            marks = _marks(spans, cell)
            lanes.append({"job": row.name, "complete_from": complete_from, "marks": marks})
            active = list(map(operator.add, active, _busy_cells(marks, since, cell)))
        return {
            "since": since,
            "now": now,
            "until": until,
            "lanes": lanes,
            "active": active,
            "pile_ups": activity.pile_ups(database, now, until),
            "total": reader.count_jobs(database, None, match),
        }


def _due_times(
    database: Database, engine: Engine, job: Job, until: float, stride: float
) -> Iterator[float]:
    """As the daemon reckons them, so that jobs which jitter or spread keep apart look apart."""
    if not job.enabled or job.timetable is None:
        return
    if job.spread and not engine.jobs:
        for member, pool in activity.pool_members(database):
            engine.jobs[member] = Entry(Job(member, "", {"spread": pool}), JobState(member, 0))
        timing.balance_pools(engine, engine.jobs.values())
    entry = Entry(job, JobState(job.name, 0))
    slot = job.timetable.previous(engine.now) or job.timetable.next_after(engine.now)
    while slot is not None and slot < until:
        if engine.now < (due := timing.due_time(engine, entry, slot)) < until:
            yield due
        # Slots that would be drawn as one mark anyway are passed over.
        furthest = (
            job.timetable.previous(min(slot + stride, until - 1)) if slot > engine.now else None
        )
        slot = furthest if furthest and furthest > slot else job.timetable.next_after(slot)


def _marks(spans: Iterable[Span], cell: float) -> list[list[Any]]:
    """[start, end, state, last run, count, level]. A run that overlaps another is a level lower."""
    marks: list[list[Any]] = []
    latest: dict[tuple[int, str], list[Any]] = {}
    busy_until = [0.0] * _LEVELS
    for start, end, state, run in spans:
        level = 0
        while level < _LEVELS - 1 and start < busy_until[level]:
            level += 1
        busy_until[level] = max(busy_until[level], end)
        mark = latest.get((level, state))
        if mark and start - mark[1] < 0.75 * cell:
            mark[1], mark[3], mark[4] = max(mark[1], end), run, mark[4] + 1
        else:
            latest[level, state] = mark = [start, end, state, run, 1, level]
            marks.append(mark)
    return marks


def _busy_cells(marks: list[list[Any]], since: float, cell: float) -> Iterator[bool]:
    changes = [0] * (CELLS + 1)
    for start, end, state, *_ in marks:
        first = max(int((start - since) / cell), 0)
        if first < CELLS and state not in ("skipped", "missed"):
            changes[first] += 1
            changes[min(max(int((end - since) / cell), first) + 1, CELLS)] -= 1
    return map(bool, accumulate(changes))
