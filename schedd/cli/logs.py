"""schedd logs"""

import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain

import click

from schedd.cli.choosing import Chosen, choose
from schedd.cli.common import (
    chosen_instance,
    chosen_period,
    jobs_argument,
    json_option,
    period_options,
)
from schedd.cli.tables import Labels, warn
from schedd.control import reports
from schedd.control.reports.log_files import log_of
from schedd.control.reports.step_logs import no_file_notice, read_logs, steps_of
from schedd.errors import NotFound, ScheddError
from schedd.instance import Instance
from schedd.runner.logread import ALL, LogLine, Selection, read_blocks, read_log
from schedd.system.shortage import allow_all_descriptors
from schedd.text import printable

_LINES_BEFORE_FOLLOWING = 10
_POLL_SECONDS = 0.25
_HARMLESS = bytes(range(32, 127)) + b"\t\n"


@click.command("logs")
@jobs_argument()
@click.option("-f", "--follow", is_flag=True, help="Go on as the log grows, or until --run ends.")
@click.option(
    "--run", "which", metavar="ID|last", help="Only this run. With an id, JOB may be left out."
)
@period_options("lines")
@click.option(
    "--grep", metavar="REGEX", help="Only lines that match. Without capitals, it ignores case."
)
@click.option("--stderr", "only_stderr", is_flag=True, help="Only what the job wrote to stderr.")
@click.option("-n", "count", metavar="N", type=click.IntRange(0), help="Only the last N lines.")
@json_option
def logs_command(
    jobs: tuple[str, ...],
    follow: bool,
    which: str | None,
    since: str | None,
    until: str | None,
    grep: str | None,
    only_stderr: bool,
    count: int | None,
    as_json: bool,
) -> None:
    """Show a job's output, across its rotated log files.

    Each line has the time, the run's id and the stream. -f starts with the last ten lines, or
    with all of --run or --since; with --json it prints one object a line, not a list. A file of
    steps shows the lines of all its steps, and several jobs are merged in the same way.

    \b
    Examples:
      schedd logs backup -n 50
      schedd logs backup -f
      schedd logs --run 412
      schedd logs backup --run last --stderr
      schedd logs backup --since yesterday --grep 'denied|full'
    """
    instance = chosen_instance()
    if not jobs and which in (None, "last"):
        raise click.UsageError("Name a JOB, or a run with --run ID.")
    period = chosen_period(since, until)
    only = Selection(*period, None if grep is None else _pattern(grep), only_stderr)
    if follow and count is None and which is None and since is None:
        count = _LINES_BEFORE_FOLLOWING
    chosen = choose(instance, jobs)
    if chosen.is_several:
        goes_on = _until_end(instance, None, period.end) if follow else None
        runs = _runs_among(instance, chosen, which)
        if runs and follow:
            goes_on = partial(_any_goes_on, [_until_end(instance, it, period.end) for it in runs])
        names = [name for job, steps in chosen.steps.items() for name in (job, *steps)]
        allow_all_descriptors()
        lines = read_logs(instance, names, runs=runs, only=only, last=count, follow=goes_on)
        if not _write(_labelled(lines, names, "", as_json), follow, as_json) and count != 0:
            _say_empty("The logs of these jobs hold", which, only, as_json)
        return
    job = next(iter(jobs), None)
    run = _run_named(instance, job, which)
    if run is not None and (job is None or follow):
        job = _job_of(instance, run, job)
    assert job is not None
    path = reports.log_path(instance, job)
    log = log_of(instance, job)
    with suppress(ScheddError):  # a log can be read without the state
        if notice := no_file_notice(instance, job):
            warn(notice)
    goes_on = _until_end(instance, run, period.end) if follow else None
    pieces: Iterator[str]
    if steps := _steps_of(instance, job):
        allow_all_descriptors()
        runs = None if run is None else [run]
        lines = read_logs(instance, [job, *steps], runs=runs, only=only, last=count, follow=goes_on)
        pieces = _labelled(lines, steps, f"{job}:", as_json)
    elif as_json:
        pieces = map(_as_json, read_log(log, run=run, only=only, last=count, follow=goes_on))
    else:
        pieces = map(_as_text, read_blocks(log, run=run, only=only, last=count, follow=goes_on))
    if not follow:
        first = next(pieces, "")
        if not first and run is not None:
            _job_of(instance, run, job)
        pieces = chain([first], pieces)
    if not _write(pieces, follow, as_json) and count != 0:
        where = f"The logs of the steps of {job} hold" if steps else f"{path} holds"
        _say_empty(where, run, only, as_json)


def _labelled(
    lines: Iterator[tuple[str, LogLine]], jobs: list[str], prefix: str, as_json: bool
) -> Iterator[str]:
    label = Labels(name.removeprefix(prefix) for name in jobs)
    for name, line in lines:
        if as_json:
            yield _as_json(line, job=name)
        else:
            yield _as_text(f"{label(name.removeprefix(prefix))}{line.raw}\n".encode())


def _write(pieces: Iterator[str], follow: bool, as_json: bool) -> bool:
    """Print the pieces. Returns False if there were none, unless it was following the log."""
    first = "" if follow else next(pieces, "")
    if follow:
        with suppress(KeyboardInterrupt):
            sys.stdout.writelines(pieces)
    elif as_json:
        sys.stdout.writelines(chain(["[", first], (f",{piece}" for piece in pieces), ["]\n"]))
    else:
        sys.stdout.writelines(chain([first], pieces))
    sys.stdout.flush()  # here, where a closed pipe ends the command quietly
    return follow or bool(first)


def _say_empty(where: str, run: int | str | None, only: Selection, as_json: bool) -> None:
    what = "any run" if run is None else "the last runs" if run == "last" else f"run {run}"
    if not as_json:
        notice = f"{where} nothing of {what}{'' if only == ALL else ' that fits'}."
        click.echo(printable(notice), err=True)


def _runs_among(instance: Instance, chosen: Chosen, which: str | None) -> list[int] | None:
    if which != "last":
        run = _run_named(instance, None, which)
        return None if run is None else [run]
    runs = []
    for job in chosen.names:
        with suppress(NotFound):  # it has never run
            runs.append(reports.last_run(instance, job))
    return runs


def _any_goes_on(each: list[Callable[[], bool]]) -> bool:
    each[:] = [goes_on for goes_on in each if goes_on()]
    return bool(each)


def _run_named(instance: Instance, job: str | None, which: str | None) -> int | None:
    if which == "last" and job is not None:
        return reports.last_run(instance, job)
    try:
        return None if which is None else int(which)
    except ValueError:
        raise click.BadParameter(
            'expected the id of a run, or "last".', param_hint="--run"
        ) from None


def _pattern(typed: str) -> re.Pattern[str]:
    has_capitals = any(map(str.isupper, re.sub(r"\\.", "", typed)))
    try:
        return re.compile(typed, re.NOFLAG if has_capitals else re.IGNORECASE)
    except (re.error, OverflowError, RecursionError) as error:
        problem = f"{error}. To look for a character such as ( or *, put \\ before it."
        raise click.BadParameter(printable(problem), param_hint="--grep") from None


def _steps_of(instance: Instance, job: str) -> list[str]:
    try:
        return steps_of(instance, job)
    except ScheddError:  # a log can be read without the state, if it is there
        if os.path.exists(instance.job_log(job)):
            return []
        raise


def _job_of(instance: Instance, run: int, expected: str | None) -> str:
    job: str = reports.show_run(instance, run)["job"]
    if expected not in (None, job):
        raise ScheddError(f'Run {run} belongs to the job "{job}".')
    return job


def _until_end(instance: Instance, run: int | None, until: float) -> Callable[[], bool]:
    """A function that says whether to go on following: until the run ends, or until that time."""
    next_poll = 0.0

    def goes_on() -> bool:
        nonlocal next_poll
        sys.stdout.flush()
        if time.time() > until:
            return False
        if run is None or time.monotonic() < next_poll:
            return True
        next_poll = time.monotonic() + _POLL_SECONDS
        return reports.show_run(instance, run)["state"] in ("waiting", "running")

    return goes_on


def _as_text(block: bytes) -> str:
    """Decode and escape. The runner has done so too, but others may have written to the file."""
    text = block.decode(errors="replace")
    if block.translate(None, _HARMLESS).decode(errors="replace").isprintable():
        return text
    return re.sub(r"[^\t\n]+", lambda part: printable(part[0]), text)


def _as_json(line: LogLine, **more: str) -> str:
    entry = {**more, "time": line.time or None, "run": line.run or None, "stream": line.stream}
    return json.dumps(entry | {"text": line.text, "continued": not line.end}) + "\n"
