"""schedd backfill"""

import shlex
import sys
from collections import Counter
from typing import TYPE_CHECKING, Any

import click

from schedd.cli.choosing import PerJob, choose
from schedd.cli.common import jobs_argument, json_option, print_json
from schedd.cli.following import tally, with_progress
from schedd.cli.outcome import INTERRUPTED, note, open_session, result_line
from schedd.control.client import queue
from schedd.control.session import Session
from schedd.system.coroutines import finish
from schedd.text import plural, printable

if TYPE_CHECKING:
    from schedd.control.replies import Backfilled, FlowResult

_FAILURES_SHOWN = 20


@click.command("backfill")
@jobs_argument(required=True)
@click.option("--from", "start", metavar="TIME", required=True, help="The first date or time.")
@click.option("--to", "end", metavar="TIME", required=True, help="The last one, which is included.")
@click.option("--all", "every", is_flag=True, help="Repeat the slots that have succeeded too.")
@click.option("--parallel", metavar="N", default=1, help="Let N flows go at once, and not one.")
@click.option("--dry-run", is_flag=True, help="List the slots, and run none.")
@click.option("--wait", is_flag=True, help="Wait for the end, and fail unless all succeeded.")
@json_option
def backfill_command(
    jobs: tuple[str, ...],
    start: str,
    end: str,
    every: bool,
    parallel: int,
    dry_run: bool,
    wait: bool,
    as_json: bool,
) -> None:
    """Run a job, and all that follows it, for each past slot that has not succeeded.

    The times are read in the job's zone. The oldest slot goes first, and live slots go before all
    of them. A backfill goes on through restarts and failures, until `schedd cancel JOB`.

    \b
    Examples:
      schedd backfill etl --from 2026-12-01 --to 2026-12-30 --wait
      schedd backfill etl --from "last monday" --to yesterday --dry-run
    """
    with open_session() as session:
        chosen, per_job = choose(session.instance, jobs), PerJob()
        schedd, failures = f"schedd {session.instance.options}", {}

        def add(job: str) -> "Backfilled":
            reply = finish(
                queue.backfill(
                    session, job, start, end, all=every, parallel=parallel, dry_run=dry_run
                )
            )
            if not as_json:
                _print_plan(reply, dry_run)
            _warn(reply, parallel, f"{schedd}resume {shlex.quote(job)}")
            return reply

        try:
            replies = per_job.results(chosen, add)
            reports: dict[str, dict[str, Any]] = {job: {**it} for job, it in replies.items()}
            if wait and not dry_run:
                for job, reply in replies.items():
                    states, failures[job] = _wait_for_flows(session, reply, is_quiet=as_json)
                    reports[job].update(states=states, unsuccessful=failures[job])
        except KeyboardInterrupt:
            if not dry_run:
                note(f"what was added goes on. To stop it: {schedd}cancel {shlex.join(jobs)}")
            sys.exit(INTERRUPTED)
    if as_json:
        print_json(chosen.one_or_list(reports.values()))
    else:
        for job, report in reports.items():
            if report.get("states"):
                click.echo(printable(f"{job}: ") * chosen.is_several, nl=False)
                retry = f"{schedd}retry {shlex.quote(job)}"
                _print_summary(report["states"], failures[job], retry, every)
    sys.exit(1 if any(failures.values()) else per_job.status)


def _print_plan(reply: "Backfilled", dry_run: bool) -> None:
    job, count, first = printable(reply["job"]), reply["count"], reply["first"]
    lines = []
    if count:
        slots = " to ".join(dict.fromkeys(map(str, (reply["first_slot"], reply["last_slot"]))))
        verb = "Would backfill" if dry_run else "Backfilling"
        lines.append(f"{verb} {plural(count, 'slot')} of {job}: {slots}.")
    if first:
        ids = f"flows are {first} to {first + count - 1}" if count > 1 else f"flow is {first}"
        lines.append(f"Its {ids}.")
    left_out = {
        "that succeeded before, which --all would repeat": reply["succeeded"],
        "already waiting or running": len(reply["going"]),
        "that the schedule itself is about to run": reply["upcoming"],
    }
    lines += [f"Left out: {plural(n, 'slot')} {why}." for why, n in left_out.items() if n]
    if not count:
        lines.insert(0, "Nothing to backfill." if lines else f"{job} has no slot in that range.")
    sys.stdout.writelines(f"{slot}\n" for slot in reply.get("slots", ()))
    sys.stdout.flush()
    click.echo("\n".join(lines), err=dry_run)  # which leaves a dry run's list fit for a pipe


def _warn(reply: "Backfilled", parallel: int, resume: str) -> None:
    job, most = reply["job"], reply["concurrency"]
    if parallel > most:
        note(f"--parallel is {parallel}, but {job} has concurrency = {most}, which still applies")
    if reply["paused"]:
        note(f"{job} is paused, so the backfill waits for: {resume}")


def _wait_for_flows(
    session: Session, reply: "Backfilled", *, is_quiet: bool
) -> tuple[Counter[str], list["FlowResult"]]:
    states: Counter[str] = Counter()
    failures, runs = [], queue.flows_of(reply)
    prints_lines = not is_quiet and not sys.stderr.isatty()
    for number, flow in enumerate(with_progress(session, runs) if runs else (), 1):
        states[flow["state"] if flow else "pruned"] += 1
        if flow and flow["state"] != "succeeded":
            failures.append(flow)
        if flow and prints_lines:
            note(f"{number}/{len(runs)} {flow['slot']}: {result_line('flow', flow)}")
    return states, failures


def _print_summary(
    states: Counter[str], failures: list["FlowResult"], retry: str, repeats_successes: bool
) -> None:
    click.echo(f"{tally(states)}.")
    for flow in failures[:_FAILURES_SHOWN]:
        click.echo(printable(f"  {flow['slot']}: {result_line('flow', flow)}"))
    if len(failures) > _FAILURES_SHOWN:
        click.echo(f"  and {len(failures) - _FAILURES_SHOWN:,} more, which --json lists")
    if any(flow["state"] not in ("cancelled", "skipped") for flow in failures):
        click.echo(printable(f"To carry the failed ones on from where they stopped: {retry}"))
    if failures and not repeats_successes:
        click.echo("To start these slots afresh, give the same backfill command again.")
