"""Why a job ran at some time, or did not."""

import json
from collections.abc import Iterator
from math import floor
from typing import TYPE_CHECKING

from schedd.control.access import Access
from schedd.control.reports import explanation_flows
from schedd.control.reports.explanation_sentences import Explainer, Explanation
from schedd.control.reports.registry import served
from schedd.control.reports.runs import find_run, newest, run_reports
from schedd.control.reports.view import BUILT_IN, Report, moment, open_view
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.store import flow_lookup, lookup, reader
from schedd.store.reader import Version
from schedd.text import duration, printable

if TYPE_CHECKING:
    from schedd.config.job import Job


@served(Access.VIEWER)
def why(
    instance: Instance, job: str, when: str | float | None = None, *, run: int | None = None
) -> Report:
    """Explain what became of a job at a time, or of one of its runs.

    `when` is an instant, or a typed time in the job's zone. None is the last slot.
    """
    with open_view(instance) as view:
        view.require(job)
        versions = reader.versions(view.database, job)
        latest = _job(job, versions[-1] if versions else None)
        explainer = Explainer(view, job, latest.zone)
        if isinstance(when, str):
            when = _instant_meant(explainer, versions, when)
        if run is not None:
            record = view.current(find_run(view, run))
            if record.job != job:
                raise ScheddError(f'Run {run} belongs to the job "{printable(record.job)}".')
            when = record.slot or record.created
            explanation = explainer.of_run(record, when)
        elif when is None:
            when, explanation = _without_time(explainer, versions, latest)
            if (counted := explainer.counted_slot(latest.timetable)) not in explanation.details:
                explanation = explanation.adding(counted)
            explanation = (
                explanation.adding(*explainer.present())
                if explanation.answer != "daemon_down"
                else explanation
            )
        else:
            explanation = _at(explainer, versions, when)
        explanation = explanation_flows.with_flow(explainer, explanation)
        return {
            "job": job,
            "time": moment(when),
            "answer": explanation.answer,
            "text": explanation.text,
            "details": list(explanation.details),
            "run": run_reports(view, [explanation.run])[0] if explanation.run else None,
            "flow": explanation.flow,
            "made_good": explanation.made_good,
        }


def _job(name: str, version: Version | None) -> "Job":
    from schedd.config.job import Job

    return Job(name, "", json.loads(version.keys) if version else {})


def _instant_meant(explainer: Explainer, versions: list[Version], text: str) -> float:
    """Parse a typed time. A day with no time stands for its last slot so far."""
    from schedd.schedule import parse_time

    now = explainer.view.now
    start = parse_time(text, explainer.zone, now, prefer="past")
    end = parse_time(text, explainer.zone, now, prefer="past", end_of_day=True)
    end = min(end, now) if start <= now else end
    return next((slot for slot in _slots_by(explainer, versions, start, end) if slot >= start), end)


def _slots_by(
    explainer: Explainer, versions: list[Version], start: float, end: float
) -> Iterator[int]:
    """Candidates for the last slot up to `end`: the job's own, its runs', and its parents'."""
    view, name = explainer.view, explainer.name
    job = _job(name, reader.version_at(versions, end))
    if job.timetable:
        yield job.timetable.previous(end) or 0
    if job.timetable and job.timetable.after_run:
        yield _last_counted(explainer, end)
    if run := lookup.last_as_of(view.database, name, start, end):
        yield run.as_of or 0
    if flow := flow_lookup.of_slots(view.database, name, start, end):
        yield flow.slot or 0
    for source in explanation_flows.scheduled_above(view, name):
        version = reader.version_at(reader.versions(view.database, source), end)
        if timetable := _job(source, version).timetable:
            yield timetable.previous(end) or 0


def _without_time(
    explainer: Explainer, versions: list[Version], job: "Job"
) -> tuple[float, Explanation]:
    """Explain the last slot or, if there is none, how things stand. Also returns its time."""
    view, now = explainer.view, explainer.view.now
    is_in_force = bool(versions) and versions[-1].until > now
    if job.name not in BUILT_IN and (job.schedule_problem or not (is_in_force and job.enabled)):
        return now, _at(explainer, versions, now)
    timetable = job.timetable
    in_flow = (
        explanation_flows.of_present(explainer, job.depends_on, job.step_of)
        if _follows(job)
        else None
    )
    slot = timetable.previous(now) if timetable else None
    if timetable and not (slot and slot > versions[-1].since):  # none since the file was changed
        record = lookup.last_with_slot(view.database, job.name)
        slot = (record.last_slot or record.slot) if record else None
    if timetable and timetable.has_wait:
        run = next(iter(newest(view, job.name, 1)), None)
        if run and run.trigger == "boot" and run.created > (slot or 0):
            return run.created, explainer.of_run(run, run.created)
        slot = max(slot or 0, _last_counted(explainer, now)) if timetable.after_run else slot
    if slot:
        explanation = _at(explainer, versions, slot)
        if in_flow and (in_flow.run is None or in_flow.run.slot is None):
            explanation = explanation.adding(in_flow.text, *in_flow.details)
        return slot, explanation
    if in_flow:
        return in_flow.run.created if in_flow.run else now, in_flow
    if run := next(iter(newest(view, job.name, 1)), None):
        return run.created, explainer.of_run(run, run.created)
    if timetable and (timetable.rules or timetable.after_run):
        text = f"{job.name} has had no slot since {explainer.at(versions[-1].since)}."
        return now, Explanation("not_due", text).adding(*explainer.neighbours(timetable, now, now))
    how = timetable.describe() if timetable else "when it is triggered or enqueued"
    how += _events(job)
    return now, Explanation("not_due", f"{job.name} has no run in its history. It runs only {how}.")


def _last_counted(explainer: Explainer, now: float) -> int:
    """The latest slot of a job that counts from its runs, with or without a record."""
    database, name = explainer.view.database, explainer.name
    state, record = reader.job_state(database, name), lookup.last_with_slot(database, name)
    slots = [state and state.run_slot, record and (record.last_slot or record.slot)]
    return max((slot for slot in slots if slot and slot <= now), default=0)


def _follows(job: "Job") -> bool:
    return bool(job.depends_on or job.step_of)


def _at(explainer: Explainer, versions: list[Version], when: float) -> Explanation:
    """What became of the job at that time, and of the slot that the time may be."""
    slot = floor(when)
    job = _job(explainer.name, reader.version_at(versions, when) or next(iter(versions), None))
    timetable = explainer.with_counted(job.timetable, slot)
    if _follows(job) and not (timetable and timetable.has(slot)):
        return explanation_flows.of_slot(explainer, slot) or _by_schedule(explainer, versions, when)
    return explanation_flows.with_other_runs(
        explainer, _by_schedule(explainer, versions, when), slot
    )


def _of_slot_above(explainer: Explainer, slot: int) -> Explanation | None:
    """Why no flow came to the job for a slot of one further up."""
    view = explainer.view
    for source in explanation_flows.scheduled_above(view, explainer.name):
        versions = reader.versions(view.database, source)
        timetable = _job(source, reader.version_at(versions, slot)).timetable
        if timetable and timetable.why_not(slot) is None:
            found = _at(explainer._replace(name=source), versions, slot)
            has_run = found.run is not None and found.run.started is not None
            text = f"{explainer.name} follows {source}. {found.text}"
            if has_run:
                text += f" No flow of it with {explainer.name} is in the history."
            return Explanation("not_due" if has_run else found.answer, text, found.details)
    return None


def _by_schedule(explainer: Explainer, versions: list[Version], when: float) -> Explanation:
    """Explain a time by the job's own schedule, and by any run that it had then."""
    view, name, second = explainer.view, explainer.name, floor(when)
    version = reader.version_at(versions, when)
    job = _job(name, version)
    timetable = explainer.with_counted(job.timetable, second)
    why_not = timetable.why_not(second) if timetable else "it has no schedule"
    if not timetable and (events := _events(job)):
        why_not = f"it runs only when it is triggered or enqueued{events}"
    if version and job.enabled and why_not is None:
        record = next((r for r in view.active if r.job == name and r.slot == second), None)
        record = record or lookup.of_slot(view.database, name, second)
        if record and not lookup.is_armed(record):
            return explainer.of_run(view.current(record), second)
        return explainer.of_unrecorded_slot(job, second)

    at, tense = explainer.at(when), "was" if when < view.now else "is"
    if version is None and name not in BUILT_IN:
        explanation = _absence(explainer, versions, when)
    elif version and not job.enabled:
        since = f"Its file has had enabled = false since {explainer.at(version.since)}."
        explanation = Explanation("disabled", f"{name} {tense} disabled at {at}.", [since])
    elif job.schedule_problem:
        text = f"{name}'s schedule as of {at} is now refused, so it gives no slots."
        explanation = Explanation("broken", text, [job.schedule_problem])
    elif not timetable and _follows(job):
        if above := _of_slot_above(explainer, second):
            return above
        if when >= view.now:
            return explanation_flows.of_present(explainer, job.depends_on, job.step_of)
        text = f"{name} was not due at {at}: no flow had come to it."
        explanation = explanation_flows.held_back_at(explainer, when) or Explanation(
            "not_due", text
        )
    else:
        explanation = Explanation("not_due", f"{name} {tense} not due at {at}: {why_not}.")
        if timetable and version:
            explanation = explanation.adding(*explainer.neighbours(timetable, when, version.since))
    # People give times to the minute.
    span = 60 if when % 60 == 0 else 1
    run = lookup.during(view.database, name, second, second + span) if when <= view.now else None
    if run is None:
        return explanation
    also = (
        explanation.text
        if timetable or explanation.answer in ("disabled", "no_job", "broken")
        else ""
    )
    return explainer.of_run(view.current(run), when).adding(also)


def _events(job: "Job") -> str:
    return ", or for a watched file" * bool(job.watch) + ", or for a webhook" * bool(job.webhook)


def _absence(explainer: Explainer, versions: list[Version], when: float) -> Explanation:
    """Explain a time at which no stored version of the job was in force."""
    from schedd.control.state.settings import stored_settings

    view, name, at = explainer.view, explainer.name, explainer.at
    removed = max((each.until for each in versions if each.until <= when), default=None)
    added = min((each.since for each in versions if each.since > when), default=None)
    if added is None and (removed is None or when >= view.now):
        view.follow_files(name)
        row = reader.job(view.database, name)
        if row and row.error:
            return Explanation(
                "broken", f"{name} cannot run: its file is broken.", row.error.split("\n")
            )
        if row:
            return Explanation("daemon_down", f"No daemon has run since {name} was added.")
    back = f"The daemon {'next' if removed else 'first'} saw it at {at(added)}." if added else ""
    if removed:
        text = f"{name} did not exist at {at(when)}: it was removed at {at(removed)}."
        return Explanation("no_job", text).adding(back)
    kept = stored_settings(view.database).history_max_age
    if when < view.now - kept:
        text = f"Nothing is known of {name} at {at(when)}: the history keeps {duration(kept)}."
        return Explanation("pruned", text)
    return Explanation("no_job", f"{name} did not exist at {at(when)}.").adding(back)
