"""schedd why"""

import click

from schedd.cli.common import chosen_instance, job_argument, json_option, print_json
from schedd.cli.tables import show, wrap
from schedd.control import reports
from schedd.schedule import ScheduleError
from schedd.text import printable


@click.command("why")
@job_argument()
@click.argument("words", metavar="[TIME]", nargs=-1)
@click.option("--run", metavar="ID", type=int, help="Explain this run, in place of a TIME.")
@json_option
def why_command(job: str, words: tuple[str, ...], run: int | None, as_json: bool) -> None:
    """Say why a job ran at some time, or why it did not.

    TIME is read in the job's zone. A time of day alone is the latest that has passed, and a day
    alone is its last slot. With no TIME, it explains the last slot; or, for a step or a job
    with depends_on, what that is waiting for. For these, TIME may be the slot of their flow.

    \b
    Examples:
      schedd why backup
      schedd why backup yesterday 02:30
      schedd why mail --run 412
    """
    if words and run is not None:
        raise click.UsageError("Give a TIME or --run, not both.")
    try:
        report = reports.why(chosen_instance(), job, " ".join(words) if words else None, run=run)
    except ScheduleError as error:
        raise click.BadParameter(str(error), param_hint="TIME") from None
    if as_json:
        print_json(report)
    else:
        details = (line for detail in report["details"] for line in _lines(detail))
        show([*wrap(report["text"]), *details])


def _lines(detail: str) -> list[str]:
    is_command = detail.startswith("To ") and ": schedd " in detail  # whole, so it can be copied
    return [f"  {printable(detail)}"] if is_command else wrap(detail, "  ", "    ")
