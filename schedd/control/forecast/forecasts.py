"""The forecasts that commands and pages ask for, each with the effort that it is worth."""

from collections.abc import Collection, Iterable
from itertools import chain

from schedd.config.advice import MANY_AT_ONCE
from schedd.config.job import Job
from schedd.config.settings import Settings
from schedd.control.forecast.figures import Figures, Peak
from schedd.control.forecast.groups import groups_of
from schedd.control.forecast.scenario import Scenario
from schedd.control.forecast.tracks import Effort, follow
from schedd.schedule.fields import MAYBE_HASHED
from schedd.schedule.zones import DAY
from schedd.text import iso

THOROUGH = Effort(in_all=120_000, for_a_group=10_000, for_a_job=40)
QUICK = Effort(in_all=2000, for_a_group=750)
_DAYS_OF_SCHEDULES = 1000  # shared among the different ones, in a look for a pile-up
_LONGEST_LOOK = 366


def whole(scenario: Scenario, until: float, effort: Effort) -> Figures:
    """Forecast all jobs: group by group, unless together they would reach `max_running`."""
    groups = groups_of(scenario)
    figures = Figures(follow(scenario, until, groups, effort))
    most = max(hour.most_at_once for hour in figures.hours)
    if most >= scenario.settings.max_running and len(groups) > 1:
        return Figures(follow(scenario, until, [sorted(chain(*groups))], effort))
    return figures


def quick_peaks(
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
    peaks = quick_peaks(scenario, until, groups_of(scenario), 1)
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
