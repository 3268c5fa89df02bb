"""Dividing the jobs into independent groups, and finding the groups that behave alike."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain

from schedd.config.job import Job
from schedd.control.forecast.scenario import Scenario
from schedd.control.forecast.simulator import duration_of
from schedd.model import is_delivery

# A key that is in none of these topics, as a new one may be, is taken to matter.
_IRRELEVANT_TOPICS = "What to run", "The process", "Logs and access"
_IRRELEVANT = {"instance"} | {
    key.attribute
    for name, key in Job.KEYS.items()
    if key.topic in _IRRELEVANT_TOPICS and name not in ("enabled", "worker", "per_worker")
}
TIMING = {key.attribute for key in Job.KEYS.values() if key.topic == "When"}


def groups_of(scenario: Scenario) -> list[list[str]]:
    """Jobs that share a lock, a pool or a flow, as they were or as they will be.

    All share `max_running`, which has no bearing on them unless it is reached.
    """
    links: dict[Hashable, list[Hashable]] = defaultdict(list)
    changed = (job for name, job in scenario.stored.items() if scenario.jobs.get(name) is not job)
    pairs = [
        (job.name, other) for job in chain(scenario.jobs.values(), changed) for other in _links(job)
    ]
    for first, *others in scenario.present.flows:
        pairs += [(first, other) for other in others]
    for name, other in pairs:
        links[name].append(other)
        links[other].append(name)
    groups, seen = [], set[Hashable]()
    # The run of a job that has been removed still takes a place, and ends a quiet gap.
    going = (name for name in scenario.present.running_since if not is_delivery(name))
    for name in sorted({*scenario.jobs, *scenario.stored, *going}):
        if name not in seen:
            seen.add(name)
            found: list[Hashable] = [name]
            for each in found:
                found += [
                    other for other in dict.fromkeys(links.get(each, ())) if other not in seen
                ]
                seen.update(links.get(each, ()))
            groups.append(sorted(each for each in found if isinstance(each, str)))
    return groups


def _links(job: Job) -> Iterator[Hashable]:
    yield from job.depends_on
    yield from job.steps
    if job.lock:
        yield "lock", job.lock
    if job.spread:
        yield "pool", job.spread


def behaviour(scenario: Scenario, names: Sequence[str]) -> Hashable:
    """A key for how a group responds to its slots. Groups with equal keys share a `Memo`."""
    job = scenario.jobs.get(names[0])
    if len(names) > 1 or job is None or job.lock or job.is_related:
        return tuple(names)
    state = scenario.present.states.get(job.name)
    pause = state.pause_reason if state and state.paused_at is not None else None
    keys = [
        item for item in job.values.items() if item[0] not in _IRRELEVANT and item[0] not in TIMING
    ]
    return repr(keys), pause, duration_of(scenario, job)


def equivalents(
    scenario: Scenario, groups: Iterable[list[str]], *, is_rough: bool
) -> list[list[list[str]]]:
    """Sets of groups that have the same future.

    A rough look spares parsing every schedule: equal texts with an equal next slot pass for equal.
    """
    found: dict[Hashable, list[list[str]]] = defaultdict(list)
    for names in groups:
        name = names[0]
        job, state = scenario.jobs.get(name), scenario.present.states.get(name)
        is_new = name not in scenario.stored
        is_edited = not is_new and job != scenario.stored[name]
        if job is None or job.jitter or is_edited or name in scenario.present.rows:
            found[name].append(names)
        else:
            timing = repr([item for item in job.values.items() if item[0] in TIMING])
            slots = None if is_rough and not is_new else job.timetable
            upcoming = state and (state.next_slot, state.fixed_after, state.run_slot)
            found[behaviour(scenario, names), timing, slots, is_new, upcoming].append(names)
    return list(found.values())
