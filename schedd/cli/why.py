"""schedd why"""

import time
from collections.abc import Sequence
from datetime import UTC
from typing import Any

import click

from schedd.cli.choosing import PerJob, choose
from schedd.cli.common import chosen_instance, job_argument, json_option, print_json
from schedd.cli.tables import show, wrap
from schedd.config.patterns import is_pattern
from schedd.control import reports
from schedd.control.reports.job_choice import choose_jobs
from schedd.errors import NotFound, PermissionDenied
from schedd.instance import Instance
from schedd.schedule import ScheduleError, parse_time
from schedd.text import printable


@click.command("why")
@job_argument("words", metavar="JOB... [TIME]", nargs=-1, required=True)
@click.option("--run", metavar="ID", type=int, help="Explain this run, in place of a TIME.")
@json_option
def why_command(words: tuple[str, ...], run: int | None, as_json: bool) -> None:
    """Say why a job ran at some time, or why it did not.

    TIME is read in the job's zone. A time of day alone is the latest that has passed, and a day
    alone is its last slot. With no TIME, it explains the last slot; or, for a step or a job
    with depends_on, what that is waiting for. For these, TIME may be the slot of their flow.

    \b
    Examples:
      schedd why backup
      schedd why backup yesterday 02:30
      schedd why mail --run 412
      schedd why 'sync@*' monday
    """
    instance = chosen_instance()
    count = _count_jobs(instance, words)
    when = " ".join(words[count:]) or None
    if when and run is not None:
        raise click.UsageError("Give a TIME or --run, not both.")
    chosen = choose(instance, words[:count])
    if chosen.is_several and run is not None:
        raise click.UsageError("A run is of one job. With --run, name only that.")

    def explain(job: str) -> dict[str, Any]:
        try:
            return reports.why(instance, job, when, run=run)
        except ScheduleError as error:
            raise click.BadParameter(str(error), param_hint="TIME") from None

    per_job = PerJob()
    found = per_job.results(chosen, explain)
    if as_json:
        print_json(chosen.one_or_list(found.values()))
    else:
        lines = []
        for job, report in found.items():
            text = f"{job}: {report['text']}" if chosen.is_several else report["text"]
            lines += ["", *wrap(text), *(it for each in report["details"] for it in _lines(each))]
        show(lines[1:])
    raise SystemExit(per_job.status)


def _count_jobs(instance: Instance, words: Sequence[str]) -> int:
    """How many of the words are jobs. Words that could be a job or a TIME are a TIME."""
    for count in range(1, len(words)):
        try:
            parse_time(" ".join(words[count:]), UTC, time.time(), prefer="past")
        except ScheduleError:
            if is_pattern(words[count]) or _is_job(instance, words[count]):
                continue
        return count
    return len(words)


def _is_job(instance: Instance, word: str) -> bool:
    try:
        return bool(choose_jobs(instance, [word]))
    except (NotFound, PermissionDenied):
        return False


def _lines(detail: str) -> list[str]:
    is_command = detail.startswith("To ") and ": schedd " in detail  # whole, so it can be copied
    return [f"  {printable(detail)}"] if is_command else wrap(detail, "  ", "    ")
