"""Putting together what the runner needs to start a job. Nothing here touches a file."""

import json
import os
import sys

from schedd.config.job import DEFAULT_PATH, Job
from schedd.instance import Instance
from schedd.launch.accounts import Account
from schedd.launch.resolver import Resolved
from schedd.launch.sizes import check_sizes
from schedd.runner.protocol import OnlyIf, Sandbox, Spec

_TAIL_BYTES = 16_384
_WORKER_MAX_FAILURES = 2


def build(job: Job, instance: Instance, account: Account, found: Resolved) -> Spec:
    spec = Spec(
        job=job.name,
        env=own_variables(job, instance, account) | found.environment(job),
        workdir=found.workdir,
        umask=job.umask,
        kill_after=job.kill_after,
        log=str(instance.job_log(job.name)),
        log_max_size=job.log_max_size,
        log_keep=job.log_keep,
    )
    if job.django:  # an env file that is shared with the web server may name other settings
        spec["env"]["DJANGO_SETTINGS_MODULE"] = job.django
    if found.signatures:
        spec["file_signatures"] = found.signatures
    if found.secrets:
        spec["masks"] = list(found.secrets.values())
    _add_program(spec, job, found.python)
    if found.is_loadable:
        spec["is_loadable"] = True
    if job.only_if is not None:
        spec["only_if"] = _only_if(job, job.only_if, spec, found.python)
    if job.log_to != ["file"]:
        spec["log_to"] = job.log_to
    if job.success_codes != [0]:
        spec["success_codes"] = job.success_codes
    check_sizes(spec)
    if not account.is_ours:
        spec["credentials"] = account.uid, account.gid, account.groups
    for key in ("lock", "stdin", "nice", "timeout", "memory_max", "cpu_max", "tasks_max"):
        if value := getattr(job, key):
            spec[key] = value
    if job.io_priority:
        spec["io_priority"] = job.io_priority
    if job.open_files_max:
        spec["open_files_max"] = job.open_files_max
    if job.sandbox:
        spec["sandbox"] = _sandbox(job, instance, found)
    if job.notify or job.ping or job.step_of:
        spec["tail"] = _TAIL_BYTES
    if job.worker != "fresh":
        _keep_warm(spec, job)
    return spec


def _only_if(job: Job, command: str | list[str], spec: Spec, python: str | None) -> OnlyIf:
    search_path = spec["env"]["PATH"]
    if python and job.command is None:  # a command's has this already
        search_path = f"{os.path.dirname(python)}:{search_path}"
    return OnlyIf(command=command, shell=job.shell, search_path=search_path)


def _sandbox(job: Job, instance: Instance, found: Resolved) -> Sandbox:
    control = [str(instance.socket)]
    writable = [*found.writable, *(control if job.needs_daemon else ())]
    if instance.runtime != instance.state:
        control.append(str(instance.runtime))
    own_python = [sys.prefix, sys.base_prefix] if job.command is None and not job.python else []
    folders = (instance.state, instance.logs, instance.runtime, instance.spool)
    return Sandbox(
        writable=writable,
        readable=[*found.readable, *own_python],
        network=job.network,
        closed=list(map(str, folders)),
        control=control,
        config=str(instance.config),
        jobs=str(instance.jobs),
        inodes=list(found.inodes),
    )


def _keep_warm(spec: Spec, job: Job) -> None:
    import hashlib

    spec["worker_idle"] = job.worker_idle
    if job.worker_max_runs:
        spec["worker_max_runs"] = job.worker_max_runs
    # A built-in job fails when a destination does, which says nothing about its worker.
    if not job.name.startswith("@"):
        spec["worker_max_failures"] = _WORKER_MAX_FAILURES
    if job.per_worker > 1:
        spec["per_worker"] = job.per_worker
    digest = hashlib.sha256(json.dumps(spec).encode()).hexdigest()
    if job.worker == "warm":
        spec["warm"] = digest
    else:
        spec["forks"] = digest


def own_variables(job: Job, instance: Instance, account: Account) -> dict[str, str]:
    """The variables that schedd sets, and that the job's own may replace."""
    env = {
        "PATH": DEFAULT_PATH,
        "HOME": account.home,
        "USER": account.name,
        "LOGNAME": account.name,
        "SHELL": job.shell[0],
        "LANG": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
        "SCHEDD_JOB": job.name,
    }
    if job.instance is not None:
        env["SCHEDD_INSTANCE"] = job.instance
    if instance.options:  # only --home has any
        env["SCHEDD_HOME"] = str(instance.config)
    return env


def _add_program(spec: Spec, job: Job, python: str | None) -> None:
    if job.tasks:
        spec["tasks"] = job.tasks
    if job.command is None:
        spec["entrypoint"], spec["args"] = job.entrypoint or job.tasks[0], job.args
        spec["python"] = python or sys.executable
        if job.django:
            spec["django"] = True
        return
    if python:
        spec["env"]["PATH"] = f"{os.path.dirname(python)}:{spec['env']['PATH']}"
    if isinstance(job.command, list):
        spec["argv"] = job.command
    else:
        spec["script"], spec["shell"] = job.command or "", job.shell
