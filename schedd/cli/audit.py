"""schedd audit"""

from collections.abc import Mapping
from typing import Any

import click

from schedd.cli.common import (
    chosen_instance,
    chosen_period,
    job_argument,
    json_option,
    period_options,
    print_json,
)
from schedd.cli.tables import Cell, clock, show, table
from schedd.control.reports.audit_record import list_actions
from schedd.text import duration, iso, plural

_MOST_NAMES = 3
_WAYS = {"sudo": " (sudo)", "client": " (program)"}
_IN_SECONDS = ("delay", "debounce", "retry_delay", "timeout")


@click.command("audit")
@job_argument("jobs", metavar="[JOB]...", nargs=-1)
@click.option("--by", metavar="USER", help="Only what this user asked for.")
@click.option(
    "--action", "actions", metavar="NAME", multiple=True, help="Such as pause. May be repeated."
)
@click.option("--refused", is_flag=True, help="Only what was refused for lack of a right.")
@period_options("actions")
@click.option(
    "-n", "count", metavar="N", type=click.IntRange(1), default=20, help="How many actions [20]."
)
@json_option
def audit_command(
    jobs: tuple[str, ...],
    by: str | None,
    actions: tuple[str, ...],
    refused: bool,
    since: str | None,
    until: str | None,
    count: int,
    as_json: bool,
) -> None:
    """Show who paused, triggered, cancelled or approved what, newest first.

    \b
    Examples:
      schedd audit backup
      schedd audit 'sales/*' --action pause --since "last monday"
      schedd audit --by ann --json
    """
    entries = list_actions(
        chosen_instance(),
        jobs,
        by=by,
        actions=[it.lower() for it in actions],
        only_refused=refused,
        period=chosen_period(since, until),
        limit=count,
    )
    if as_json:
        print_json(entries)
    elif entries:
        has_hosts = len({it["host"] for it in entries}) > 1
        rows = (_row(it, has_hosts) for it in entries)
        show(table(("TIME", "BY", "HOST", "ACTION", "JOB", "RUN", "NOTE"), rows, right=[5]))
    else:
        is_filtered = jobs or by or actions or refused or since or until
        click.echo("No such actions." if is_filtered else "No actions yet.")


def _row(entry: Mapping[str, Any], has_hosts: bool) -> list[Cell]:
    jobs, details, outcome = entry["jobs"], dict(entry["details"]), entry["outcome"]
    every = "all" if details.pop("all", False) and not jobs else ""
    if "since" in details:
        details["since"] = iso(int(details["since"]))
    details |= {name: duration(details[name]) for name in _IN_SECONDS if name in details}
    notes = [outcome] * (outcome != "done") + ["with the daemon down"] * entry["offline"]
    if "added" in details:
        added = details.pop("added")
        notes += [f"{plural(added, 'run')} within a day" if added else "and any more within a day"]
    for key, noun in (("runs", "run"), ("flows", "flow")):
        notes += [plural(len(details.pop(key)), noun)] if key in details else []
    notes += [name if it is True else f"{name}: {it}" for name, it in details.items()]
    return [
        clock(entry["time"]),
        entry["by"] + _WAYS.get(entry["via"], ""),
        entry["host"] if has_hosts else "",
        (entry["action"], "red" if outcome == "refused" else None),
        every or (plural(len(jobs), "job") if len(jobs) > _MOST_NAMES else ", ".join(jobs)),
        str(entry["run"] or ""),
        ", ".join(notes),
    ]
