"""A job file to its jobs, or to every mistake in it."""

import os
from collections.abc import Mapping
from typing import Any

from schedd.config import django_jobs, rules
from schedd.config.folder import find_job, no_such_job, stem, stem_problem
from schedd.config.job import Job
from schedd.config.problems import ConfigError
from schedd.config.record import read_table
from schedd.config.settings import Settings
from schedd.config.tomlfile import parse_toml, read_text
from schedd.config.trust import TrustCache
from schedd.instance import Instance


def load_jobs(
    path: str | os.PathLike[str],
    settings: Settings,
    *,
    check_trust: bool = True,
    cache: TrustCache | None = None,
) -> list[Job]:
    """The job that the file is named after, and then any steps, or the sweeper of its outbox.

    Raises only ConfigError. Give the files of one scan the same `cache={}`.
    """
    path = os.fspath(path)
    if not path.startswith("/"):
        path = os.path.abspath(path)
    text = read_text(path, check_trust=check_trust, cache=cache)
    return _build(stem(path), path, parse_toml(path, text), settings, text)


def load_job(
    path: str | os.PathLike[str],
    settings: Settings,
    *,
    check_trust: bool = True,
    cache: TrustCache | None = None,
) -> Job:
    """The job that the file is named after."""
    return load_jobs(path, settings, check_trust=check_trust, cache=cache)[0]


def load_named(instance: Instance, name: str, settings: Settings) -> tuple[Job, list[Job]]:
    """A job or step in jobs.d, and all the jobs of its file."""
    jobs = load_jobs(find_job(instance, name), settings)
    for job in jobs:
        if job.name == name:
            return job, jobs
    raise no_such_job(instance, name)


def build_jobs(
    name: str, path: str | os.PathLike[str], table: Mapping[str, Any], settings: Settings
) -> list[Job]:
    """The jobs that a file at `path` would define if it held `table`."""
    return _build(name, os.path.abspath(path), table, settings, "")


def build_job(
    name: str, path: str | os.PathLike[str], table: Mapping[str, Any], settings: Settings
) -> Job:
    """The first of `build_jobs`."""
    return build_jobs(name, path, table, settings)[0]


def _build(
    name: str, path: str, table: Mapping[str, Any], settings: Settings, text: str
) -> list[Job]:
    problems = rules.strays(text, table)
    if bad_name := stem_problem(name):
        problems.append(bad_name)
    folder = path.rpartition("/")[0] or "/"
    serves_django = django_jobs.serves_tasks(table)
    if "steps" in table:
        from schedd.config import steps

        own = steps.read_top(table, folder, problems)
        jobs = steps.build(name, path, table, own, settings, text, problems)
    else:
        if serves_django:
            table = django_jobs.completed(table)
        own = read_table(Job.KEYS, table, folder, problems)
        values = rules.process_values(table, own, settings.defaults, problems)
        if serves_django:
            django_jobs.admit_own_user(values)
        jobs = [rules.finish(name, path, table, values, settings, problems)]
        if serves_django:
            jobs += django_jobs.sweepers(jobs[0])
    if any("outbox_every" in job.values for job in jobs) and not serves_django:
        problems.append("outbox_every: only a job with django and no command or entrypoint has it")
    if problems:
        raise ConfigError(path, problems, disables=own.get("enabled") is False)
    return jobs
