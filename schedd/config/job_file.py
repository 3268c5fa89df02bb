"""Building the jobs of one job file, or collecting every mistake in it."""

import os
from collections.abc import Mapping
from typing import Any

from schedd.config import django_jobs, rules
from schedd.config.folder import (
    DEFAULTS,
    is_same,
    prefix_at,
    prefix_of,
    root_of,
    stem,
    stem_problem,
)
from schedd.config.job import Job
from schedd.config.problems import ConfigError, shown
from schedd.config.record import read_table
from schedd.config.search import find_job, no_such_job
from schedd.config.settings import Settings
from schedd.config.sources import Sources
from schedd.config.tomlfile import parse_toml, read_text
from schedd.config.trust import TrustCache
from schedd.instance import Instance


def load_jobs(
    path: str | os.PathLike[str],
    settings: Settings,
    *,
    check_trust: bool = True,
    cache: TrustCache | None = None,
    prefix: str = "",
    sources: Sources | None = None,
) -> list[Job]:
    """The job that the file is named after, and then any steps, or the sweeper of its outbox.

    With `instances`, all that for each instance. `prefix` is that of the file's sub-folder.
    Raises only ConfigError. Give the files of one scan the same `cache={}`.
    """
    path = os.fspath(path)
    if not path.startswith("/"):
        path = os.path.abspath(path)
    sources = sources or Sources(({} if cache is None else cache) if check_trust else None)
    text = read_text(path, check_trust=check_trust, cache=cache)
    return _define(prefix + stem(path), path, parse_toml(path, text), settings, text, sources)


def load_named(instance: Instance, name: str, settings: Settings) -> tuple[Job, list[Job]]:
    """A job or step in jobs.d, and all the jobs of its file, or of its instance."""
    jobs = load_jobs(find_job(instance, name), settings, prefix=prefix_of(name))
    for job in jobs:
        if job.name == name:
            return job, [each for each in jobs if each.instance == job.instance]
    raise no_such_job(instance, name)


def load_path(instance: Instance, path: str, settings: Settings) -> list[Job]:
    """The jobs of a file that was named on a command line.

    To name a file is to trust it, as with a script. So its permissions are checked only if it is in
    jobs.d.
    """
    folder, filename = os.path.split(os.path.abspath(path))
    prefix = prefix_at(instance, folder)
    if is_same(root_of(f"{folder}/{filename}", prefix), instance.jobs):
        return load_jobs(f"{instance.jobs}/{prefix}{filename}", settings, prefix=prefix)
    return load_jobs(path, settings, check_trust=False, prefix=prefix)


def build_jobs(
    name: str, path: str | os.PathLike[str], table: Mapping[str, Any], settings: Settings
) -> list[Job]:
    """The jobs that a file at `path` would define if it held `table`."""
    return _define(name, os.path.abspath(path), table, settings, "", Sources(None))


def build_job(
    name: str, path: str | os.PathLike[str], table: Mapping[str, Any], settings: Settings
) -> Job:
    """The first of `build_jobs`."""
    return build_jobs(name, path, table, settings)[0]


def _define(
    name: str, path: str, table: Mapping[str, Any], settings: Settings, text: str, sources: Sources
) -> list[Job]:
    if f"{name}.toml" == DEFAULTS and not table.keys() & {*rules.PROGRAM_KEYS, "steps", "django"}:
        problem = "only a sub-folder has such a file. For all jobs, use [defaults] in schedd.toml"
        raise ConfigError(path, [problem])
    bad_name = stem_problem(name)
    problems = [bad_name] if bad_name else []
    try:
        if "/" in name and not bad_name:
            from schedd.config.defaults import settings_in

            settings = settings_in(path.rpartition("/")[0], name.count("/"), settings, sources)
        if "instances" in table:
            from schedd.config import instances

            def build_one(name: str, table: Mapping[str, Any], problems: list[str]) -> list[Job]:
                sources.note_instance()
                return _build(name, path, table, settings, text, sources, problems)

            jobs = instances.build(name, path, table, text, sources, build_one, problems)
        else:
            jobs = _build(name, path, table, settings, text, sources, problems)
    except ConfigError as error:  # of a source
        raise error.disabling(_is_disabled(table, error.disables, settings)) from None
    if problems:
        raise ConfigError(path, problems, disables=_is_disabled(table, False, settings))
    return jobs


def _is_disabled(table: Mapping[str, Any], by_broken_defaults: bool, settings: Settings) -> bool:
    own = read_table(Job.KEYS, {"enabled": table.get("enabled")}, "/", [])
    by_default = not by_broken_defaults and settings.defaults.get("enabled", True)
    return not own.get("enabled", by_default)


def _build(
    name: str,
    path: str,
    table: Mapping[str, Any],
    settings: Settings,
    text: str,
    sources: Sources,
    problems: list[str],
) -> list[Job]:
    """The jobs of a file with no instances, or of one instance."""
    problems += rules.misplaced_keys(text, table)
    folder = path.rpartition("/")[0] or "/"
    serves_django = django_jobs.serves_tasks(table)
    if "steps" in table:
        from schedd.config import steps

        own = steps.read_top(table, folder, problems)
        _resolve_holidays(own, settings.defaults, sources, problems)
        jobs = steps.build(name, path, table, own, settings, text, problems)
    else:
        if serves_django:
            table = django_jobs.with_implied_keys(table)
        own = read_table(Job.KEYS, table, folder, problems)
        _resolve_holidays(own, settings.defaults, sources, problems)
        values = rules.process_values(table, own, settings.defaults, problems)
        if serves_django:
            django_jobs.allow_own_user_to_enqueue(values)
        jobs = [rules.finish(name, path, table, values, settings, problems)]
        if serves_django:
            jobs += django_jobs.sweepers(jobs[0])
    if any("outbox_every" in job.values for job in jobs) and not serves_django:
        problems.append("outbox_every: only a job with django and no command or entrypoint has it")
    return jobs


def _resolve_holidays(
    own: dict[str, Any], defaults: Mapping[str, Any], sources: Sources, problems: list[str]
) -> None:
    """Set `own["holidays"]` to the dates in the file that the key names.

    A job with no business days ignores a file from its defaults, so that a mistake in that file
    cannot break it.
    """
    holidays = own.get("holidays", defaults.get("holidays"))
    if not holidays:
        return
    from schedd.schedule import has_business_days

    excepting = own.get("excepting", defaults.get("excepting", []))
    if not ("holidays" in own or has_business_days([*own.get("schedule", ()), *excepting])):
        own["holidays"] = []
    elif isinstance(holidays, str):
        from schedd.config.holiday_file import read_lines

        own["holidays"], found = read_lines(tuple(sources.lines(holidays)))
        problems += [f"holidays = {shown(holidays)}: {problem}" for problem in found]
