"""A job's user, environment and folder, as they are at this moment."""

import json
import os
import shutil
import sys

from schedd.config.job import DEFAULT_PATH, Job
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.launch.accounts import Account
from schedd.launch.variables import read_env_file, read_secret
from schedd.runner.files import signature
from schedd.runner.protocol import Spec

_TAIL_BYTES = 16_384


def build(job: Job, instance: Instance, account: Account) -> Spec:
    if os.geteuid() != 0 and not account.is_ours:
        raise ScheddError(f'only root can run a job as user "{account.name}" or in another group')
    spec = Spec(
        job=job.name,
        env={},
        workdir=_workdir(job, account),
        umask=job.umask,
        kill_after=job.kill_after,
        log=str(instance.job_log(job.name)),
        log_max_size=job.log_max_size,
        log_keep=job.log_keep,
    )
    # Taken before the files are read, so that a change in between counts as one.
    if sources := [*job.env_file, *job.secrets.values()]:
        spec["witnesses"] = {path: signature(path) for path in sources}
    secrets = {name: read_secret(path, account) for name, path in job.secrets.items()}
    spec["env"] = _environment(job, account) | secrets
    if masks := [value for value in secrets.values() if value]:
        spec["masks"] = masks
    _add_program(spec, job)
    if not account.is_ours:
        spec["credentials"] = account.uid, account.gid, account.groups
    for key in ("lock", "stdin", "nice", "timeout", "memory_max", "cpu_max", "tasks_max"):
        if value := getattr(job, key):
            spec[key] = value
    if job.notify or job.ping:
        spec["tail"] = _TAIL_BYTES
    if job.worker == "warm":
        import hashlib

        spec["warm"] = hashlib.sha256(json.dumps(spec).encode()).hexdigest()
    return spec


def merge_data(job_data: str | None, run_data: str | None) -> str | None:
    """A run's data replaces the job's, or goes over it when both are tables."""
    if job_data is None or run_data is None:
        return job_data if run_data is None else run_data
    if job_data.startswith("{") and run_data.lstrip().startswith("{"):
        merged = json.dumps(json.loads(job_data) | json.loads(run_data), ensure_ascii=False)
        return merged.encode(errors="backslashreplace").decode()  # half a pair stays an escape
    return run_data


def _workdir(job: Job, account: Account) -> str:
    if job.workdir is None:
        return account.home if os.path.isdir(account.home) else "/"
    if job.workdir == "~" or job.workdir.startswith("~/"):
        return account.home + job.workdir[1:]
    return os.path.expanduser(job.workdir)


def _environment(job: Job, account: Account) -> dict[str, str]:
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
    for path in job.env_file:
        env |= read_env_file(path, account)
    return env | job.env


def _add_program(spec: Spec, job: Job) -> None:
    env = spec["env"]
    if job.entrypoint is not None:
        spec["entrypoint"], spec["args"] = job.entrypoint, job.args
        spec["python"] = _interpreter(job.python, env["PATH"]) if job.python else sys.executable
        return
    if job.python:
        env["PATH"] = f"{os.path.dirname(_interpreter(job.python, env['PATH']))}:{env['PATH']}"
    if isinstance(job.command, list):
        spec["argv"] = job.command
    else:
        spec["script"], spec["shell"] = job.command or "", job.shell


def _interpreter(python: str, search_path: str) -> str:
    candidate = os.path.join(python, "bin", "python") if os.path.isdir(python) else python
    found = shutil.which(candidate, path=search_path)
    if found is None:
        raise ScheddError(f"python: there is no interpreter at {candidate}")
    return found
