"""When the next run will start, for jobs whose `spread` or `jitter` puts that after its slot."""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from schedd.config.delays import slot_delay
from schedd.config.job import Job
from schedd.control.forecast.figures import Figures
from schedd.control.forecast.forecasts import QUICK
from schedd.control.forecast.groups import groups_of
from schedd.control.forecast.scenario import Scenario, add_history, present_scenario
from schedd.control.forecast.simulator import duration_of
from schedd.control.forecast.tracks import follow, shares_of
from schedd.control.reports.view import View
from schedd.store import reader


def delayed_starts(view: View, names: Collection[str]) -> dict[str, float]:
    """By the forecast, as on the timeline. A job whose start is not found there is left out."""
    rows = reader.jobs(view.database, reader.Choice(among=names), 0, len(names))
    slots = {
        row.name: row.next_slot
        for row in rows
        if row.next_slot and any(map(json.loads(row.keys or "{}").get, ("spread", "jitter")))
    }
    if not (slots and view.is_current):
        return {}
    scenario = present_scenario(view, slots)
    groups: dict[float, list[list[str]]] = defaultdict(list)  # by how far to follow them
    add_history(
        view, scenario, (scenario.jobs[name] for name in slots if name in scenario.present.rows)
    )
    starts = dict(_unhindered(scenario, slots))
    slots = {name: slot for name, slot in slots.items() if name not in starts}
    for group in groups_of(scenario) if slots else ():
        ends = []
        for job in (scenario.jobs[name] for name in group if name in slots):
            slot = slots[job.name]
            following = job.timetable.next_after(slot) if job.spread and job.timetable else None
            ends.append(max(following or slot, view.now) + (job.jitter or 0) + 1)
        if ends:
            add_history(view, scenario, filter(None, map(scenario.jobs.get, group)))
            # Each forecast has a fixed cost, so groups with much the same reach share one.
            groups[view.now + 2 ** math.ceil(math.log2(max(ends) - view.now))].append(group)
    for until, chosen in groups.items():
        for name, spans in Figures(follow(scenario, until, chosen, QUICK)).spans(slots, 0).items():
            if start := next((start for start, _ in spans if start >= slots[name]), None):
                starts[name] = start
    return starts


def _unhindered(scenario: Scenario, slots: Mapping[str, int]) -> Iterator[tuple[str, float]]:
    """The starts that need no engine: nothing but its own delay lies between slot and run."""
    if scenario.present.drain.is_on:
        return
    shares = shares_of(scenario, scenario.jobs.values())
    for name, slot in slots.items():
        job, state = scenario.jobs[name], scenario.present.states[name]
        if job.lock or job.rate_limit or job.depends_on or job.steps or state.paused_at is not None:
            continue
        if job.timetable is None or job.timetable.has_wait or state.fixed_after:
            continue
        due = slot + slot_delay(job, slot, shares.get(name, 0.0))
        if due >= scenario.now and _busy_until(scenario, job) < due:
            yield name, due


def _busy_until(scenario: Scenario, job: Job) -> float:
    """Infinite unless it has at most one open run, which is running."""
    if not (runs := scenario.present.rows.get(job.name, {}).get("runs", ())):
        return 0
    started = scenario.present.running_since.get(job.name, math.inf) if len(runs) == 1 else math.inf
    return max(scenario.now, started + duration_of(scenario, job))
