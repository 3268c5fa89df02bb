"""schedd enqueue"""

import json
import sys
import time
from collections import Counter
from functools import partial
from typing import Any

import click

from schedd.cli import following
from schedd.cli.choosing import PerJob, choose
from schedd.cli.common import jobs_argument, json_option, parsing, print_json
from schedd.cli.outcome import INTERRUPTED, exit_status, note, open_session, pruned, result_line
from schedd.config.data import MAX_BYTES, MAX_PER_KEY, check_data
from schedd.control.client import queue
from schedd.control.session import Session
from schedd.errors import ScheddError
from schedd.system.coroutines import finish
from schedd.text import plural, printable

_FAILURES_SHOWN = 10
_LONGEST_LINE = MAX_BYTES + 3  # one more than the data, a BOM and a newline


@click.command("enqueue")
@jobs_argument(required=True)
@click.option("--data", metavar="JSON", help="The run's data.")
@click.option(
    "--from",
    "source",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
    help="Add a run for each line of JSON in FILE (- is stdin): all of them or none.",
)
@click.option("--delay", metavar="DURATION", help="Start no sooner than this, such as 10m.")
@click.option("--at", metavar="TIME", help='Start no sooner than this, such as "tomorrow 9am".')
@click.option("--priority", metavar="N", default=0, help="Higher goes first. The default is 0.")
@click.option("--id", "key", metavar="KEY", help="Add nothing if the history holds this key.")
@click.option("--unique", is_flag=True, help="Add nothing while an equal such run waits.")
@click.option(
    "--debounce", metavar="DURATION", help="Likewise, and move that run to this long from now."
)
@click.option(
    "--key", "limit_key", metavar="KEY", help="Take turns with the runs that have this key."
)
@click.option(
    "--per-key",
    metavar="N",
    type=click.IntRange(1, MAX_PER_KEY),
    help="Let N of those go at once. The default is 1.",
)
@click.option("--wait", is_flag=True, help="Wait for the end, and fail unless all succeeded.")
@click.option("--wait-flow", is_flag=True, help="Also wait for all the jobs that follow it.")
@json_option
def enqueue_command(
    jobs: tuple[str, ...],
    data: str | None,
    source: str | None,
    delay: str | None,
    at: str | None,
    priority: int,
    key: str | None,
    unique: bool,
    debounce: str | None,
    limit_key: str | None,
    per_key: int | None,
    wait: bool,
    wait_flow: bool,
    as_json: bool,
) -> None:
    """Add runs to a job's queue, and print their ids once they are on disk.

    Each of several jobs gets the same runs.

    \b
    Examples:
      schedd enqueue send-mail --data '{"to": "ada@example.org"}' --delay 10m
      schedd enqueue resize --from photos.jsonl --wait
    """
    if source and (data is not None or key is not None):
        raise click.UsageError("--data and --id are for one run: they do not go with --from.")
    if key == "":
        raise click.UsageError("--id is empty. Give a key, or leave the option out.")
    if per_key is not None and limit_key is None:
        raise click.UsageError("--per-key limits the runs that have one key, so it needs --key.")
    timing = _timing(delay, at)
    seconds = None if debounce is None else _seconds(debounce, "--debounce")
    options = {"unique": unique, "debounce": seconds, "limit_key": limit_key, "per_key": per_key}
    if data is not None:
        check_data(data)
    items = _read_lines(source) if source else [data]
    with open_session() as session:
        chosen, per_job = choose(session.instance, jobs, may_be_unseen=True), PerJob()

        def add(job: str) -> tuple[range, dict[str, Any]]:
            ids, blocked_by = finish(
                queue.enqueue(
                    session, job, items, priority=priority, key=key, options=options, **timing
                )
            )
            if not as_json:
                _print_ids(ids, f" {printable(job)}" * chosen.is_several)
                _note_if_blocked(ids, blocked_by, key)
            report: dict[str, Any] = {"job": job} if chosen.is_several else {}
            if source:
                report |= {"first": ids[0] if ids else None, "count": len(ids)}
            else:
                report |= {"id": ids[0], "added": not blocked_by}
            return ids, report | ({"state": blocked_by} if blocked_by else {})

        added, status = per_job.results(chosen, add), 0
        items.clear()  # which may be large, and the wait long
        wait_for = _wait_for_batch if source else _wait_for_run
        if wait_flow:
            wait_for = _wait_for_flows if source else _wait_for_flow
        try:
            if wait or wait_flow:
                for ids, report in added.values():
                    ended_with = wait_for(session, ids, report, as_json)
                    status = status or ended_with
        except KeyboardInterrupt:
            note("no longer waiting; nothing was cancelled")
            status = INTERRUPTED
    if as_json:
        print_json(chosen.one_or_list(report for _, report in added.values()))
    sys.exit(status or per_job.status)


def _note_if_blocked(ids: range, state: str | None, key: str | None) -> None:
    if state and key is None:
        note(f"nothing was added: run {ids[0]} is equal, and still waits")
    elif state:
        note(f"nothing was added: run {ids[0]} already has this id ({state.replace('_', ' ')})")


def _timing(delay: str | None, at: str | None) -> dict[str, Any]:
    if delay is not None and at is not None:
        raise click.UsageError("Give --delay or --at, not both.")
    if at is None:
        return {} if delay is None else {"delay": _seconds(delay, "--delay")}
    from schedd.config.zones import host_zone
    from schedd.schedule import parse_time

    with parsing("--at", ScheddError):
        return {"at": parse_time(at, host_zone(), time.time())}


def _seconds(text: str, option: str) -> float:
    from schedd.units import parse_duration

    with parsing(option):
        return parse_duration(text)


def _read_lines(source: str) -> list[str | None]:
    from schedd.model import MAX_WAITING

    items: list[str | None] = []
    # Bytes that are not UTF-8 are kept, so that the line with them can be named.
    with open(0 if source == "-" else source, encoding="utf-8", errors="surrogateescape") as file:
        for number, line in enumerate(iter(partial(file.readline, _LONGEST_LINE), ""), 1):
            try:
                if len(line) == _LONGEST_LINE:
                    raise ScheddError("the line is longer than the limit of 1 MiB")
                # Any line may start with a BOM, if files were joined.
                if item := line.removeprefix("\ufeff").strip():
                    check_data(item)
                    items.append(item)
                if len(items) > MAX_WAITING:
                    raise ScheddError(f"a job's queue holds at most {MAX_WAITING:,} runs")
            except ScheddError as error:
                cause = str(error).replace(": line 1 column", " at column")
                raise ScheddError(
                    f"{'stdin' if source == '-' else source}, line {number}: {cause}. Nothing was "
                    "added. Expected UTF-8 text with one whole JSON value on each line."
                ) from None
    return items


def _print_ids(ids: range, job: str) -> None:
    if len(ids) > 1 and sys.stdout.isatty():
        click.echo(f"Added {plural(len(ids), 'run')}, with ids {ids[0]} to {ids[-1]}.{job}")
    elif ids:
        sys.stdout.writelines(f"{run}{job}\n" for run in ids)
        sys.stdout.flush()
    else:
        note("nothing was added: there are no lines")


def _wait_for_run(session: Session, ids: range, report: dict[str, Any], as_json: bool) -> int:
    run = next(queue.wait(session, ids))
    if run is None:
        raise pruned(ids[0])
    if as_json:
        report.update(run)
    elif run["state"] != "succeeded":
        note(result_line("run", run))
    elif run["result"] is not None:
        click.echo(json.dumps(run["result"]))
    return exit_status(run["state"], run["exit_code"])


def _wait_for_batch(session: Session, ids: range, report: dict[str, Any], as_json: bool) -> int:
    states: Counter[str] = Counter()
    failures: list[str] = []
    hidden = not sys.stderr.isatty()
    with click.progressbar(length=len(ids), show_pos=True, file=sys.stderr, hidden=hidden) as bar:
        progress = None if hidden else lambda done: bar.update(done - bar.pos)
        for run in queue.wait(session, ids, progress=progress):
            # A failed run stays in the history by age, so one that is gone did not fail.
            states[run["state"] if run else "pruned"] += 1
            if run and run["state"] != "succeeded" and len(failures) < _FAILURES_SHOWN:
                failures.append(result_line("run", run))
    return _summarize(states, failures, report, as_json)


def _wait_for_flow(session: Session, ids: range, report: dict[str, Any], as_json: bool) -> int:
    flow = following.wait_for_flow(session, ids[0], is_quiet=as_json)
    if as_json:
        report.update(flow)
    elif flow["state"] != "succeeded":
        note(result_line("flow", flow))
    return following.flow_status(flow)


def _wait_for_flows(session: Session, ids: range, report: dict[str, Any], as_json: bool) -> int:
    states: Counter[str] = Counter()
    failures: list[str] = []
    for flow in following.with_progress(session, ids):
        states[flow["state"] if flow else "pruned"] += 1
        if flow and flow["state"] != "succeeded" and len(failures) < _FAILURES_SHOWN:
            failures.append(result_line("flow", flow))
    return _summarize(states, failures, report, as_json)


def _summarize(
    states: Counter[str], failures: list[str], report: dict[str, Any], as_json: bool
) -> int:
    report["states"] = states
    if states and not as_json:
        for line in (*failures, following.tally(states)):
            note(line)
    return 1 if failures else 0
