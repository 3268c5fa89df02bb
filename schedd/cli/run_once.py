"""schedd run-once"""

import json
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple, NoReturn

import click

from schedd.cli import approval, dry_run
from schedd.cli.choosing import PerJob
from schedd.cli.common import chosen_instance, job_argument, json_option, parsing, print_json
from schedd.cli.outcome import INTERRUPTED, NOT_MET, exit_status, note
from schedd.config import patterns, search
from schedd.config.data import check_data
from schedd.config.job import Job
from schedd.config.job_file import load_named, load_path
from schedd.config.relations import listed
from schedd.config.settings import Settings, load_settings
from schedd.config.trust import distrust
from schedd.control.connection import Connection
from schedd.control.run_once.admission import NoCapacity, admit
from schedd.control.state.owner import daemon_uid
from schedd.errors import NotFound, ScheddError
from schedd.instance import Instance
from schedd.launch import accounts
from schedd.launch.blocking import Preparer
from schedd.launch.resolver import time_limit
from schedd.launch.spool import trial_spool
from schedd.runner import waiting
from schedd.runner.protocol import Attempt, AttemptResult, FlowPaths, Spec
from schedd.text import duration, iso, printable, suggestion

_ASKING_SECONDS = 1


class _Request(NamedTuple):
    instance: Instance
    settings: Settings
    jobs: list[Job]  # all of the file's
    slot: int | None
    data: str | None
    force: bool
    as_me: bool
    approve: bool


@click.command("run-once")
@job_argument("targets", metavar="[JOB|FILE]...", nargs=-1)
@click.option("--step", metavar="NAME", help="Of a file of steps, run only this one.")
@click.option("--instance", "which", metavar="NAME", help="Of a file with instances, run this one.")
@click.option("--data", metavar="JSON", help="The run's data, or the item of a for_each.")
@click.option("--slot", metavar="TIME", help="Run as of this past slot.")
@click.option("--inputs", metavar="JSON|@FILE", help="Its parents' results, by name.")
@click.option("--approve", is_flag=True, help="Give every approval without asking.")
@click.option("--dry-run", "is_dry", is_flag=True, help="Show what would run, and how.")
@click.option("--force", is_flag=True, help="Start even if concurrency or a lock is at its limit.")
@click.option("--as-me", is_flag=True, help="Run as yourself, not as the job's user.")
@json_option
def run_once_command(
    targets: tuple[str, ...],
    step: str | None,
    which: str | None,
    data: str | None,
    slot: str | None,
    inputs: str | None,
    is_dry: bool,
    as_json: bool,
    **flags: bool,
) -> None:
    """Try a job or a file of steps here and now, exactly as the daemon would start it.

    It needs no daemon, shows the job's output, and exits with its status: 124 after its timeout,
    128+n after signal n, 75 if only_if is not met. There is no history, retry or notification.
    Several jobs run one after another. With no argument, it lists the jobs. --json is for that
    list and for --dry-run.

    \b
    Examples:
      schedd run-once backup
      schedd run-once ./send-mail.toml --data '{"to": "ada@example.org"}'
      schedd run-once etl --slot yesterday
      schedd run-once etl --step report --inputs '{"load": 120}'
    """
    instance = chosen_instance()
    if not targets:
        if step is not None:
            raise click.UsageError("Name the JOB or FILE that has the step.")
        return _list_jobs(instance, as_json)
    if as_json and not is_dry:
        raise click.UsageError("A run prints the job's own output. Use --json with --dry-run.")
    if data is not None:
        check_data(data)
    settings = load_settings(instance)
    chosen, work = _chosen(instance, targets), {}
    for target in chosen:  # so that a mistake in one runs none
        job, jobs = _load(instance, settings, target, which)
        request = _Request(instance, settings, jobs, _slot_named(jobs[0], slot), data, **flags)
        job = job if step is None else _step_named(jobs, step)
        work[target] = partial(_run_target, request, job, inputs, is_dry)
    if len(targets) == 1 and chosen[0] == targets[0]:
        plan = work[targets[0]](as_json)
        return print_json(plan) if as_json else None
    per_job = PerJob()
    done = [
        it
        for _, it in per_job.each(work, lambda name: _run_one_of_several(name, work[name], as_json))
    ]
    if as_json:
        print_json([plan for _, plan in done])
    sys.exit(next((status for status, _ in done if status), per_job.status))


def _chosen(instance: Instance, words: Sequence[str]) -> list[str]:
    """Expand patterns among the job files on disk, which the daemon may not have read yet."""
    if not any(map(patterns.is_pattern, words)):
        return list(dict.fromkeys(words))
    jobs = search.jobs_on_disk(instance).steps
    return patterns.choose(
        words, jobs, lambda it: os.path.isfile(it) or bool(search.locate(instance, it)[1])
    )


def _run_one_of_several(
    name: str, work: Callable[[bool], object], as_json: bool
) -> tuple[int, object]:
    """Run a job under a heading. Returns its exit status, and its plan in a dry run."""
    if not as_json:
        note(f"== {name}")
    try:
        return 0, work(as_json)
    except SystemExit as end:
        status = int(end.code or 0)
    sys.stdout.flush()
    if status - 128 in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        sys.exit(status)
    if status:
        note(f"{name} ended with status {status}")
    return status, None


def _run_target(
    request: _Request, job: Job, inputs: str | None, is_dry: bool, as_json: bool
) -> object:
    """Run a job or a flow, and exit. A dry run returns its plan, and prints it unless `as_json`."""
    if not job.steps:
        return _run_alone(request, job, _read_results(inputs), is_dry, as_json)
    if inputs is not None:
        raise click.UsageError("In a whole flow, the steps make the inputs. Add --step NAME.")
    if is_dry:
        return _show_flow(request, as_json)
    return _run_flow(request)


def _run_alone(
    request: _Request, job: Job, results: str | None, is_dry: bool, as_json: bool
) -> object:
    instance, head = request.instance, request.jobs[0]
    with Preparer(instance) as preparer:
        account = _account_of(preparer, request, job)
        built = preparer.spec(job, account)
    data = job.data_of(request.data)
    is_in_flow = bool(job.step_of or job.depends_on) or _has_followers(request, job)
    if results is not None and not (job.step_of or job.depends_on):
        raise click.UsageError(f'"{printable(job.name)}" has no parents, and so takes no --inputs.')
    if is_dry:
        plan = dry_run.job_plan(instance, job, account, built, data)
        if not as_json:
            dry_run.print_rows(plan)
        return plan
    if job.for_each and request.data is None:
        raise click.UsageError(f'"{printable(job.name)}" runs once an item. Give one with --data.')
    if job.approve and not request.approve:
        _require_approval(job)

    with ExitStack() as stack:
        paths = None
        try:
            spool = stack.enter_context(trial_spool(instance))
        except OSError:  # as in the daemon, a job runs even with no place for a result
            if is_in_flow:
                raise
        else:
            spool.give_result_folder(built, account)
        if is_in_flow:
            flow_data = head.data_of(None if job.for_each else request.data)
            inputs = f'{{"data": {flow_data or "null"}, "results": {results or "{}"}}}\n'
            scratch = spool.scratch("0", account)
            paths = FlowPaths("0", scratch, spool.inputs_now("0", job.name, account, [inputs]))
        slots = request.slot, head.slot_before(request.slot)
        slot, previous = (iso(it, head.zone) if it else "" for it in slots)
        attempt = Attempt(0, 1, slot, data, previous, paths)
        result = _run_attempt(request, job, built, attempt)
        if result.outcome == "unmet" and job.wait_up_to:
            note(f"{result.reason}; trying again for up to {duration(job.wait_up_to)}")
            result = _wait_for_only_if(
                partial(_run_attempt, request, job, built, attempt), built, job.wait_up_to
            )
    if result.reason and result.reason != f"exit status {result.exit_code}":
        note(result.reason)
    if result.outcome == "snoozed":
        wait = duration(float(result.result or 0))
        note(f"the run snoozed; the daemon would start it again in {wait}")
    elif result.result is not None:
        note(f"result: {result.result}")
    sys.exit(_status(result))


def _has_followers(request: _Request, job: Job) -> bool:
    """A daemon knows. Without its answer, every job file has to be read."""
    if job.path.startswith(f"{request.instance.jobs}/"):
        with (
            suppress(ScheddError, OSError),
            Connection(request.instance, _ASKING_SECONDS) as daemon,
        ):
            if (answer := daemon.request("has_followers", job=job.name)) is not None:
                return bool(answer)
    from schedd.config.followers import has_followers

    return has_followers(request.instance, job, request.settings)


def _run_attempt(request: _Request, job: Job, built: Spec, attempt: Attempt) -> AttemptResult:
    from schedd.runner.foreground import run_here

    with ExitStack() as stack:
        return run_here(built, attempt, _take_capacity(stack, request, job))


def _wait_for_only_if(
    run: Callable[[], AttemptResult], built: Spec, wait_up_to: float
) -> AttemptResult:
    """Repeat the attempt until its only_if is met. No capacity is held between the tries."""
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    began = time.monotonic()
    while True:
        waited = time.monotonic() - began
        time.sleep(waiting.next_delay(waited, wait_up_to) or 0)
        is_last = time.monotonic() - began >= wait_up_to
        built["only_if"]["quiet"] = not is_last
        try:
            result = run()
        except NoCapacity:
            if is_last:
                raise
            continue
        if result.outcome != "unmet":
            return result
        if is_last:
            reason = waiting.gave_up(duration(wait_up_to), result.reason)
            return result._replace(outcome="failed", reason=reason)


def _run_flow(request: _Request) -> NoReturn:
    from schedd.cli.run_flow import run_flow
    from schedd.control.run_once.trial_attempt import TrialSetup

    instance, (head, *steps) = request.instance, request.jobs
    with Preparer(instance) as preparer:
        users = {step.name: _account_of(preparer, request, step) for step in steps if step.enabled}
    if head.depends_on:
        note(f"{head.name} runs alone here, so it has no results of {', '.join(head.depends_on)}")
    with ExitStack() as stack:
        _take_capacity(stack, request, head)
        spool = stack.enter_context(trial_spool(instance))
        setting = TrialSetup(instance, request.settings, spool, request.force)
        status = run_flow(
            setting, request.jobs, users, request.slot, request.data, approve=request.approve
        )
    sys.exit(status)


def _show_flow(request: _Request, as_json: bool) -> object:
    instance, (head, *steps) = request.instance, request.jobs
    plans = []
    with Preparer(instance) as preparer:
        for step in steps:
            launch: dry_run.Plan | str = "it is skipped, since it has enabled = false"
            if step.enabled:
                account = _account_of(preparer, request, step)
                data = step.data_of(None if step.depends_on else request.data)
                try:
                    built = preparer.spec(step, account)
                    launch = dry_run.job_plan(instance, step, account, built, data)
                except ScheddError as error:  # an earlier step may yet make what is missing
                    launch = str(error)
            plans.append(dry_run.step_plan(step, launch))
    if not as_json:
        dry_run.print_flow(head, plans)
    return {"job": head.name, "file": head.path, "steps": plans}


def _take_capacity(stack: ExitStack, request: _Request, job: Job) -> int | None:
    instance = request.instance
    try:
        return stack.enter_context(admit(instance, job, request.settings, force=request.force))
    except OSError as error:
        note(f"concurrency and lock were not checked: {instance.state}: {error.strerror}")
        return None


def _require_approval(job: Job) -> None:
    if not approval.can_ask():
        raise ScheddError(f'"{job.name}" did not run: {approval.NO_TERMINAL}.')
    try:
        approval.ask(job.name)
        if not approval.read_answer():
            raise ScheddError(f'"{job.name}" did not run: {approval.REFUSED}.')
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def _list_jobs(instance: Instance, as_json: bool) -> None:
    names = [name for name, is_step in search.jobs_on_disk(instance).steps.items() if not is_step]
    if as_json:
        print_json(names)
    elif names:
        note(f"to try one of these jobs: schedd {instance.options}run-once JOB")
        click.echo("\n".join(map(printable, names)))
    else:
        note(f"there are no jobs in {instance.jobs}. You can also name a file.")


def _is_file(instance: Instance, target: str) -> bool:
    if search.locate(instance, target)[1]:
        return False
    is_toml = target.lower().endswith(".toml")
    if "/" in target:
        return is_toml or target.startswith(("/", ".")) or os.path.isfile(target)
    return is_toml and os.path.isfile(target)


def _load(
    instance: Instance, settings: Settings, target: str, which: str | None
) -> tuple[Job, list[Job]]:
    """The job or step that was named, and all the jobs of its file, or of `which` instance."""
    if not _is_file(instance, target):
        return load_named(instance, target if which is None else f"{target}@{which}", settings)
    jobs = load_path(instance, target, settings)
    path = jobs[0].path
    is_draft = not path.startswith(f"{instance.jobs}/")
    if is_draft and (reason := distrust(path, daemon_uid(instance))):
        note(f"the daemon would refuse this file where it is: {reason}")
    if chosen := [job for job in jobs if job.instance == which]:
        return chosen[0], chosen
    if jobs[0].instance is None:
        raise NotFound(f"{printable(path)} has no instances.")
    names = listed(list(dict.fromkeys(str(job.instance) for job in jobs)))
    raise NotFound(printable(f"Choose one of the instances of {path} with --instance: {names}."))


def _step_named(jobs: list[Job], typed: str) -> Job:
    head, *steps = jobs
    for step in steps:
        if typed in (step.short_name, step.name):
            return step
    hint = suggestion(typed[:100], (step.short_name for step in steps))
    raise NotFound(f'"{head.name}" has no step "{printable(typed)}".{hint}')


def _slot_named(job: Job, typed: str | None) -> int | None:
    if typed is None:
        return None
    from schedd.config.slots import named_slot

    return named_slot(job, typed, time.time())


def _read_results(typed: str | None) -> str | None:
    """The JSON text of `results`, which may come within a copy of a run's inputs file."""
    if typed is None:
        return None
    with parsing("--inputs", OSError, RecursionError):
        if typed.startswith("@"):
            with open(typed[1:], encoding="utf-8-sig") as file:
                typed = file.read()
        results = json.loads(typed)
        if isinstance(results, dict) and results.keys() == {"data", "results"}:
            results = results["results"]
        if not isinstance(results, dict):
            raise ValueError('expected results by name, such as {"list": [1, 2]}')
        return json.dumps(results, ensure_ascii=False, allow_nan=False)


def _account_of(preparer: Preparer, request: _Request, job: Job) -> accounts.Account:
    if request.as_me:
        return preparer.account(None, None)
    instance = request.instance
    if job.pass_env and preparer.daemon_variables is None:
        note(f"no daemon is running, so pass_env may give {job.name} other values than it would")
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
        return NOT_MET
    return exit_status(result.outcome, result.exit_code)
