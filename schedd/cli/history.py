"""schedd history"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import click

from schedd import text
from schedd.cli.common import chosen_instance, job_argument, json_option, print_json
from schedd.cli.tables import Cell, clock, relative, seconds_since, show, table
from schedd.control import reports
from schedd.model import failure_text

COLOURS = {
    "succeeded": "green",
    "running": "cyan",
    **dict.fromkeys(("failed", "timed_out", "lost", "missed"), "red"),
    **dict.fromkeys(("skipped", "cancelled", "held_back"), "yellow"),
}


@click.command("history")
@job_argument(required=False)
@click.option(
    "-n", "count", metavar="N", type=click.IntRange(1), default=20, help="How many runs [20]."
)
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
    job: str | None,
    count: int,
    states: tuple[str, ...],
    before: int | None,
    flow: str | None,
    as_json: bool,
) -> None:
    """Show the runs of one job or of all, newest first.

    Slots that were skipped or missed are here too, with the reason.

    \b
    Examples:
      schedd history backup
      schedd history --state failed --state timed_out -n 50
      schedd history --flow 4711
    """
    if flow is not None:
        if job is not None or states or before is not None:
            raise click.UsageError("--flow shows one whole flow: give no JOB, --state or --before.")
        return _show_flow(flow, as_json)
    runs = reports.list_runs(chosen_instance(), job, states=states, before=before, limit=count)
    if as_json:
        print_json(runs)
    elif runs:
        show(runs_table(runs, "job" if job is None else "trigger"))
    else:
        click.echo("No such runs." if states or before is not None else "No runs yet.")


def _show_flow(flow: str, as_json: bool) -> None:
    from schedd.cli.flow_tree import flow_lines

    instance = chosen_instance()
    report = reports.show_flow(instance, flow)
    if as_json:
        print_json(report)
    else:
        show(flow_lines(report, instance.options))


def runs_table(runs: Sequence[Mapping[str, Any]], second: str, indent: int = 0) -> list[str]:
    header = ("RUN", "FLOW", second.upper(), "WHEN", "STATE", "TOOK", "CPU", "MEMORY", "NOTE")
    return table(header, (_row(run, second) for run in runs), right=(0, 1, 5, 6, 7), indent=indent)


def _row(run: Mapping[str, Any], second: str) -> list[Cell]:
    took = seconds_since(run["started"]) if run["state"] == "running" else run["duration"]
    return [
        str(run["id"]),
        str(run["flow"] or ""),
        run[second],
        relative(run["started"] or run["last_slot"] or _own_slot(run) or run["created"]),
        (run["state"], COLOURS.get(run["state"])),
        "" if took is None else text.duration(max(0, took)),
        "" if run["cpu"] is None else text.duration(run["cpu"]),
        "" if run["memory"] is None else text.size(run["memory"]),
        remark(run),
    ]


def _own_slot(run: Mapping[str, Any]) -> str | None:
    return run["slot"] if run["trigger"] in ("schedule", "catch_up") else None


def remark(run: Mapping[str, Any]) -> str:
    parts = [text.plural(run["count"], "slot")] if run["count"] > 1 else []
    if run["slot"] and run["trigger"] in ("backfill", "manual"):
        parts.append(f"slot {clock(run['slot'])}")
    if run["item"] is not None:
        parts.append(f"item {run['item']}")
    if run["activity"]:
        parts.append(run["activity"])
    if run["waiting_for"]:
        parts.append(f"for {run['waiting_for']}")
    elif run["attempt"] > 1:
        parts.append(f"attempt {run['attempt']}")
    if run["state"] == "running" and run["progress"] is not None:
        parts.append(f"progress: {value_text(run['progress'])}")
    if run["reason"]:
        reason = failure_text(run["reason"], run["last_line"])
        parts.append(f"stopping: {run['reason']}" if run["state"] == "running" else reason)
    elif run["result"] is not None:
        parts.append(f"result: {value_text(run['result'])}")
    return ", ".join(parts)


def value_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
