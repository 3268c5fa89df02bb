"""The report of `schedd plan`."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from schedd.config.job import Job
from schedd.config.settings import Settings
from schedd.control.access import Access
from schedd.control.forecast import forecasts
from schedd.control.forecast.assumptions import assumptions
from schedd.control.forecast.figures import Figures
from schedd.control.forecast.scenario import Scenario, add_history, present_scenario
from schedd.control.reports.registry import served
from schedd.control.reports.view import Report, open_view
from schedd.errors import InvalidRequest
from schedd.instance import Instance
from schedd.model import ONE_OFF
from schedd.schedule.listing import clock_changes
from schedd.schedule.zones import DAY
from schedd.text import iso

if TYPE_CHECKING:
    from schedd.schedule import Schedule

LONGEST = 366 * DAY
QUIET = 300  # seconds with nothing running, in which to reboot


@served(Access.READER)
def plan(instance: Instance, seconds: float) -> Report:
    """What the jobs that are in force will do in so many seconds."""
    scenario, faults = _scenario(instance, seconds, ())
    return _report(forecasts.whole(scenario, scenario.now + seconds, forecasts.THOROUGH), faults)


def plan_deployment(
    instance: Instance, seconds: float, jobs: Sequence[Job], settings: Settings
) -> Report:
    """The plan if these jobs were deployed now, and how it differs from the present one."""
    scenario, faults = _scenario(instance, seconds, jobs)
    differences = {
        job.name: _changed_keys(scenario.jobs[job.name], job)
        for job in jobs
        if job.name in scenario.jobs
    }
    # The engine is to see no edit in a job that has only moved.
    deployed = {
        it.name: scenario.jobs[it.name] if differences.get(it.name) == [] else it for it in jobs
    }
    deployed |= {ONE_OFF: scenario.jobs[ONE_OFF]} if ONE_OFF in scenario.jobs else {}
    until = scenario.now + seconds
    before = forecasts.whole(scenario, until, forecasts.THOROUGH)
    after_scenario = replace(scenario, jobs=deployed, conflicts=(), settings=settings)
    after = forecasts.whole(after_scenario, until, forecasts.THOROUGH)
    old, new = _counts(before), _counts(after)
    changes = {
        "added": sorted(deployed.keys() - scenario.jobs.keys()),
        "removed": sorted(scenario.jobs.keys() - deployed.keys()),
        "edited": [
            {"job": name, "keys": keys} for name, keys in sorted(differences.items()) if keys
        ],
        "effects": [
            {"job": name, "before": _row(old[name]), "after": _row(new[name])}
            for name in sorted({*old, *new})
            if old[name] != new[name]
        ],
        "peaks_before": _peaks(before),
    }
    # What it changes is an estimate if either plan is.
    return _report(after, faults) | {"changes": changes, "estimated": _estimated(before, after)}


def _scenario(
    instance: Instance, seconds: float, others: Sequence[Job]
) -> tuple[Scenario, list[str]]:
    if not 1 <= seconds <= LONGEST:
        raise InvalidRequest("A plan looks from 1s to 366d ahead.")
    with open_view(instance) as view:
        faults = view.follow_files()
        scenario = present_scenario(view, coming=others)
        add_history(
            view, scenario, ({job.name: job for job in others} | dict(scenario.jobs)).values()
        )
    return scenario, faults


def _changed_keys(old: Job, new: Job) -> list[str]:
    """The keys that differ. A path relative to the job's file is equal wherever that file is."""
    homes = list(zip(Path(old.path).parents, Path(new.path).parents, strict=False))

    def has_changed(key: str) -> bool:
        was, becomes = getattr(old, key, None), getattr(new, key, None)
        moved = (repr(becomes).replace(str(there), str(here)) for here, there in homes)
        return was != becomes and repr(was) not in moved

    keys = filter(has_changed, {*old.values, *new.values})
    names = {key.attribute: name for name, key in Job.KEYS.items()}
    return sorted(names.get(key, key) for key in keys)


def _report(figures: Figures, faults: list[str]) -> Report:
    forecast, counts = figures.forecast, _counts(figures)
    scenario = forecast.scenario
    gaps = list(figures.gaps())
    starting = {name for name, count in counts.items() if count["start"]}
    return {
        "since": _moment(scenario.now),
        "until": _moment(forecast.until),
        "estimated": _estimated(figures),
        "runs": sum(hour.starts for hour in figures.hours),
        "peaks": _peaks(figures),
        "hours": [
            {"time": iso(start), "runs": hour.starts, "most_at_once": hour.most_at_once}
            for start, hour in zip(forecast.hours, figures.hours, strict=True)
        ],
        "skips": _tallies(figures, "skip", "stopped"),
        "waits": _tallies(figures, "wait"),
        "clock_changes": _clock_changes(scenario.jobs, scenario.now, forecast.until),
        "next_quiet": _gap(next((gap for gap in gaps if gap[1] - gap[0] >= QUIET), None)),
        "longest_quiet": _gap(max(gaps, key=lambda gap: gap[1] - gap[0], default=None)),
        "jobs": [
            {"job": name, "duration": scenario.durations.get(name), **_row(counts[name])}
            for name in sorted(scenario.jobs)
        ],
        "no_history": sorted(
            name
            for name in starting & scenario.jobs.keys() - scenario.durations.keys()
            if not scenario.jobs[name].steps
        ),
        "assumptions": [*faults, *assumptions(forecast, starting)],
        "changes": None,
    }


def _estimated(*plans: Figures) -> Report | None:
    """The jobs that were not simulated to the end, and the earliest time at which that ended."""
    found = [item for figures in plans for item in figures.forecast.estimated.items()]
    if not found:
        return None
    return {"since": _moment(min(time for _, time in found)), "jobs": sorted(dict(found))}


def _moment(time: float) -> str:
    return iso(int(time))


def _peaks(figures: Figures) -> list[Report]:
    return [peak._asdict() | {"time": iso(peak.time)} for peak in figures.peaks()]


def _counts(figures: Figures) -> dict[str, Counter[str]]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for (name, kind, _), tally in figures.tallies.items():
        counts[name][kind] += tally.count
    return counts


def _row(count: Counter[str]) -> Report:
    kinds = {"runs": "start", "skipped": "skip", "replaced": "stopped", "waits": "wait"}
    return {name: count[kind] for name, kind in kinds.items()}


def _tallies(figures: Figures, *kinds: str) -> list[Report]:
    """The counts of these kinds of event by job and cause, the most frequent first."""
    found = [item for item in figures.tallies.items() if item[0][1] in kinds]
    return [
        {"job": name, "reason": cause, "count": tally.count, "first": _moment(tally.first)}
        | ({"longest": round(tally.longest, 3)} if kind == "wait" else {})
        for (name, kind, cause), tally in sorted(found, key=lambda it: (-it[1].count, it[0]))
    ]


def _clock_changes(jobs: Mapping[str, Job], since: float, until: float) -> list[Report]:
    by_schedule: dict[Schedule, list[str]] = defaultdict(list)
    for job in jobs.values():
        if job.enabled and job.timetable:
            by_schedule[job.timetable].append(job.name)
    found: dict[tuple[int, str], set[str]] = defaultdict(set)
    for schedule, names in by_schedule.items():
        for change in clock_changes(schedule, since, until):
            found[change].update(names)
    return [
        {"time": iso(at), "effect": effect, "jobs": sorted(names)}
        for (at, effect), names in sorted(found.items())
    ]


def _gap(gap: tuple[float, float] | None) -> Report | None:
    if gap is None:
        return None
    return {
        "since": _moment(gap[0]),
        "until": _moment(gap[1]),
        "seconds": round(gap[1] - gap[0], 3),
    }
