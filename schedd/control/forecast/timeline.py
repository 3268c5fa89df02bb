"""Past and coming runs as marks on a time axis, at a cost that does not grow with the history."""

import math
import operator
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache, partial
from itertools import accumulate, chain
from typing import Any, NamedTuple

from schedd.control.forecast import busiest
from schedd.control.forecast.assumptions import some_of
from schedd.control.forecast.figures import Figures
from schedd.control.forecast.forecasts import QUICK, whole
from schedd.control.forecast.groups import groups_of
from schedd.control.forecast.scenario import add_history, present_scenario
from schedd.control.forecast.tracks import follow
from schedd.control.reports.view import LARGEST, Report, View, open_view
from schedd.instance import Instance
from schedd.lifecycle import WAITING
from schedd.model import Period
from schedd.store import activity, definitions, reader, times

CELLS = 144  # the axis is cut into so many; runs much closer than one are a single mark
_LEVELS = 3
_PAST_RUNS = 8000  # shared among the jobs

_FURTHEST = 7 * 86400  # ahead
_JOBS_NAMED = 4
_FEW_JOBS = 200  # a page can afford to forecast them all

Span = tuple[float, float, str, int]  # start, end, state, run


class Zoom(NamedTuple):
    centre: float | None = None  # now, unless given
    reach: float | None = None
    moment: int | None = None  # only the jobs of this one, while it is among the busiest


_WHOLE = Zoom()


def timeline(
    instance: Instance,
    reach: float,
    match: str,
    offset: int,
    limit: int,
    zoom: Zoom = _WHOLE,
) -> Report:
    """A lane for each job on a page, `reach` seconds each way. Times are in Unix seconds.

    The busiest moments are those within `reach`, whatever the zoom. With many jobs, `planned` is
    None until they have been found.
    """
    with open_view(instance) as view:
        view.follow_files()
        database, now, half = view.database, view.now, zoom.reach or reach
        centre = min(zoom.centre or now, now + _FURTHEST - half)
        since, until, cell = centre - half, centre + half, 2 * half / CELLS
        of_all = cache(partial(_forecast_of_all, view))
        are_few = definitions.count(database) <= _FEW_JOBS
        found = _busiest_of(of_all(now + reach)) if are_few else busiest.as_known(view, reach)
        pile_ups = [it for it in (found and found.peaks) or () if len(it.jobs) > 1]
        crowd = next((it.jobs for it in pile_ups if it.time == zoom.moment), None)
        choice = reader.Choice(among=crowd) if crowd else view.choose(None, match)
        rows = reader.jobs(database, choice, offset, limit)
        shown = {row.name for row in rows}
        ahead = of_all(max(until, now + reach)) if are_few else _forecast_of(view, shown, until)
        # Closer runs are drawn as one mark anyway.
        coming = ahead.spans(shown, 0.7 * cell, since, until)
        recovered: dict[str, list[Span]] = {}  # the runs that the database has no end of
        for run in view.going(None, _PAST_RUNS):
            end = run.finished or now
            if run.started and run.state != "claimed" and end >= since and run.started <= until:
                state = run.state if run.state not in WAITING else "failed"
                recovered.setdefault(run.job, []).append((run.started, end, state, run.id))
        ids = times.narrowed(database, range(LARGEST), Period(-math.inf, until))
        lanes, active = [], [0] * CELLS
        for row in rows:
            spans, complete_from = activity.spans(
                database, row.name, Period(since, until), ids, _PAST_RUNS // len(rows)
            )
            spans = sorted(spans + recovered.get(row.name, []))
            spans += [(start, end, "coming", 0) for start, end in coming[row.name]]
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
            "pile_ups": [(it.time, len(it.jobs), it.jobs[:_JOBS_NAMED]) for it in pile_ups],
            "planned": (found.since, found.until) if found and found.peaks is not None else None,
            "is_finding": found is None,
            "taken_as_approved": some_of(_taken_as_approved(ahead, coming, until)),
            "moment": crowd and zoom.moment,
            "is_at_end": centre >= now + _FURTHEST - half,
            "total": reader.count_jobs(database, choice),
        }


def _forecast_of_all(view: View, until: float) -> Figures:
    scenario = present_scenario(view)
    add_history(view, scenario, scenario.jobs.values())
    return whole(scenario, until, QUICK)


def _forecast_of(view: View, shown: set[str], until: float) -> Figures:
    """A forecast of these jobs, and of those that have a bearing on them."""
    scenario = present_scenario(view, shown)
    groups = [group for group in groups_of(scenario) if not shown.isdisjoint(group)]
    add_history(view, scenario, filter(None, map(scenario.jobs.get, chain(*groups))))
    return Figures(follow(scenario, max(until, view.now + 1), groups, QUICK))


def _busiest_of(figures: Figures) -> busiest.Busiest:
    peaks = figures.peaks(busiest.PEAKS_ON_A_PAGE)
    return busiest.Busiest(figures.forecast.scenario.now, figures.forecast.until, peaks)


def _taken_as_approved(
    figures: Figures, coming: Mapping[str, Collection[object]], until: float
) -> list[str]:
    """The jobs that need approval, are to run by then, and are linked to one that is drawn."""
    scenario = figures.forecast.scenario
    if not (asking := {name for name, job in scenario.jobs.items() if job.approve}):
        return []
    linked = chain(*(group for group in groups_of(scenario) if any(map(coming.get, group))))
    runs = figures.spans(asking.intersection(linked), _FURTHEST, until=until)
    return [name for name in runs if runs[name]]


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
