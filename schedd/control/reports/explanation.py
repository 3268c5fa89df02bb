"""Why a job ran at some time, or did not."""

import json
from math import floor
from typing import TYPE_CHECKING

from schedd.control.reports import stories
from schedd.control.reports.runs import find_run, newest, run_report
from schedd.control.reports.stories import Story, Teller
from schedd.control.reports.view import BUILT_IN, Report, look, moment
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.store import lookup, reader
from schedd.store.reader import Version
from schedd.text import duration, printable

if TYPE_CHECKING:
    from schedd.config.job import Job


def why(
    instance: Instance, job: str, when: str | float | None = None, *, run: int | None = None
) -> Report:
    """`when` is an instant, or a typed time in the job's zone. None is the last slot."""
    from schedd.schedule import parse_time

    with look(instance) as view:
        view.require(job)
        versions = reader.versions(view.database, job)
        latest = _job(job, versions[-1] if versions else None)
        teller = Teller(view, job, latest.zone)
        if isinstance(when, str):
            when = parse_time(when, latest.zone, view.now, prefer="past")
        if run is not None:
            record = view.current(find_run(view, run))
            if record.job != job:
                raise ScheddError(f'Run {run} belongs to the job "{printable(record.job)}".')
            when = record.slot or record.created
            story = teller.of_run(record, when)
        elif when is None:
            when, story = _latest(teller, versions, latest)
        else:
            story = _at(teller, versions, when)
        return {
            "job": job,
            "time": moment(when),
            "answer": story.answer,
            "text": story.text,
            "details": story.details,
            "run": run_report(story.run) if story.run else None,
        }


def _job(name: str, version: Version | None) -> "Job":
    from schedd.config.job import Job

    return Job(name, "", json.loads(version.keys) if version else {})


def _latest(teller: Teller, versions: list[Version], job: "Job") -> tuple[float, Story]:
    """With no time given: the last slot, or else how things stand."""
    view, now = teller.view, teller.view.now
    is_in_force = bool(versions) and versions[-1].until > now
    if job.name not in BUILT_IN and not (is_in_force and job.enabled):
        return now, _at(teller, versions, now)
    timetable, chain = job.timetable, teller.of_chain(job, now)
    slot = timetable.previous(now) if timetable else None
    if timetable and not (slot and slot > versions[-1].since):  # none since the file was changed
        record = lookup.last_with_slot(view.database, job.name)
        slot = (record.last_slot or record.slot) if record else None
    if slot:
        story = _at(teller, versions, slot)
        return slot, story.adding(chain.text, *chain.details) if chain else story
    run = next(iter(newest(view, job.name, 1)), None)
    if chain and not (run and (run.finished is None or chain.answer == "not_due")):
        return now, chain
    if run:
        return run.created, teller.of_run(run, run.created).adding(
            *(chain.details if chain else ())
        )
    if timetable and timetable.rules:
        story = Story(
            "not_due", f"{job.name} has had no slot since {teller.at(versions[-1].since)}."
        )
        return now, story.adding(*teller.neighbours(timetable, now, now))
    how = "at boot" if timetable else "when it is triggered or enqueued"
    return now, Story("not_due", f"{job.name} has no run in its history. It runs only {how}.")


def _at(teller: Teller, versions: list[Version], when: float) -> Story:
    view, name, second = teller.view, teller.name, floor(when)
    version = next((each for each in reversed(versions) if each.since <= when < each.until), None)
    job = _job(name, version)
    timetable = job.timetable
    why_not = timetable.why_not(second) if timetable else "it has no schedule"
    if version and job.enabled and why_not is None:
        record = next((r for r in view.active if r.job == name and r.slot == second), None)
        record = record or lookup.of_slot(view.database, name, second)
        if record and not lookup.is_armed(record):
            return teller.of_run(record, second)
        return teller.of_unrecorded_slot(job, second)

    if version is None and name not in BUILT_IN:
        story = _absence(teller, versions, when)
    elif version and not job.enabled:
        story = Story(
            "disabled",
            f"{name} {teller.tense(when)} disabled at {teller.at(when)}: its file has had "
            f"enabled = false since {teller.at(version.since)}.",
        )
    elif (chain := teller.of_chain(job, when)) and not timetable:
        story = chain
    else:
        story = Story(
            "not_due", f"{name} {teller.tense(when)} not due at {teller.at(when)}: {why_not}."
        )
        if timetable and version:
            story = story.adding(*teller.neighbours(timetable, when, version.since))
    # People give times to the minute.
    span = 60 if when % 60 == 0 else 1
    run = lookup.during(view.database, name, second, second + span) if when <= view.now else None
    if run:
        run = view.current(run)
        if run.state in ("waiting", "running") or (run.finished or 0) >= second:
            also = [story.text] if timetable or story.answer in ("disabled", "no_job") else []
            return teller.of_run(run, when).adding(*also)
    return story


def _absence(teller: Teller, versions: list[Version], when: float) -> Story:
    from schedd.config.folder import files_of
    from schedd.config.settings import Settings

    view, name, at = teller.view, teller.name, teller.at
    earlier = [each.until for each in versions if each.until <= when]
    later = [each.since for each in versions if each.since > when]
    row = reader.job(view.database, name)
    if not later and row and row.error:
        text = f"{name} has no valid version: its file has been broken from the first."
        return Story("broken", text, row.error.split("\n"))
    if not later and files_of(view.instance, name) and not (earlier and when < view.now - 1):
        story = Story("daemon_down", f"No daemon has read the file of {name} yet.")
        return story.adding(*stories.how_to_start(view))
    if earlier:
        return Story(
            "no_job", f"{name} did not exist at {at(when)}: it was removed at {at(max(earlier))}."
        )
    remembered = Settings(view.database.fact("settings", {})).history_max_age
    first = (
        f"The first version of its file that schedd knows was read at {at(min(later))}."
        if later
        else ""
    )
    if when < view.now - remembered or not later:
        text = (
            f"Nothing is known of {name} at {at(when)}: the history keeps {duration(remembered)}."
        )
        return Story("pruned", text).adding(first)
    return Story("no_job", f"{name} did not exist yet at {at(when)}.").adding(first)
