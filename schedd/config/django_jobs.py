"""A file that serves Django's tasks, and the second job that it defines to sweep the outbox."""

import math
from collections.abc import Mapping
from typing import Any

from schedd.config.job import DJANGO_TASKS, Job

SWEEPER = "outbox"
_SWEEP = "schedd.django.sweep:sweep"
_SWEEP_TIMEOUT = 600.0
_INHERITED = (
    *("django", "python", "user", "group", "workdir", "umask", "nice", "enabled"),
    *("env", "env_file", "systemd_env_file", "secrets", "notify", "log_max_size", "log_keep"),
    *("sandbox", "writable", "network", "io_priority", "open_files_max", "pass_env", "log_to"),
)


def serves_tasks(table: Mapping[str, Any]) -> bool:
    if "django" not in table or table.keys() & {"command", "entrypoint", "steps"}:
        return False
    # A slot has to be told which task to run. Without data, it is the command that is missing.
    return not table.keys() & {"schedule", "on_calendar"} or "data" in table or "tasks" in table


def with_implied_keys(table: Mapping[str, Any]) -> Mapping[str, Any]:
    """The table of a file that serves tasks, with the keys that it implies."""
    return table if "tasks" in table else {"entrypoint": DJANGO_TASKS, "worker": "warm", **table}


def allow_own_user_to_enqueue(values: dict[str, Any]) -> None:
    """Add `user` to `enqueue_users`, since the sweep and the tasks enqueue as that user."""
    if user := values.get("user"):
        values["enqueue_users"] = list(dict.fromkeys([*values.get("enqueue_users", ()), user]))


def sweepers(job: Job) -> list[Job]:
    """The job that sweeps this one's outbox, or none if `outbox_every` is 0."""
    if not job.outbox_every:
        return []
    values = {key: job.values[key] for key in _INHERITED if key in job.values}
    values |= {
        "description": f"Hands over the tasks that wait in the outbox of {job.django}",
        "entrypoint": _SWEEP,
        "schedule": [f"every {math.ceil(job.outbox_every)}s"],
        "timeout": _SWEEP_TIMEOUT,
        "retries": 1,  # so that a restart of the database alerts nobody
        "run_on": "all",  # only the host that took a task can look its run up
    }
    if job.sandbox:
        values["needs_daemon"] = True
    return [Job(f"{job.name}:{SWEEPER}", job.path, values)]
