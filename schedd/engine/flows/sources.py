"""Finding the ancestors at which a job's flows begin, and so whose slots it works on."""

from schedd.config.job import Job
from schedd.engine.flows import rounds
from schedd.engine.state import EngineState


def sources(engine: EngineState, name: str, *, through_schedules: bool = False) -> set[str]:
    """The jobs at which this one's flows begin: those with a schedule, or with no parent."""
    found, seen, to_visit = set(), {name}, [name]
    while to_visit:
        entry = engine.jobs.get(each := to_visit.pop())
        job = entry.job if entry else None
        above = [] if job is None else [job.step_of] if job.step_of else job.depends_on
        if not above or (job and job.schedule and not through_schedules):
            found.add(each)
        else:
            to_visit += set(above) - seen
            seen.update(above)
    return found


def scheduled_above(engine: EngineState, name: str) -> list[Job]:
    """The sources that have slots, the least frequent first."""
    entries = filter(None, map(engine.jobs.get, sorted(sources(engine, name))))
    jobs = [entry.job for entry in entries if entry.job.timetable and entry.job.timetable.rules]
    if len(jobs) > 1:
        slowest = rounds.slowest([job.timetable for job in jobs], engine.now)
        jobs.sort(key=lambda job: job.timetable is not slowest)
    return jobs


def slot_source(engine: EngineState, job: Job) -> Job:
    """The job by whose schedule and zone this one's slots go."""
    return next(iter(scheduled_above(engine, job.name)), job) if job.depends_on else job
