"""schedd status"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

from schedd import __version__
from schedd.cli.choosing import choose
from schedd.cli.common import chosen_instance, jobs_argument, json_option, name_broken, print_json
from schedd.cli.listing import next_slot
from schedd.cli.run_table import remark
from schedd.cli.tables import Cell, clock, paint, show, table, wrap
from schedd.control import reports
from schedd.control.connection import down_sentences
from schedd.instance import Instance
from schedd.text import duration, plural, printable, relative, seconds_since

_MOST_ROWS = 10
_TROUBLES = {
    "broken": ("Broken files", "red"),
    "failing": ("Failing", "red"),
    "overdue": ("Overdue", "red"),
    "held_back": ("Held back", "yellow"),
    "paused": ("Paused", "yellow"),
}


@click.command("status")
@jobs_argument()
@json_option
def status_command(jobs: tuple[str, ...], as_json: bool) -> None:
    """Show what is wrong, what is running and what is next; or some jobs in full.

    Exits 1 if the daemon is down, does not answer, or cannot start jobs.

    \b
    Examples:
      schedd status
      schedd status backup
      schedd status --json | jq -e .ok
    """
    instance = chosen_instance()
    report: Mapping[str, Any]
    if jobs:
        report = _show_jobs(instance, jobs, as_json)
    elif as_json:
        print_json(report := reports.health(instance, None))
    else:
        report = reports.health(instance, _MOST_ROWS)
        show([*_daemon(instance, report["daemon"]), *_health(instance, report)])
    if not report["daemon"]["running"]:
        raise SystemExit(1)


def _show_jobs(instance: Instance, words: Sequence[str], as_json: bool) -> Mapping[str, Any]:
    """Print each job in full. Returns the last report, which has the daemon's state."""
    chosen = choose(instance, words)
    found = [reports.show_job(instance, name) for name in chosen.names]
    last = found[-1]
    if as_json:
        print_json(chosen.one_or_list(found))
    else:
        from schedd.cli.job_status import job_lines

        lines = [line for report in found for line in ("", *job_lines(report, instance.options))]
        is_well = last["daemon"]["state"] == "running" and not last["daemon"]["drain"]
        daemon = [] if is_well else ["", *_daemon(instance, last["daemon"])]
        show([*lines[1:], *_faults(last), *daemon])
    return last


def _daemon(instance: Instance, daemon: Mapping[str, Any]) -> Iterator[str]:
    state = daemon["state"]
    if daemon["running"]:
        uptime = duration(max(1, round(seconds_since(daemon["since"]))))
        state = paint(state, "green")
        yield f"schedd {printable(daemon['version'])} is {state}: pid {daemon['pid']}, up {uptime}"
        if daemon["version"] != __version__:
            yield f"This command is version {__version__}. Restart the daemon to bring it in step."
    elif state == "down":
        # Not wrapped, so that the command in it can be copied.
        what, how = map(printable, down_sentences(instance))
        yield from (paint(what, "red"), how)
        if daemon["last_seen"]:
            end = (
                "was stopped"
                if daemon["stopped_cleanly"]
                else "did not stop cleanly, and last wrote"
            )
            yield f"It {end} {relative(daemon['last_seen'])}."
    else:
        problem = "cannot start jobs" if state == "stalled" else "does not answer"
        yield paint(printable(f"The daemon of {instance.label} {problem}."), "red")
    if drain := daemon["drain"]:
        yield paint("This host is drained, so nothing new starts.", "yellow")
        end = f", and ends {relative(drain['until'])}" if drain["until"] else ""
        undrain = printable(f"schedd {instance.options}undrain")
        yield f"That began {relative(drain['since'])}{end}. To end it: {undrain}"
        yield from held_flows(drain)


def held_flows(drain: Mapping[str, Any]) -> Iterator[str]:
    if flows := drain["flows"]:
        yield from wrap(f"Held on this host before the next step: {plural(flows, 'open flow')}.")
    if drain["shared_flows"]:
        yield from wrap(
            "No other host carries a shared flow on, unless this one is silent for longer than its "
            "lease. The flow then goes on there with an empty scratch folder."
        )


def _faults(report: Mapping[str, Any]) -> Iterator[str]:
    if report["faults"]:
        yield from ("", paint("Faults", "red"))
    for fault in report["faults"]:
        yield from _problem(fault)


def _problem(text: str) -> Iterator[str]:
    """The message, indented. It is never cut short, since its end may say what to do."""
    return (f"  {printable(line)}" for line in text.split("\n"))


def _health(instance: Instance, report: Mapping[str, Any]) -> Iterator[str]:
    counts = report["counts"]
    kinds = [f"{counts[kind]:,} {kind.replace('_', ' ')}" for kind in _TROUBLES if counts[kind]]
    kinds += [f"{counts['approvals']:,} awaiting approval"] * bool(counts["approvals"])
    runs = [f"{counts[kind]:,} {kind}" for kind in ("running", "waiting") if counts[kind]]
    if report["ok"] and not kinds:
        kinds = ["no trouble"]
    summary = ", ".join([plural(counts["jobs"], "job"), *kinds])
    yield from wrap(f"{summary}; runs: {', '.join(runs)}" if runs else summary)
    yield from _faults(report)
    if cluster := report["daemon"].get("cluster"):
        yield from _cluster(cluster)

    def section(kind: str, title: str, colour: str, lines: list[str], more: str) -> Iterator[str]:
        if lines:
            yield from ("", paint(title, colour), *lines)
        if (rest := counts.get(kind, 0) - len(report[kind])) > 0:
            yield printable(f"  and {rest:,} more: schedd {instance.options}{more}")

    lines = list(_approvals(instance, report["approvals"]))
    yield from section("approvals", "Awaiting approval", "yellow", lines, "list")
    for kind, (title, colour) in _TROUBLES.items():
        if kind == "broken":
            lines = [line for each in report[kind] for line in _problem(name_broken(**each))]
        else:
            rows: list[list[Cell]] = [
                [it["job"], it["reason"].removeprefix("held back: ")] for it in report[kind]
            ]
            lines = table((), rows, indent=2)
        yield from section(kind, title, colour, lines, f"list --only {kind}")
    rows = [
        [each["job"], f"{each['waiting']:,} waiting", (each["error"] or "", "red")]
        for each in report["deliveries"]
    ]
    yield from section("deliveries", "Deliveries", "yellow", table((), rows, indent=2), "")
    lines = _running_table(report["running"])
    yield from section("running", "Running", "bold", lines, "history --state running -n 2000")
    rows = [
        [each["job"], f"{each['waiting']:,}", f"for {each['held_by']}" if each["held_by"] else ""]
        for each in report["queues"]
    ]
    yield from section("queues", "Waiting", "bold", table((), rows, right=[1], indent=2), "list")
    rows = [[each["job"], next_slot(each["time"]), ""] for each in report["next"]]
    yield from section("next", "Next", "bold", table((), rows, indent=2), "")


def _approvals(instance: Instance, approvals: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    for each in approvals:
        slot = f", for {clock(each['slot'])}" if each["slot"] else ""
        others = f"; {each['runs'] - 1:,} more behind it" if each["runs"] > 1 else ""
        yield from wrap(f"{each['job']}{slot}, asked {relative(each['since'])}{others}", "  ")
        yield printable(f"    schedd {instance.options}approve {each['run']}")


def _cluster(cluster: Mapping[str, Any]) -> Iterator[str]:
    yield from ("", paint(f"Cluster {cluster['name']}", "bold"))
    rows = [
        [
            host["name"],
            "alive" if host["is_alive"] else ("silent", "red"),
            f"last contact {relative(host['last_contact'])}",
            f"schedd {host['version']}",
            ("drained" if host.get("is_drained") else "", "yellow"),
        ]
        for host in cluster["hosts"]
    ]
    yield from table((), rows, indent=2)
    if cluster["differing"]:
        yield from wrap(f"Not the same on all hosts: {', '.join(cluster['differing'])}", "  ")
    for warning in cluster["warnings"]:
        yield from wrap(f"Warning: {warning}", "  ")


def _running_table(runs: Sequence[Mapping[str, Any]]) -> list[str]:
    rows = (
        [
            run["job"],
            f"run {run['id']}",
            f"for {duration(max(1, round(seconds_since(run['started']))))}",
            remark(run),
        ]
        for run in runs
    )
    return table((), rows, indent=2)
