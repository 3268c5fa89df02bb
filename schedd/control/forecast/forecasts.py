"""The forecasts that commands and pages ask for, each with the effort that it is worth."""

from collections.abc import Collection, Hashable, Iterable
from functools import cache
from itertools import chain
from typing import NamedTuple

from schedd.config.advice import MANY_AT_ONCE
from schedd.config.job import Job
from schedd.config.settings import Settings
from schedd.control.forecast.figures import Figures, Peak
from schedd.control.forecast.groups import groups_of
from schedd.control.forecast.scenario import Scenario, add_history, present_scenario
from schedd.control.forecast.tracks import Effort, follow
from schedd.control.reports.view import View
from schedd.schedule.fields import MAYBE_HASHED
from schedd.schedule.zones import DAY
from schedd.store import definitions
from schedd.text import iso

THOROUGH = Effort(in_all=120_000, for_a_group=10_000, for_a_job=40)
QUICK = Effort(in_all=2000, for_a_group=750)
_DAYS_OF_SCHEDULES = 1000  # shared among the different ones, in a look for a pile-up
_LONGEST_LOOK = 366
_FEW_JOBS = 200  # a page can afford to look at the history of each
_PEAKS_ON_A_PAGE = 5


class Busiest(NamedTuple):
    since: float
    until: float
    peaks: list[Peak]


# A page asks again every few seconds. With many jobs, its peaks are kept until one has passed or a
# job has changed, and for five minutes at most.
_kept: dict[Hashable, Busiest] = {}
_KEPT_FOR, _MOST_KEPT = 300, 16


def whole(scenario: Scenario, until: float, effort: Effort) -> Figures:
    """Forecast all jobs: group by group, unless together they would reach `max_running`."""
    groups = groups_of(scenario)
    figures = Figures(follow(scenario, until, groups, effort))
    most = max(hour.most_at_once for hour in figures.hours)
    if most >= scenario.settings.max_running and len(groups) > 1:
        return Figures(follow(scenario, until, [sorted(chain(*groups))], effort))
    return figures


class PageForecast:
    """Forecasts for a page: of all jobs if they are few, and otherwise only of those shown."""

    def __init__(self, view: View, until: float) -> None:
        self._view, self._until = view, until
        self._summary = definitions.summary(view.database)
        self._are_few = self._summary[0] <= _FEW_JOBS
        self._of_all = cache(self._follow_all)

    def _follow_all(self, until: float) -> Figures:
        scenario = present_scenario(self._view)
        add_history(self._view, scenario, scenario.jobs.values())
        return whole(scenario, until, QUICK)

    def figures(self, shown: Collection[str], until: float) -> Figures:
        """A forecast that has at least these jobs, at least up to this time."""
        if self._are_few:
            return self._of_all(self._until)
        view = self._view
        scenario, names = present_scenario(view, shown), set(shown)
        groups = [group for group in groups_of(scenario) if not names.isdisjoint(group)]
        add_history(view, scenario, _jobs(scenario, chain(*groups)))
        return Figures(follow(scenario, max(until, view.now + 1), groups, QUICK))

    def busiest(self, reach: float, *, is_patient: bool) -> Busiest | None:
        """The peaks of all jobs. None if that would keep an impatient caller waiting."""
        view, now, until = self._view, self._view.now, self._view.now + reach
        if self._are_few:
            return Busiest(now, until, self._of_all(until).peaks(_PEAKS_ON_A_PAGE))
        seen_by = view.operator and view.operator.user
        key = view.instance.database, seen_by, view.is_current, view.drain, reach, self._summary
        if kept := _kept.get(key):
            ends = min([kept.since + _KEPT_FOR, *(it.time for it in kept.peaks)])
            if kept.since <= now < ends:
                return kept
        if not is_patient:
            return None
        scenario = present_scenario(view)
        found = Busiest(
            now, until, _quick_peaks(scenario, until, groups_of(scenario), _PEAKS_ON_A_PAGE)
        )
        if len(_kept) >= _MOST_KEPT:
            _kept.clear()
        _kept[key] = found
        return found


def _quick_peaks(
    scenario: Scenario, until: float, groups: Iterable[list[str]], most: int
) -> list[Peak]:
    """The peaks of any number of jobs, ignoring `max_running` and jobs with jitter or spread."""
    due = [
        names
        for names in groups
        if any(job.schedule and not (job.jitter or job.spread) for job in _jobs(scenario, names))
    ]
    return Figures(follow(scenario, until, due, QUICK, is_rough=True)).peaks(most)


def pile_up(jobs: Collection[Job], settings: Settings, now: float) -> str | None:
    """A warning about the most crowded of the instants that are coming, for new jobs."""
    jobs = [_without_hashed_slots(job) for job in jobs]
    scenario = Scenario(now, settings, {job.name: job for job in jobs})
    schedules = {job.timetable for job in jobs if job.timetable and job.enabled}
    firsts = filter(None, (schedule.next_after(now) for schedule in schedules))
    days = min(_LONGEST_LOOK, max(1, _DAYS_OF_SCHEDULES // (len(schedules) or 1)))
    until = min(now + days * DAY, max(firsts, default=now) + DAY)
    peaks = _quick_peaks(scenario, until, groups_of(scenario), 1)
    if not peaks or len(crowd := peaks[0].jobs) < MANY_AT_ONCE:
        return None
    listed = ", ".join(crowd[:MANY_AT_ONCE]) + (" and more" if len(crowd) > MANY_AT_ONCE else "")
    return (
        f"{len(crowd):,} jobs pile up at {iso(peaks[0].time)}: {listed}. "
        "To ease the load, give them jitter or spread, or H as the minute"
    )


def _without_hashed_slots(job: Job) -> Job:
    """The job without its slots if H picks their minute.

    Which of those meet is chance, differs from host to host, and is not for the user to mend.
    """
    if job.schedule and all(MAYBE_HASHED.search(it.lower().split()[0]) for it in job.schedule):
        return Job(job.name, job.path, {**job.values, "schedule": []})
    return job


def _jobs(scenario: Scenario, names: Iterable[str]) -> Iterable[Job]:
    return filter(None, map(scenario.jobs.get, names))
