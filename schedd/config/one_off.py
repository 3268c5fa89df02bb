"""The built-in job of `schedd at`. Each of its runs has its own command, as its data."""

import json
from collections.abc import Mapping
from typing import Any

from schedd.config.job import MAX_CONCURRENCY, Job
from schedd.config.record import read_table
from schedd.config.settings import Settings
from schedd.errors import InvalidRequest
from schedd.model import ONE_OFF

_OWN_KEYS = {name: Job.KEYS[name] for name in ("command", "user", "workdir", "timeout")}
_TOPICS_OF_A_JOB = ("What to run", "When", "Flows", "Load", "Failure")


def built_in_job(settings: Settings) -> Job:
    """The job `@at`. It takes the keys for the process, logs and notifications from [defaults]."""
    values: dict[str, Any] = {"concurrency": MAX_CONCURRENCY}
    for key in Job.KEYS.values():
        is_taken = key.place == "default" and key.topic not in _TOPICS_OF_A_JOB
        if key.attribute in settings.defaults and (is_taken or key.name == "notify"):
            values[key.attribute] = settings.defaults[key.attribute]
    events = settings.defaults.get("notify_on", Job.notify_on)
    values["notify_on"] = [it for it in events if it != "recovery"]  # its runs are unrelated
    return Job(ONE_OFF, "", values)


def check_keys(table: object) -> dict[str, Any]:
    """A run's own keys in their stored form. Raises InvalidRequest."""
    if not (isinstance(table, Mapping) and "command" in table):
        raise InvalidRequest('"keys" is a table that has a "command".')
    problems: list[str] = []
    values = read_table(_OWN_KEYS, table, "/", problems)
    if problems:
        raise InvalidRequest("\n".join(problems))
    return values


def job_of_run(built_in: Job, data: str | None) -> Job:
    return Job(ONE_OFF, "", built_in.values | json.loads(data or "{}"))
