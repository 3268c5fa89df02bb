"""schedd plan"""

import math
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

import click

from schedd.cli.common import chosen_instance, json_option, parsing, print_json
from schedd.cli.tables import clock, paint, show, table, wrap
from schedd.control.forecast import plan as plans
from schedd.control.forecast.assumptions import some_of
from schedd.control.reports.view import Report
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.text import duration, plural
from schedd.units import parse_duration

_MOST_ROWS = 15
_PEAKS_SHOWN = 5
_BARS, _PLAIN_BARS = "▁▂▃▄▅▆▇█", "12345678"


@click.command("plan")
@click.argument("folder", required=False, type=click.Path(exists=True, file_okay=False))
@click.option(
    "--for", "length", metavar="DURATION", default="7d", help="How far to look.", show_default=True
)
@json_option
def plan_command(folder: str | None, length: str, as_json: bool) -> None:
    """Show what the coming days will bring, and start nothing.

    It runs the scheduler in simulated time from the present state, with each job's usual duration.
    It shows the busiest instants, the slots that would be skipped or wait, the times that daylight
    saving moves, and the next quiet gap. With a FOLDER of job files, it shows what would happen if
    those replaced jobs.d now.

    \b
    Examples:
      schedd plan
      schedd plan ~/jobs-repository --for 30d
    """
    with parsing("--for"):
        seconds = parse_duration(length)
    instance = chosen_instance()
    if folder is None:
        report = plans.plan(instance, seconds)
    else:
        report = _deployment(instance, seconds, os.path.abspath(folder))
    if as_json:
        print_json(report)
    else:
        show(_lines(report))


def _deployment(instance: Instance, seconds: float, folder: str) -> Report:
    from schedd.cli.check import print_findings
    from schedd.config.survey import Survey

    survey = Survey.of_folder(instance, folder)
    if errors := [finding for finding in survey.findings if finding.level == "error"]:
        print_findings(errors)
        raise ScheddError(f"There is no plan for a folder with {plural(len(errors), 'error')}.")
    if not survey.jobs:
        raise ScheddError(f"{folder} has no job file.")
    return plans.plan_deployment(instance, seconds, survey.jobs, survey.settings)


def _lines(report: Report) -> Iterator[str]:
    jobs = sum(job["runs"] > 0 for job in report["jobs"])
    most = max(hour["most_at_once"] for hour in report["hours"])
    rough = report["estimated"]
    yield from wrap(
        f"Until {clock(report['until'])}: {'an estimated ' if rough else ''}"
        f"{plural(report['runs'], 'run')} of {plural(jobs, 'job')}, at most {most:,} at once."
    )
    if rough:
        yield from wrap(f"Only estimated from {clock(rough['since'])}: {some_of(rough['jobs'])}.")
    mark = f" (estimated from {_short(rough['since'])})" if rough else ""
    if report["changes"]:
        yield from _section(f"What deploying would change{mark}", _changes(report))
    if sys.stdout.isatty() and most:
        yield from _section(f"Most runs at once, by hour{mark}", _chart(report["hours"], most))
    peaks = [
        [clock(peak["time"]), plural(peak["runs"], "start"), some_of(peak["jobs"])]
        for peak in report["peaks"][:_PEAKS_SHOWN]
    ]
    yield from _section(f"Busiest instants{mark}", table((), peaks, right=(1,), indent=2))
    skips = [
        [it["job"], f"{it['count']:,}", _short(it["first"]), it["reason"]] for it in report["skips"]
    ]
    yield from _section(
        f"Skipped or cut short{mark}", _rows(("JOB", "SLOTS", "FIRST", "WHY"), skips)
    )
    waits = [
        [it["job"], f"{it['count']:,}", _short(it["first"]), duration(it["longest"]), it["reason"]]
        for it in report["waits"]
    ]
    yield from _section(f"Waiting{mark}", _rows(("JOB", "RUNS", "FIRST", "LONGEST", "FOR"), waits))
    moves = [f"{some_of(it['jobs'])}: {it['effect']}." for it in report["clock_changes"]]
    yield from _section("Daylight saving", _sentences(moves))
    yield from _section(f"Quiet{mark}", _sentences(_quiet(report)))
    notes = report["assumptions"]
    if names := report["no_history"]:
        notes = [f"With no history, a run is taken to end at once: {some_of(names)}.", *notes]
    yield from _section("Assumed", _sentences(notes))


def _section(title: str, lines: Sequence[str]) -> list[str]:
    return ["", paint(title, "bold"), *lines] if lines else []


def _sentences(texts: Sequence[str]) -> list[str]:
    return [line for text in texts for line in wrap(text, "  ", "    ")]


def _rows(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    lines = table(header, rows[:_MOST_ROWS], right=(1,), indent=2)
    more = len(rows) - _MOST_ROWS
    return [*lines, f"  and {more:,} more, which --json lists"] if more > 0 else lines


def _short(moment: str) -> str:
    return f"{datetime.fromisoformat(moment):%a %m-%d %H:%M:%S}"


def _chart(hours: Sequence[Report], most: int) -> list[str]:
    """A row for each day. An hour that the clocks repeat shows the busier of its two passes."""
    bars = _BARS if "utf" in (sys.stdout.encoding or "").lower() else _PLAIN_BARS
    days: dict[str, dict[int, int]] = defaultdict(dict)
    for hour in hours:
        time = datetime.fromisoformat(hour["time"])
        day = days[f"{time:%a %m-%d}"]
        day[time.hour] = max(day.get(time.hour, 0), hour["most_at_once"])

    def cell(runs: int | None) -> str:
        if not runs:
            return "  " if runs is None else ". "
        return bars[math.ceil(runs / most * len(bars)) - 1] * 2

    lines = [" " * 13 + "".join(f"{hour:02}".ljust(6) for hour in range(0, 24, 3)).rstrip()]
    for name, day in days.items():
        cells = "".join(cell(day.get(hour)) for hour in range(24))
        lines.append(f"  {name}  {paint(cells, 'cyan')}  {max(day.values()):,}")
    return lines


def _quiet(report: Report) -> list[str]:
    first, longest = report["next_quiet"], report["longest_quiet"]
    if longest is None:
        return ["Something is always running."]

    def words(gap: Report) -> str:
        length = duration(gap["seconds"])
        start = "now" if gap["since"] == report["since"] else clock(gap["since"])
        return f"from {start}, for {length}{' or more' if gap['until'] == report['until'] else ''}"

    if first is None:
        return [f"No gap lasts {duration(plans.QUIET)}. The longest is {words(longest)}."]
    lines = [f"Nothing runs {words(first)}."]
    return lines if longest == first else [*lines, f"The longest gap is {words(longest)}."]


def _changes(report: Report) -> list[str]:
    changes = report["changes"]
    texts = [f"{it.title()}: {some_of(changes[it])}." for it in ("added", "removed") if changes[it]]
    edited = [f"{it['job']} ({', '.join(it['keys'])})" for it in changes["edited"]]
    texts += [f"Edited: {some_of(edited)}."] if edited else []
    old, new = (it[0]["runs"] if it else 0 for it in (changes["peaks_before"], report["peaks"]))
    if old != new:
        texts.append(f"The busiest instant goes from {old:,} to {plural(new, 'start')}.")
    kinds = "runs", "skipped", "replaced", "waits"
    rows = [
        [it["job"], *(_step(it["before"][kind], it["after"][kind]) for kind in kinds)]
        for it in changes["effects"]
    ]
    return _sentences(texts) + _rows(("JOB", *map(str.upper, kinds)), rows) or ["  Nothing."]


def _step(before: int, after: int) -> str:
    return f"{before:,} -> {after:,}" if before != after else ""
