"""schedd list"""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from schedd.cli.common import chosen_instance, job_argument, json_option, print_json
from schedd.cli.run_table import COLOURS
from schedd.cli.tables import Cell, show, table, warn, wrap
from schedd.control import reports
from schedd.control.connection import daemon_down
from schedd.control.reports.jobs import FILTERS
from schedd.text import relative, seconds_since

MARKS = {
    "succeeded": "+",
    "failed": "F",
    "timed_out": "T",
    "lost": "L",
    "missed": "M",
    "skipped": "s",
    "cancelled": "c",
}


@click.command("list")
@job_argument("match", metavar="[TEXT|PATTERN]...", nargs=-1)
@click.option(
    "--only",
    metavar="KIND",
    type=click.Choice(FILTERS, case_sensitive=False),
    help=f"Only jobs of one kind: {', '.join(FILTERS)}.",
)
@json_option
def list_command(match: tuple[str, ...], only: str | None, as_json: bool) -> None:
    """List the jobs, with their next slots and latest results.

    With TEXT, only those whose names hold it. RECENT has a mark for each of the last ten results,
    newest last: + succeeded, F failed, T timed out, L lost, M missed, s skipped, c cancelled.

    \b
    Examples:
      schedd list
      schedd list backup --only failing
      schedd list 'sales/*'
    """
    from schedd.config.patterns import is_pattern, no_match

    instance = chosen_instance()
    listing = reports.list_jobs(instance, match=match, only=only)
    for word in filter(is_pattern, match):
        if not reports.list_jobs(instance, match=word, limit=1)["total"]:
            raise no_match(word)
    jobs = listing["jobs"]
    if as_json:
        print_json(jobs)
    elif jobs:
        header = ("JOB", "SCHEDULE", "NEXT", "LAST", "RECENT", "NOTE")
        show([*table(header, map(_row, jobs), elastic=1), *_legend(jobs)])
    elif match or only:
        click.echo("No such jobs.")
    else:
        show(wrap(f"No jobs in {instance.jobs}. To add one: schedd {instance.options}add --help"))
    for fault in listing["faults"]:
        warn(fault)
    if not as_json and any(job["error"] for job in jobs):
        warn(f"To see what is wrong with the broken files: schedd {instance.options}check")
    if not as_json and listing["drained"]:
        warn(f"This host is drained, and starts nothing until: schedd {instance.options}undrain")
    if as_json or listing["daemon_running"]:
        return
    if (state := listing["daemon_state"]) == "down":
        warn(str(daemon_down(instance)))
    else:
        warn(f"The daemon is {state}, and starts nothing. See: schedd {instance.options}status")


def _row(job: Mapping[str, Any]) -> list[Cell]:
    file = job["step_of"]
    parents = [it.removeprefix(f"{file}:") if file else it for it in job["depends_on"]]
    schedule = (
        job["schedule"] or (parents and f"after {', '.join(parents)}") or (file and f"with {file}")
    )
    events = [*(f"watch {pattern}" for pattern in job["watch"]), *["webhook"] * job["webhook"]]
    schedule = "; ".join(filter(None, (schedule, *events)))
    return [
        "  " * bool(file) + job["name"],
        schedule or ("on demand" if job["enabled"] or not job["error"] else "-"),
        next_slot(job["next"]) or "-",
        relative(job["last_time"]) or "-",
        (recent_marks(job["recent"]), COLOURS.get(job["last_state"])),
        condition({**job, "error": None} if file and job["enabled"] else job),  # the file has it
    ]


def next_slot(moment: str | None) -> str:
    """Such as "in 5m", or "due" while the slot waits for its jitter or its turn in a pool."""
    return "due" if moment and seconds_since(moment) > 0 else relative(moment)


def recent_marks(states: list[str]) -> str:
    return "".join(map(MARKS.__getitem__, states))


def condition(job: Mapping[str, Any]) -> tuple[str, str | None]:
    """The words for all that is out of the ordinary, and the colour of the worst."""
    found = [
        (job["error"], "broken", "red"),
        (job["failing"], "failing", "red"),
        (job["overdue"], "overdue", "red"),
        (job["held_back"], "held back", "yellow"),
        (job["approvals"], "awaits approval", "yellow"),
        (job["paused"], "paused", "yellow"),
        (not job["enabled"] and not job["error"], "disabled", "yellow"),
        (job["running"], "running" if job["running"] == 1 else f"{job['running']} running", "cyan"),
        (job["waiting"], f"{job['waiting']:,} waiting", None),
    ]
    found = [each for each in found if each[0]]
    return ", ".join(word for _, word, _ in found), found[0][2] if found else None


def _legend(jobs: Sequence[Mapping[str, Any]]) -> list[str]:
    seen = {state for job in jobs for state in job["recent"]}
    if seen <= {"succeeded"}:
        return []
    marks = (f"{mark} {state}" for state, mark in MARKS.items() if state in seen)
    return ["", *wrap(f"Newest last: {', '.join(marks)}")]
