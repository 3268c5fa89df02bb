"""The run that follows a boot: at once for "@reboot", and as a delayed run for "5m after boot"."""

from schedd.config.delays import fraction
from schedd.config.job import Job
from schedd.engine import admission, capacity, transitions
from schedd.engine.actions import Request
from schedd.engine.state import EngineState
from schedd.model import SCHEDULE_CHANGED, RunRecord


def start(engine: EngineState, job: Job) -> None:
    """Submit the job's run for a new boot, and cancel any that waits from an earlier one."""
    if not _mentions_boot(job):
        return
    waiting = _waiting(engine, job)
    stale = [run for run in waiting if run.id != engine.jobs[job.name].boot_run]
    reason = "the machine booted again before it could run"
    transitions.end_unstarted(engine, "cancel", stale, "removed", reason)
    if len(stale) == len(waiting) and (due := _due(engine, job)) is not None:
        admission.submit(engine, Request(job.name, "boot", due=due))
    if _waiting(engine, job):
        slots = capacity.waiting_slots(engine, engine.jobs[job.name])
        counted = [run for run in slots if run.slot and job.is_counted(run.slot)]
        reason = "the run after the boot takes its place"
        transitions.end_unstarted(engine, "skip", counted, "downtime", reason)


def redefine(engine: EngineState, job: Job, before: Job | None) -> None:
    """Follow a new or changed schedule. No run is added if its time after this boot has passed."""
    if not (_mentions_boot(job) or (before and _mentions_boot(before))):
        return
    due, waiting = _due(engine, job), _waiting(engine, job)
    if due is None:
        delayed = [run for run in waiting if run.due]
        transitions.end_unstarted(engine, "cancel", delayed, "removed", SCHEDULE_CHANGED)
    elif waiting:
        follow_clock(engine, job)
    elif due > engine.now and engine.monotonic < _delay(job):
        run = admission.submit(engine, Request(job.name, "boot", due=due))
        engine.jobs[job.name].boot_run = run.id


def follow_clock(engine: EngineState, job: Job) -> None:
    """Work out the time of a delayed run again, from how long the machine has been up."""
    if _mentions_boot(job) and (due := _due(engine, job)) is not None:
        for run in _waiting(engine, job):
            if run.state == "delayed" and abs(run.due - due) > 1:
                admission.reschedule(engine, run, float("inf"))
                admission.reschedule(engine, run, due)


def _mentions_boot(job: Job) -> bool:
    """A quick test of the text, which spares parsing every schedule."""
    return any("boot" in text.lower() for text in job.schedule)


def _delay(job: Job) -> int:
    return job.timetable.boot_delay if job.timetable else 0


def _due(engine: EngineState, job: Job) -> float | None:
    schedule = job.timetable if job.enabled else None
    if schedule is None or not schedule.at_boot:
        return None
    due = engine.now
    if schedule.boot_delay:
        wait = schedule.boot_delay + fraction(job.seed) * job.jitter - engine.monotonic
        due += max(0.0, wait)
    if not schedule.start <= due <= (job.end_at or due):
        return None
    allowed = schedule.first_allowed(int(due)) if schedule.boot_delay else int(due)
    return allowed and max(due, allowed)


def _waiting(engine: EngineState, job: Job) -> list[RunRecord]:
    runs = engine.store.waiting_of(job.name, ["boot"])
    return [run for run in runs if not (run.attempt or run.reopened or run.finished)]
