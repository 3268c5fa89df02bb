"""schedd pause, resume, cancel, approve, retry and reload"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

import click

from schedd.cli.choosing import PerJob, job_names
from schedd.cli.common import (
    chosen_instance,
    chosen_period,
    complete_job,
    job_argument,
    jobs_argument,
    json_option,
    name_broken,
    print_json,
)
from schedd.control.client import actions
from schedd.errors import Conflict
from schedd.instance import Instance
from schedd.text import abridged, plural, printable, printable_lines

if TYPE_CHECKING:
    from schedd.control.replies import Cancelled, Retried

_MOST_NAMES = 20
_Target = TypeVar("_Target")
_Reply = TypeVar("_Reply")

_all_option = click.option("--all", "every", is_flag=True, help="Every job.")
_job_option = click.option(
    "--job",
    metavar="NAME",
    shell_complete=complete_job,
    help="A job, even if its name is a number.",
)
_run_option = click.option("--run", metavar="ID", type=int, help="A run.")


@click.command("pause")
@jobs_argument()
@_all_option
@click.option("--reason", metavar="TEXT", help="Why, for `status` and `why` to show.")
@json_option
def pause_command(jobs: tuple[str, ...], every: bool, reason: str | None, as_json: bool) -> None:
    """Start no more runs of a job until it is resumed.

    Its slots are skipped, enqueued runs wait, and what is running goes on. The pause outlasts a
    restart, and can be set while the daemon is down.

    \b
    Examples:
      schedd pause backup --reason "moving the database"
      schedd pause 'sales/*'
    """
    _require_one("a job or --all", jobs or None, every)
    instance = chosen_instance()
    paused = actions.pause(instance, job_names(instance, jobs), reason)
    if as_json:
        print_json({"paused": paused})
    else:
        nothing = "Nothing was left to pause." + " The reason is saved." * bool(reason and jobs)
        click.echo(f"Paused {_listed(paused)}." if paused else nothing)


@click.command("resume")
@jobs_argument()
@_all_option
@json_option
def resume_command(jobs: tuple[str, ...], every: bool, as_json: bool) -> None:
    """End a pause. Slots that fell in it are not caught up.

    --all undoes only `pause --all`. A job that was paused by name, or after failures, stays paused.

    \b
    Example:
      schedd resume backup
    """
    _require_one("a job or --all", jobs or None, every)
    instance = chosen_instance()
    resumed = actions.resume(instance, job_names(instance, jobs))
    if as_json:
        print_json({"resumed": resumed})
        return
    left = _paused_jobs(instance) if every else []
    if resumed or not left:
        click.echo(f"Resumed {_listed(resumed)}." if resumed else "Nothing was paused.")
    if left:
        click.echo(f"Still paused, since `pause --all` did not pause them: {_listed(left)}.")


def _paused_jobs(instance: Instance) -> list[str]:
    from schedd.control import reports

    return [job["name"] for job in reports.list_jobs(instance, only="paused")["jobs"]]


@click.command("cancel")
@job_argument("words", metavar="[RUN|JOB]...", nargs=-1)
@_run_option
@_job_option
@_all_option
@json_option
def cancel_command(
    words: tuple[str, ...], run: int | None, job: str | None, every: bool, as_json: bool
) -> None:
    """Cancel a run or a flow, or every waiting and running run of a job.

    A running one gets TERM, and KILL after the job's kill_after. Later slots still run: see
    `pause`. This also works while the daemon is down.

    \b
    Examples:
      schedd cancel 1042
      schedd cancel send-mail
    """
    instance = chosen_instance()
    targets = _targets(instance, words, run, job, every)
    cancelled, status = _ask(targets, partial(actions.cancel, instance))
    if as_json:
        print_json(cancelled)
    else:
        _print_cancelled(cancelled)
    sys.exit(status)


def _print_cancelled(cancelled: "Cancelled") -> None:
    lines = []
    if flows := cancelled.get("flows"):
        lines.append(f"Cancelled {_numbered('flow', flows)}.")
    if waiting := cancelled["waiting"]:
        lines.append(f"Cancelled {plural(waiting, 'waiting run')}.")
    if items := cancelled.get("items"):
        lines.append(f"Dropped {plural(items, 'item')} that had no run yet.")
    if running := cancelled["running"]:
        lines.append(f"Stopping {_numbered('run', running)}.")
    if spared := cancelled.get("spared"):
        lines.append(f'Still to run, for when = "always": {_listed(spared)}. Cancel again to stop.')
    click.echo("\n".join(lines) or "Nothing was waiting or running.")


@click.command("approve")
@job_argument("words", metavar="[RUN|JOB]...", nargs=-1)
@_run_option
@_job_option
@json_option
def approve_command(
    words: tuple[str, ...], run: int | None, job: str | None, as_json: bool
) -> None:
    """Let a step with approve = true start. To refuse it, use `cancel`.

    A flow's id approves all that await it there. The name of a job or a step will do if only one
    of its runs awaits approval. This also works while the daemon is down.

    \b
    Examples:
      schedd approve 1042
      schedd approve etl:publish
    """
    _require_one("a run's id or a job", words or None, run, job)
    instance = chosen_instance()
    targets: list[int | str] = []
    for target in _targets(instance, words, run, job, every=False):
        assert target is not None
        targets += _awaiting_approval(instance, target) if isinstance(target, list) else [target]
    reply, status = _ask(targets, partial(actions.approve, instance))
    if as_json:
        print_json(reply)
    else:
        for it in reply["approved"]:
            click.echo(f"Approved {printable(it['job'])}: run {it['id']}, in flow {it['flow']}.")
    sys.exit(status)


def _awaiting_approval(instance: Instance, names: list[str]) -> list[str]:
    from schedd.control import reports

    counts = {job["name"]: job["approvals"] for job in reports.list_jobs(instance)["jobs"]}
    if found := [name for name in names if counts.get(name)]:
        return found
    raise Conflict(f"No run of {_listed(names)} awaits approval.")


@click.command("retry")
@job_argument("words", metavar="[RUN|JOB]...", nargs=-1)
@_run_option
@_job_option
@_all_option
@click.option("--since", metavar="TIME", help="Only runs that failed since then, such as 09:00.")
@click.option("--from", "from_step", metavar="STEP", help="Repeat this step too, and what follows.")
@click.option("--dry-run", is_flag=True, help="Say what it would take, and retry none.")
@json_option
def retry_command(
    words: tuple[str, ...],
    run: int | None,
    job: str | None,
    every: bool,
    since: str | None,
    from_step: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Try a failed or cancelled run again, with the same id and data.

    For a job: each enqueued run that failed, and the last other failure unless the job has
    succeeded since. A flow is carried on: it repeats what failed and all that follows that.

    \b
    Examples:
      schedd retry 1042
      schedd retry etl --from export
      schedd retry send-mail --since yesterday --dry-run
    """
    instance = chosen_instance()
    targets = _targets(instance, words, run, job, every)
    earliest = None if since is None else chosen_period(since, None).start
    reply, status = _ask(
        targets, lambda it: actions.retry(instance, it, earliest, dry_run, from_step)
    )
    if as_json:
        print_json(reply)
    else:
        _print_retried(reply, dry_run)
    sys.exit(1 if "left" in reply else status)


def _print_retried(reply: "Retried", dry_run: bool) -> None:
    flows, shown = reply.get("flow_count", 0), reply.get("flows", [])[:_MOST_NAMES]
    verb = "Would retry" if dry_run else "Retrying"
    if runs := reply["retried"] - flows:
        click.echo(f"{verb} {plural(runs, 'run')}.")
    for flow in shown:
        steps = _listed([step.removeprefix(f"{flow['job']}:") for step in flow["steps"]])
        slot = f" for {flow['slot']}" if flow["slot"] else ""
        click.echo(f"{verb} flow {flow['id']} of {printable(flow['job'])}{slot}: {steps}.")
    if flows > len(shown):
        click.echo(f"{verb} {plural(flows - len(shown), 'more flow')}.")
    for reason in reply.get("left", ()):
        click.echo(f"Not retried: {printable(reason)}", err=True)
    if not reply["retried"] and "left" not in reply:
        click.echo("Nothing to retry.")


@click.command("reload")
@json_option
def reload_command(as_json: bool) -> None:
    """Have the daemon read every file again, and report what changed.

    The daemon notices edits by itself; this is for changes that it cannot see, as on NFS. A broken
    job file is reported but does not fail the reload, since all others are in force. The exit
    status is 1 if schedd.toml or jobs.d itself could not be read.

    \b
    Example:
      schedd reload
    """
    report = actions.reload(chosen_instance())
    if as_json:
        print_json(report)
    else:
        changes = {
            "Added": report["added"],
            "Changed": report["changed"],
            "Removed": report["removed"],
        }
        news = "" if any(changes.values()) else " No change was still to be picked up."
        click.echo(f"Reloaded {plural(report['jobs'], 'job')}.{news}")
        for change, names in changes.items():
            if names:
                click.echo(f"{change}: {_listed(names)}")
        broken = [name_broken(*each) for each in report["broken"].items()]
        for label, errors in (("Broken", broken), ("Error", report["errors"])):
            for error in errors:
                click.echo(f"{label}: {printable_lines(error)}", err=True)
    sys.exit(1 if report["errors"] else 0)


def _require_one(expected: str, *choices: object) -> None:
    if sum(choice is not None and choice is not False for choice in choices) != 1:
        raise click.UsageError(f"Give either {expected}.")


def _targets(
    instance: Instance, words: Sequence[str], run: int | None, job: str | None, every: bool
) -> list[actions.Target]:
    """The target of each request to send: one for each run, and one for all the jobs together."""
    _require_one("a run's id, a job or --all", words or None, run, job, every)
    if not words:
        return [run if job is None else job_names(instance, [job])]
    ids = [word for word in words if word.isascii() and word.isdigit() and len(word) < 16]
    for word in ids:
        from schedd.config.folder import files_of

        if files_of(instance, word):
            raise click.UsageError(f"A job is named {word}. Say --job {word} or --run {word}.")
    jobs = job_names(instance, [word for word in words if word not in ids])
    return [*dict.fromkeys(map(int, ids)), *([] if jobs is None else [jobs])]


def _ask(targets: Sequence[_Target], request: Callable[[_Target], _Reply]) -> tuple[_Reply, int]:
    """Send each request. Returns one reply, with counts added and lists joined, and a status."""
    if len(targets) == 1:
        return request(targets[0]), 0
    per_job = PerJob()
    total: dict[str, Any] = {}
    labelled = {_listed(it) if isinstance(it, list) else str(it): it for it in targets}
    for _, reply in per_job.each(labelled, lambda label: request(labelled[label])):
        for key, value in cast("dict[str, Any]", reply).items():
            total[key] = total[key] + value if key in total else value
    if not total:
        sys.exit(per_job.status)
    return cast(_Reply, total), per_job.status


def _numbered(noun: str, ids: list[int]) -> str:
    return f"{noun}{'s' * (len(ids) > 1)} {_listed(list(map(str, ids)))}"


def _listed(names: list[str]) -> str:
    return printable(abridged(names, _MOST_NAMES))
