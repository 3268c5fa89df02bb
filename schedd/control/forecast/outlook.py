"""The forecasts that commands and pages ask for, each with the effort that it is worth."""

from collections.abc import Collection, Hashable, Iterable
from itertools import chain

from schedd.config.advice import PILE
from schedd.config.job import Job
from schedd.config.settings import Settings
from schedd.control.forecast.figures import Figures, Peak
from schedd.control.forecast.groups import groups_of
from schedd.control.forecast.scene import Scene, add_history, present_scene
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
_PEAKS_ON_A_PAGE = 3

# A page asks again every few seconds. With many jobs, its peaks are kept until one has passed or a
# job has changed, and for five minutes at most.
_kept_peaks: dict[Hashable, tuple[float, float, list[Peak]]] = {}
_KEPT_FOR, _MOST_KEPT = 300, 16


def whole(scene: Scene, until: float, effort: Effort) -> Figures:
    """All jobs. They are followed apart, unless together they would reach `max_running`."""
    groups = groups_of(scene)
    figures = Figures(follow(scene, until, groups, effort))
    most = max(hour.most_at_once for hour in figures.hours)
    if most >= scene.settings.max_running and len(groups) > 1:
        return Figures(follow(scene, until, [sorted(chain(*groups))], effort))
    return figures


def for_a_page(view: View, reach: float, shown: Collection[str]) -> tuple[Figures, list[Peak]]:
    """A forecast that has at least these jobs, and the peaks of all."""
    summary, until = definitions.summary(view.database), view.now + reach
    if summary[0] <= _FEW_JOBS:
        scene = present_scene(view)
        add_history(view, scene, scene.jobs.values())
        figures = whole(scene, until, QUICK)
        return figures, figures.peaks(_PEAKS_ON_A_PAGE)
    key = view.instance.database, reach, summary, *view.database.fact("drain", ())
    since, end, peaks = _kept_peaks.get(key, (0.0, 0.0, []))
    if not since <= view.now < end:
        scene = present_scene(view)
        peaks = _pile_ups(scene, until, groups_of(scene), _PEAKS_ON_A_PAGE)
        if len(_kept_peaks) >= _MOST_KEPT:
            _kept_peaks.clear()
        _kept_peaks[key] = view.now, min([view.now + _KEPT_FOR, *(it.time for it in peaks)]), peaks
    scene, names = present_scene(view, shown), set(shown)
    groups = [group for group in groups_of(scene) if not names.isdisjoint(group)]
    add_history(view, scene, _jobs(scene, chain(*groups)))
    return Figures(follow(scene, until, groups, QUICK)), peaks


def _pile_ups(scene: Scene, until: float, groups: Iterable[list[str]], most: int) -> list[Peak]:
    """A quick look at any number of jobs, without `max_running` and those that keep apart."""
    due = [
        names
        for names in groups
        if any(job.schedule and not (job.jitter or job.spread) for job in _jobs(scene, names))
    ]
    return Figures(follow(scene, until, due, QUICK, is_rough=True)).peaks(most)


def pile_up(jobs: Collection[Job], settings: Settings, now: float) -> str | None:
    """A warning about the most crowded of the instants that are coming, for new jobs."""
    jobs = [_unless_scattered(job) for job in jobs]
    scene = Scene(now, settings, {job.name: job for job in jobs})
    schedules = {job.timetable for job in jobs if job.timetable and job.enabled}
    firsts = filter(None, (schedule.next_after(now) for schedule in schedules))
    days = min(_LONGEST_LOOK, max(1, _DAYS_OF_SCHEDULES // (len(schedules) or 1)))
    until = min(now + days * DAY, max(firsts, default=now) + DAY)
    peaks = _pile_ups(scene, until, groups_of(scene), 1)
    if not peaks or len(crowd := peaks[0].jobs) < PILE:
        return None
    listed = ", ".join(crowd[:PILE]) + (" and more" if len(crowd) > PILE else "")
    return (
        f"{len(crowd):,} jobs pile up at {iso(peaks[0].time)}: {listed}. "
        "To ease the load, give them jitter or spread, or H as the minute"
    )


def _unless_scattered(job: Job) -> Job:
    """The job without its slots if H picks their minute.

    Which of those meet is chance, differs from host to host, and is not for the user to mend.
    """
    if job.schedule and all(MAYBE_HASHED.search(it.lower().split()[0]) for it in job.schedule):
        return Job(job.name, job.path, {**job.values, "schedule": []})
    return job


def _jobs(scene: Scene, names: Iterable[str]) -> Iterable[Job]:
    return filter(None, map(scene.jobs.get, names))
