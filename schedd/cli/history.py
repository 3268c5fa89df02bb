"""schedd history"""

import click

from schedd.cli.choosing import job_names
from schedd.cli.common import (
    chosen_instance,
    chosen_period,
    jobs_argument,
    json_option,
    period_options,
    print_json,
)
from schedd.cli.run_table import runs_table
from schedd.cli.tables import show
from schedd.control import reports
from schedd.model import ALWAYS

_USUAL = 20
_MOST_SINCE = 1000


@click.command("history")
@jobs_argument()
@click.option(
    "-n",
    "count",
    metavar="N",
    type=click.IntRange(1),
    help="How many runs [20; 1000 with --since].",
)
@period_options("runs")
@click.option(
    "--state",
    "states",
    metavar="S",
    multiple=True,
    type=click.Choice(reports.STATES, case_sensitive=False),
    help=f"Only runs in this state: {', '.join(reports.STATES)}. May be repeated.",
)
@click.option("--before", metavar="ID", type=int, help="Only runs older than this one.")
@click.option("--flow", metavar="ID", help="Show a flow as a tree, given any of its runs.")
@json_option
def history_command(
    jobs: tuple[str, ...],
    count: int | None,
    since: str | None,
    until: str | None,
    states: tuple[str, ...],
    before: int | None,
    flow: str | None,
    as_json: bool,
) -> None:
    """Show the runs of some jobs or of all, newest first.

    Slots that were skipped or missed are here too, with the reason.

    \b
    Examples:
      schedd history backup
      schedd history --state failed --state timed_out -n 50
      schedd history --since "tuesday 03:00" --until "tuesday 04:00"
      schedd history --flow 4711
    """
    period = chosen_period(since, until)
    is_chosen = bool(states) or before is not None or period != ALWAYS
    if flow is not None:
        if jobs or is_chosen:
            raise click.UsageError(
                "--flow shows one whole flow: give no JOB, --state, --before, --since or --until."
            )
        return _show_flow(flow, as_json)
    limit = count or (_USUAL if since is None else _MOST_SINCE)
    instance = chosen_instance()
    job = job_names(instance, jobs)
    runs = reports.list_runs(
        instance, job, states=states, before=before, limit=limit, period=period
    )
    if as_json:
        print_json(runs)
    elif runs:
        show(
            runs_table(
                runs, "trigger" if isinstance(job, str) else "job", is_dated=period != ALWAYS
            )
        )
    else:
        click.echo("No such runs." if is_chosen else "No runs yet.")
    if count is None and len(runs) == _MOST_SINCE:
        click.echo(f"There may be more. To see them, add --before {runs[-1]['id']}.", err=True)


def _show_flow(flow: str, as_json: bool) -> None:
    from schedd.cli.flow_tree import flow_lines

    instance = chosen_instance()
    report = reports.show_flow(instance, flow)
    if as_json:
        print_json(report)
    else:
        show(flow_lines(report, instance.options))
