"""schedd next"""

import heapq
import itertools
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import tzinfo
from typing import NamedTuple

import click

from schedd import text
from schedd.cli.common import chosen_instance, job_argument, json_option, parsing, print_json
from schedd.cli.tables import show, table, warn, wrap
from schedd.config import patterns
from schedd.config.delays import delay_between, pool_shares
from schedd.config.folder import files_of, prefix_at
from schedd.config.job import Job
from schedd.config.job_file import load_jobs, load_named
from schedd.config.job_kinds import ON_CALENDAR
from schedd.config.search import files_defining, no_such_job
from schedd.config.settings import load_settings
from schedd.config.survey import Survey
from schedd.config.zones import host_zone, named_zone, zone_name
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.schedule import ForeignSyntax, Schedule, ScheduleError, parse, parse_time
from schedd.system.files import can_read
from schedd.text import relative

_CRON_FIELD = re.compile(r"[\dH*?/,:~()-]+")


class _Start(NamedTuple):
    time: int  # the slot, plus the job's `jitter` and its turn in a pool
    job: str
    slot: int


@click.command("next")
@job_argument("words", metavar="[JOB...|FILE|SCHEDULE]", nargs=-1)
@click.option(
    "-n", "count", metavar="N", type=click.IntRange(1, 100_000), help="How many times to show."
)
@click.option("--after", metavar="TIME", help="Start from this time, not from now.")
@click.option(
    "--timezone",
    metavar="ZONE",
    help="Show times in this zone. A SCHEDULE and --after are read in it too.",
)
@json_option
def next_command(
    words: tuple[str, ...],
    count: int | None,
    after: str | None,
    timezone: str | None,
    as_json: bool,
) -> None:
    """Show a schedule in words, and its next times.

    With no argument, several jobs or a pattern, it shows the next run of each job; or, with -n, the
    next N runs of them all. A time includes the job's jitter and its turn in a pool. It reads the
    job files, so it knows nothing of pauses.

    \b
    Examples:
      schedd next backup
      schedd next "every weekday at 9am" -n 3 --timezone Europe/Berlin
      schedd next "OnCalendar=Sat *-*-1..7 18:00"
      schedd next -n 20 --after "tomorrow 02:00"
    """
    with parsing("--timezone"):
        zone = named_zone(zone_name(timezone)) if timezone else None
    instance = chosen_instance()
    if not words or _are_jobs(instance, words):
        zone = zone or host_zone()
        _show_all(instance, words, count, _start(after, zone), zone, as_json)
        return
    target = " ".join(words)
    if meant := _job_meant(instance, target):
        job, named = meant
        timetable, notes = job.timetable, _notes(job) + _step_notes(named)
        start = _start(after, zone := zone or job.zone)
        starts = next(_starts(instance, [job], _shares(instance, [job]), start), iter(()))
    else:
        zone = zone or host_zone()
        timetable, notes = _schedule_meant(instance, target, zone), []
        start = _start(after, zone)
        starts = (_Start(slot, "", slot) for slot in _slots(timetable, start))
    runs = list(itertools.islice(starts, count or 5))
    if as_json:
        print_json([text.iso(run.time, zone) for run in runs])
        return
    if timetable:
        notes.insert(0, f"{timetable.describe()} ({timetable.zone})")
        notes += _kind_notes(timetable)
    rows = (_row(run, zone) for run in runs)
    show([*(line for note in notes for line in wrap(note)), *table((), rows)])
    for warning in timetable.warnings(start) if timetable else []:
        warn(warning)


def _starts(
    instance: Instance, jobs: Sequence[Job], shares: Mapping[str, float], start: float
) -> Iterator[Iterator[_Start]]:
    """For each job with a schedule, its starts after `start`."""
    stored, now = _stored_slots(instance, jobs), time.time()
    for job in jobs:
        if timetable := job.timetable:
            slot = stored.get(job.name)
            if slot and timetable.has_wait:
                timetable = timetable.with_counted(slot)
            # The turn of an earlier slot may be still to come, unless the job is newer than it.
            earlier = timetable.previous(start) if job.jitter or job.spread else None
            since = earlier - 1 if earlier and (earlier > now or earlier == slot) else start
            yield _delayed(job, timetable, shares.get(job.name, 0), since, start)


def _delayed(
    job: Job, timetable: Schedule, share: float, since: float, start: float
) -> Iterator[_Start]:
    for slot in _slots(timetable, since):
        due: float = slot
        if share or job.jitter:
            due += delay_between(job, slot, timetable.next_after(slot), share, timetable.interval)
        if due > start:
            yield _Start(int(due), job.name, slot)


def _stored_slots(instance: Instance, jobs: Sequence[Job]) -> dict[str, int]:
    """The next slots that only the state knows: those after a wait, or that wait for their turn."""
    texts = {
        job.name: "; ".join(job.schedule)
        for job in jobs
        if job.timetable and (job.timetable.has_wait or job.jitter or job.spread)
    }
    if texts:
        from schedd.control import reports

        with suppress(ScheddError, OSError):
            rows = reports.list_jobs(instance, match="" if jobs[1:] else jobs[0].name)["jobs"]
            return {
                row["name"]: int(text.from_iso(row["next"]))
                for row in rows
                if row["next"] and row["schedule"] == texts.get(row["name"])
            }
    return {}


def _shares(
    instance: Instance, jobs: Sequence[Job], installed: Sequence[Job] | None = None
) -> dict[str, float]:
    """How far into its pool's cycle each of the jobs starts, beside the installed ones."""
    if not any(job.spread for job in jobs):
        return {}
    if not can_read(instance.database):
        from schedd.control.reports.schedules import schedules

        with suppress(ScheddError):  # anyone may ask about a file of their own
            return {name: keys.get("share", 0) for name, keys in schedules(instance).items()}
        return {}
    every = {job.name: job for job in (*(installed or _survey(instance).jobs), *jobs)}.values()
    pools = pool_shares((job.name, job.spread) for job in every if job.spread and job.enabled)
    return {name: share for pool in pools.values() for name, share in pool.items()}


def _survey(instance: Instance) -> Survey:
    survey = Survey(instance, load_settings(instance))
    survey.add_folder(str(instance.jobs))
    survey.check_relations()
    return survey


def _are_jobs(instance: Instance, words: tuple[str, ...]) -> bool:
    """Whether they are several jobs or a pattern, and not one job, a file or a schedule."""
    target = " ".join(words)
    if not (words[1:] or patterns.is_pattern(target)) or files_of(instance, target):
        return False
    with suppress(ScheddError):
        _schedule_meant(instance, target, host_zone())
        return False
    # What starts like a schedule is to be told of its mistake, though it has stars.
    if target != "*" and (_CRON_FIELD.fullmatch(words[0]) or re.search("[ =]", words[0])):
        return False
    if any(map(patterns.is_pattern, words)):
        return True
    if not can_read(instance.database):
        return not _served_jobs(instance).keys().isdisjoint(words)
    return any(files_defining(instance, word) for word in words)


def _job_meant(instance: Instance, target: str) -> tuple[Job, Job] | None:
    """The job that has the schedule, and the job or step that was named."""
    if not can_read(instance.database) and (served := _served_job(instance, target)):
        return served
    if files_defining(instance, target):
        named, jobs = load_named(instance, target, load_settings(instance))
        return jobs[0], named
    if target.lower().endswith(".toml") and (os.path.lexists(target) or "/" in target):
        prefix = prefix_at(instance, os.path.dirname(os.path.abspath(target)))
        job = load_jobs(target, load_settings(instance), check_trust=False, prefix=prefix)[0]
        return job, job
    return None


def _served_job(instance: Instance, target: str) -> tuple[Job, Job] | None:
    """As `_job_meant`, by asking the daemon. A schedule or a file gives None at once."""
    with suppress(ScheduleError):
        parse([target], host_zone())
        return None
    if target.lower().endswith(".toml") and os.path.lexists(target):
        return None
    try:
        jobs = _served_jobs(instance, target)
    except ScheddError:
        if set(target).isdisjoint(" =*") and target[:1] != "@":
            raise
        return None  # it is more likely a schedule with a mistake
    named = jobs.get(target)
    return (jobs.get(named.step_of or "", named), named) if named else None


def _served_jobs(instance: Instance, name: str | None = None) -> dict[str, Job]:
    from schedd.control.reports.schedules import schedules

    found = schedules(instance, name)
    for keys in found.values():
        keys.pop("share", None)
    return {it: Job(it, "", keys) for it, keys in found.items()}


def _schedule_meant(instance: Instance, target: str, zone: tzinfo) -> Schedule:
    try:
        return parse([target], zone)
    except ScheduleError as error:
        if isinstance(error, ForeignSyntax):
            with suppress(ScheduleError):
                return parse([ON_CALENDAR + target], zone)
        is_name = len(target.split()) == 1 and target[0] not in "@*" and "=" not in target
        if is_name and not isinstance(error, ForeignSyntax):
            raise no_such_job(instance, target) from None
        raise


def _start(after: str | None, zone: tzinfo) -> float:
    with parsing("--after", ScheduleError):
        return time.time() if after is None else parse_time(after, zone, time.time())


def _slots(timetable: Schedule, start: float) -> Iterator[int]:
    slot = timetable.next_after(start)
    while slot is not None:
        yield slot
        slot = timetable.next_after(slot)


def _notes(job: Job) -> list[str]:
    notes = []
    if job.depends_on:
        notes.append(f"Runs {_after(job)}.")
    elif not (job.schedule or job.watch or job.webhook):
        notes.append("No schedule: it runs on demand.")
    if job.watch:
        notes.append(f"Runs for each new or changed file in {', '.join(job.watch)}.")
    if job.webhook:
        notes.append(f"Runs for each delivery to /hooks/{job.name}.")
    if job.schedule and job.jitter:
        notes.append(f"Each run starts up to {text.duration(job.jitter)} after its slot.")
    if job.spread:
        notes.append(f'Each run starts at its turn in the pool "{job.spread}".')
    if not job.enabled:
        notes.append("It will not run while enabled = false.")
    return notes


def _kind_notes(timetable: Schedule) -> list[str]:
    notes = []
    if timetable.after_run:
        notes.append("Each such time is known only once the run before it has ended.")
    if holidays := timetable.holidays:
        less = ", less the job's holidays" if holidays.months or holidays.yearly else ""
        notes.append(f"Business days are Monday to Friday{less}.")
    return notes


def _step_notes(job: Job) -> list[str]:
    if not job.step_of:
        return []
    start = _after(job) if job.depends_on else "as the flow starts"
    note = f"runs {start}" if job.enabled else "is skipped while enabled = false"
    return [f"That is when {job.step_of} starts. Its step {job.short_name} {note}."]


def _after(job: Job) -> str:
    parents = ", ".join(job.depends_on)
    return {
        "success": f"after {parents}",
        "failure": f"after a failure of {parents}",
        "always": f"after {parents}, whatever the result",
    }[job.when]


def _row(run: _Start, zone: tzinfo, *names: str) -> list[str]:
    delay = f"{text.duration(run.time - run.slot)} after its slot" if run.time > run.slot else ""
    return [text.wall_time(run.time, zone), relative(text.iso(run.time)), *names, delay]


def _chosen(instance: Instance, words: Sequence[str], jobs: list[Job]) -> list[Job]:
    """Those of the valid `jobs` that the words stand for. A step stands for its file."""
    by_name = {job.name: job for job in jobs}
    names = patterns.choose(words, {job.name: bool(job.step_of) for job in jobs})
    for name in names:
        if name not in by_name and not files_defining(instance, name):
            raise no_such_job(instance, name, by_name)
    heads = (by_name[name].step_of or name for name in names if name in by_name)
    return [by_name[name] for name in dict.fromkeys(heads)]


def _show_all(
    instance: Instance,
    words: Sequence[str],
    count: int | None,
    start: float,
    zone: tzinfo,
    as_json: bool,
) -> None:
    broken: set[str] = set()
    if not can_read(instance.database):
        jobs = list(_served_jobs(instance).values())
    else:
        survey = _survey(instance)
        jobs, broken = survey.jobs, {it.file for it in survey.findings if it.level == "error"}
    chosen = [job for job in (_chosen(instance, words, jobs) if words else jobs) if job.enabled]
    starts = _starts(instance, chosen, _shares(instance, chosen, jobs), start)
    streams = (itertools.islice(each, count or 1) for each in starts)
    runs = list(itertools.islice(heapq.merge(*streams), count))
    if as_json:
        print_json([{"job": run.job, "time": text.iso(run.time, zone)} for run in runs])
    elif runs:
        show(table((), (_row(run, zone, run.job) for run in runs)))
    elif words:
        click.echo("None of these jobs has a run coming.")
    else:
        click.echo(f"No job in {text.printable(str(instance.jobs))} has a run coming.")
    if broken:
        left_out = text.plural(len(broken), "broken file")
        warn(f"{left_out} left out. Run: schedd {instance.options}check")
