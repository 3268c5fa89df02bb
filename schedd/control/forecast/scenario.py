"""What a forecast starts from: the jobs, what is open now, and how long runs take."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from schedd.config import one_off
from schedd.config.job import Job
from schedd.config.loader import Loader
from schedd.config.settings import Settings
from schedd.control.state.journals import follow_journals, is_listening
from schedd.control.state.settings import next_settings, stored_settings
from schedd.engine.api import Engine
from schedd.model import ONE_OFF, JobState
from schedd.store import activity, definitions, excerpt
from schedd.store.excerpt import Excerpt

if TYPE_CHECKING:  # `check` has no view, and is spared loading the reports
    from schedd.control.reports.view import View

_LOOKED_BACK = 50


@dataclass
class Scenario:
    now: float
    settings: Settings
    jobs: Mapping[str, Job]  # those that are in force from now on
    conflicts: Collection[str] = ()
    stored: Mapping[str, Job] = field(default_factory=dict)  # those that the state belongs to
    stored_conflicts: Collection[str] = ()
    present: Excerpt = field(default_factory=Excerpt)
    durations: dict[str, float] = field(default_factory=dict)  # of the jobs that have a history
    items: dict[str, int] = field(default_factory=dict)  # likewise, for those with `for_each`
    # With no daemon running, this tells an engine what has become of its runs meanwhile.
    recover: Callable[[Engine], None] | None = None
    booted: float = 0.0  # when the machine booted


def present_scenario(
    view: "View", around: Collection[str] | None = None, coming: Iterable[Job] = ()
) -> Scenario:
    """The instance as a view that has followed its files shows it, with no history yet.

    With `around`, it has little more than those jobs and all that may have a bearing on them.
    `coming` are jobs that may take the place of those in force.
    """
    database, instance = view.database, view.instance
    names = None if around is None else {*around, *definitions.linked(database)}
    loader = stored = Loader(definitions.among(database, names, as_stored=True))
    settings = stored_settings(database)
    if not view.is_current:
        loader = Loader(definitions.among(database, names, as_stored=False))
        settings, _ = next_settings(instance, database)  # `follow_files` reports the error
    present = excerpt.take(database, runs_that_count([*loader.jobs.values(), *coming]), names)
    if ONE_OFF in present.rows and ONE_OFF in present.states:
        loader.jobs[ONE_OFF] = stored.jobs[ONE_OFF] = one_off.built_in_job(settings)
    known = {name: job for name, job in stored.jobs.items() if name in present.states}
    if view.operator and any(job.spread for job in loader.jobs.values()):
        unseen = _unseen_pool_members(view, view.operator.sees)
        loader.jobs.update(unseen)
        known.update(unseen)
        present.states.update({name: JobState(name, view.now) for name in unseen})
    scenario = Scenario(view.now, settings, loader.jobs, loader.conflicts, known, stored.conflicts)
    scenario.present, scenario.booted = present, view.now - time.monotonic()
    if not view.is_current:
        scenario.recover = lambda engine: follow_journals(instance, engine, is_listening)
    return scenario


def _unseen_pool_members(view: "View", sees: Callable[[str], bool]) -> dict[str, Job]:
    """A job that never runs, for each that takes a turn in a pool and is hidden from the viewer.

    Turns go by name, so each has a made-up name that sorts where the real one does.
    """
    with view.whole_database():
        linked = definitions.linked(view.database)
        every = Loader(definitions.among(view.database, linked, as_stored=False))
    members, last_seen = dict[str, Job](), ""
    for name, job in sorted(every.jobs.items()):
        if sees(name):
            last_seen = name
        elif job.spread and job.enabled and name not in every.conflicts:
            made_up = f"{last_seen}\x01{len(members)}"
            members[made_up] = Job(made_up, "", {"spread": job.spread})
    return members


def runs_that_count(jobs: Iterable[Job]) -> dict[str, int]:
    """How many past runs of a job the engine may look at, for a limit, a join or a wait."""
    counts: dict[str, int] = {}
    for job in jobs:
        if job.rate_limit:
            counts[job.name] = job.rate_limit[0] + _LOOKED_BACK
        if any("after" in text.lower() for text in job.schedule):  # which spares parsing it
            counts.setdefault(job.name, _LOOKED_BACK)
        if len(job.depends_on) > 1 and not job.step_of:
            for name in (job.name, *job.depends_on):
                counts.setdefault(name, _LOOKED_BACK)
    return counts


def add_history(view: "View", scenario: Scenario, jobs: Iterable[Job]) -> None:
    """Add these jobs' usual durations, and their usual numbers of items."""
    for job in jobs:
        if job.name == ONE_OFF:  # whose runs have nothing in common
            continue
        if (seconds := activity.usual_duration(view.database, job.name)) is not None:
            scenario.durations[job.name] = seconds
        if job.for_each and (count := activity.usual_items(view.database, job.name)) is not None:
            scenario.items[job.name] = count
