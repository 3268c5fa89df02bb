"""schedd run-once"""

import os
import shlex
import signal
import sys
from contextlib import ExitStack, suppress
from typing import Any

import click

from schedd.cli.common import chosen_instance, job_argument, json_option, print_json
from schedd.cli.outcome import exit_status, note
from schedd.config import folder
from schedd.config.data import check_data, merge_data
from schedd.config.job import Job
from schedd.config.load import load_job
from schedd.config.settings import Settings, load_settings
from schedd.config.trust import distrust
from schedd.control.admission import admit
from schedd.control.owner import daemon_uid
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.launch import accounts, spec
from schedd.launch.blocking import Preparer
from schedd.launch.spool import trial_spool
from schedd.launch.surroundings import time_limit
from schedd.runner.protocol import Attempt, AttemptResult, Spec
from schedd.text import duration, printable

_NOT_MET = os.EX_TEMPFAIL


@click.command("run-once")
@job_argument("target", metavar="[JOB|FILE]", required=False)
@click.option("--data", metavar="JSON", help="The run's data.")
@click.option("--dry-run", is_flag=True, help="Show what would run, and how.")
@click.option("--force", is_flag=True, help="Start even if concurrency or a lock is at its limit.")
@click.option("--as-me", is_flag=True, help="Run as yourself, not as the job's user.")
@json_option
def run_once_command(
    target: str | None, data: str | None, dry_run: bool, force: bool, as_me: bool, as_json: bool
) -> None:
    """Try a job here and now, exactly as the daemon would start it.

    It needs no daemon, shows the job's output, and exits with its status: 124 after its timeout,
    128+n after signal n, 75 if only_if is not met. There is no history, retry or notification.
    With no argument, it lists the jobs. --json is for that list and for --dry-run.

    \b
    Examples:
      schedd run-once backup
      schedd run-once ./send-mail.toml --data '{"to": "ada@example.org"}'
    """
    instance = chosen_instance()
    if target is None:
        return _list_jobs(instance, as_json)
    if as_json and not dry_run:
        raise click.UsageError("A run prints the job's own output. Use --json with --dry-run.")
    if data is not None:
        check_data(data)
    settings = load_settings(instance)
    job = _load(instance, settings, target)
    with Preparer(instance) as preparer:
        account = preparer.account(None, None) if as_me else _account_of(preparer, instance, job)
        built = preparer.spec(job, account)
    data = merge_data(job.data, data)
    if dry_run:
        return _print_plan(_plan(instance, job, account, built, data), as_json)

    from schedd.runner.foreground import run_here

    with ExitStack() as stack:
        hold = None
        try:
            hold = stack.enter_context(admit(instance, job, settings, force=force))
        except OSError as error:
            note(f"concurrency and lock were not checked: {instance.state}: {error.strerror}")
        with suppress(OSError):  # as in the daemon, a job runs even with no place for a result
            stack.enter_context(trial_spool(instance)).give_result_folder(built, account)
        result = run_here(built, Attempt(0, 1, "", data), hold, job.wait_up_to)
    if result.reason and result.reason != f"exit status {result.exit_code}":
        note(result.reason)
    if result.result is not None:
        note(f"result: {result.result}")
    sys.exit(_status(result))


def _list_jobs(instance: Instance, as_json: bool) -> None:
    names = list(folder.scan(instance.jobs).files)
    if as_json:
        print_json(names)
    elif names:
        note(f"to try one of these jobs: schedd {instance.options}run-once JOB")
        click.echo("\n".join(map(printable, names)))
    else:
        note(f"there are no jobs in {instance.jobs}. You can also name a file.")


def _load(instance: Instance, settings: Settings, target: str) -> Job:
    is_file = "/" in target or (os.path.isfile(target) and folder.job_name(target) is not None)
    if not is_file or folder.files_of(instance, target):
        return load_job(folder.find_job(instance, target), settings)
    path = os.path.abspath(target)
    if os.path.realpath(os.path.dirname(path)) == os.path.realpath(instance.jobs):
        return load_job(instance.jobs / os.path.basename(path), settings)
    # Naming a file is as good as running a script: the caller vouches for it.
    job = load_job(path, settings, check_trust=False)
    if reason := distrust(path, daemon_uid(instance)):
        note(f"the daemon would refuse this file where it is: {reason}")
    return job


def _account_of(preparer: Preparer, instance: Instance, job: Job) -> accounts.Account:
    daemon = daemon_uid(instance)
    account = preparer.account(job.user or str(daemon), job.group, time_limit(job))
    if daemon not in (0, account.uid):
        raise ScheddError(
            f'"{job.name}" runs as {account.name}, but the daemon of {instance.label} is not root '
            "and could not start it. Remove `user`, or try it with --as-me."
        )
    if os.geteuid() != 0 and not account.is_ours:
        group = f" in group {job.group}" if job.group else ""
        raise ScheddError(
            f'"{job.name}" runs as {account.name}{group}. Use sudo, or run it as yourself with '
            "--as-me."
        )
    return account


def _status(result: AttemptResult) -> int:
    by_signal = (result.reason or "").removeprefix("interrupted by ")
    if result.outcome == "stopped" and by_signal in signal.Signals.__members__:
        return 128 + signal.Signals[by_signal]
    if result.outcome == "unmet":
        return _NOT_MET
    return exit_status(result.outcome, result.exit_code)


def _plan(
    instance: Instance, job: Job, account: accounts.Account, built: Spec, data: str | None
) -> dict[str, Any]:
    # Only the values that schedd itself sets are shown: any other may be a password.
    own = spec.own_variables(job, instance, account)
    command = built.get("argv") or [*job.shell, "-c", built.get("script", "")]
    return {
        "job": job.name,
        "file": job.path,
        "user": account.name,
        "uid": account.uid,
        "gid": account.gid,
        "workdir": built["workdir"],
        "command": None if job.entrypoint else command,
        "only_if": job.only_if,
        "entrypoint": job.entrypoint,
        "python": built.get("python"),
        "args": built.get("args"),
        "data": None if data is None else f"{len(data.encode()):,} bytes",
        "timeout": job.timeout,
        "env": {
            name: value if value == own.get(name) and name not in job.secrets else None
            for name, value in built["env"].items()
        },
    }


def _print_plan(plan: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print_json(plan)
    plan["user"] += f" (uid {plan.pop('uid')}, gid {plan.pop('gid')})"
    plan["timeout"] = plan["timeout"] and duration(plan["timeout"])
    variables = plan.pop("env")
    rows = [(key, shlex.join(it) if isinstance(it, list) else it) for key, it in plan.items() if it]
    for count, (name, value) in enumerate(variables.items()):
        rows.append(("" if count else "env", f"{name}={'(hidden)' if value is None else value}"))
    for label, text in rows:
        click.echo(f"{label:<11} {printable(text)}")
