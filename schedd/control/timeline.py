"""Past and coming runs as marks on a time axis, at a cost that does not grow with the history."""

import json
import operator
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

from schedd.config.delays import pool_shares, slot_delay
from schedd.config.job import Job
from schedd.config.pileups import Group, can_pile_up, pile_ups
from schedd.control.reports.view import Report, look
from schedd.instance import Instance
from schedd.lifecycle import WAITING
from schedd.store import activity, reader
from schedd.store.database import Database

CELLS = 144  # the axis is cut into so many; runs much closer than one are a single mark
_LEVELS = 3
_MOST_PARSED = 200  # schedules, in the search for pile-ups
_PAST_RUNS = 8000  # shared among the jobs

Span = tuple[float, float, str, int]  # start, end, state, run


def timeline(instance: Instance, reach: float, match: str, offset: int, limit: int) -> Report:
    """A lane for each job on a page, `reach` seconds each way. Times are in Unix seconds."""
    with look(instance) as view:
        view.follow_files()
        database, now = view.database, view.now
        since, until, cell = now - reach, now + reach, 2 * reach / CELLS
        pools = pool_shares(activity.pool_members(database))
        rows = reader.jobs(database, choice := view.choose(None, match), offset, limit)
        recovered: dict[str, list[Span]] = {}  # the runs that the database has no end of
        for run in view.going(None, _PAST_RUNS):
            if run.started and run.state != "claimed" and (end := run.finished or now) >= since:
                state = run.state if run.state not in WAITING else "failed"
                recovered.setdefault(run.job, []).append((run.started, end, state, run.id))
        lanes, active = [], [0] * CELLS
        for row in rows:
            spans, complete_from = activity.spans(
                database, row.name, since, _PAST_RUNS // len(rows)
            )
            spans = sorted(spans + recovered.get(row.name, []))
            if row.keys and row.paused_at is None:
                job = Job(row.name, row.path, json.loads(row.keys))
                length = activity.last_duration(database, row.name)
                share = pools.get(job.spread or "", {}).get(job.name, 0.0)
                times = _due_times(job, share, now, until, 0.7 * cell)
                spans += [(due, due + length, "coming", 0) for due in times]
            marks = _marks(spans, cell)
            lanes.append({"job": row.name, "complete_from": complete_from, "marks": marks})
            if row.name not in view.steps_of_files:  # whose steps are what is busy
                active = list(map(operator.add, active, _busy_cells(marks, since, cell)))
        return {
            "since": since,
            "now": now,
            "until": until,
            "lanes": lanes,
            "active": active,
            "pile_ups": _pile_ups(database, now, until),
            "total": reader.count_jobs(database, choice),
        }


def _pile_ups(database: Database, now: float, until: float) -> list[tuple[int, int]]:
    """The three slots at which the most jobs are due, with how many."""
    groups: list[Group] = []
    for names, slot, keys in activity.alike(database, now, until):
        job = Job(names[0], "", json.loads(keys))
        if can_pile_up(job):
            groups.append(Group(names, slot, job.timetable if len(groups) < _MOST_PARSED else None))
    return [(slot, len(names)) for slot, names in pile_ups(groups)[:3] if len(names) > 1]


def _due_times(job: Job, share: float, now: float, until: float, stride: float) -> Iterator[float]:
    """When the job's coming slots are due, with their jitter and their turn in a pool."""
    if not job.enabled or job.timetable is None:
        return
    slot = job.timetable.previous(now) or job.timetable.next_after(now)
    while slot is not None and slot < until:
        if now < (due := slot + slot_delay(job, slot, share)) < until:
            yield due
        # Slots that would be drawn as one mark anyway are passed over.
        furthest = job.timetable.previous(min(slot + stride, until - 1)) if slot > now else None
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
