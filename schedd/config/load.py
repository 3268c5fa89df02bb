"""A job file to a Job, or to every mistake in it."""

import math
import os
import re
from collections.abc import Mapping
from typing import Any

from schedd.config.folder import stem, stem_problem
from schedd.config.job import Job
from schedd.config.problems import ConfigError, shown
from schedd.config.record import read_table
from schedd.config.settings import Settings, unknown_channels
from schedd.config.tomlfile import parse_toml, read_text
from schedd.config.trust import TrustCache
from schedd.config.zones import named_zone


def load_job(
    path: str | os.PathLike[str],
    settings: Settings,
    *,
    check_trust: bool = True,
    cache: TrustCache | None = None,
) -> Job:
    """Raises only ConfigError. Give the files of one scan the same `cache={}`."""
    path = os.fspath(path)
    if not path.startswith("/"):
        path = os.path.abspath(path)
    text = read_text(path, check_trust=check_trust, cache=cache)
    table = parse_toml(path, text)
    return _build(stem(path), path, table, settings, _strays(text, table))


def build_job(
    name: str, path: str | os.PathLike[str], table: Mapping[str, Any], settings: Settings
) -> Job:
    """The job that a file at `path` would define if it held `table`."""
    return _build(name, os.path.abspath(path), table, settings, [])


def _strays(text: str, table: dict[str, Any]) -> list[str]:
    """In TOML, `user = "web"` below an [env] header is a variable: the job would run as root."""
    return [
        f"{header}.{name}: a job key below the [{header}] header belongs to that table. Move it "
        f'above the header or, for a variable of that name, write {header}.{name} = "..." there'
        for header in ("env", "secrets")
        if isinstance(table.get(header), dict)
        for name in table[header]
        if name in Job.KEYS and re.search(rf"(?m)^[ \t]*\[[ \t]*{header}[ \t]*\]", text)
    ]


def _build(
    name: str, path: str, table: Mapping[str, Any], settings: Settings, problems: list[str]
) -> Job:
    if bad_name := stem_problem(name):
        problems.append(bad_name)
    values = own = read_table(Job.KEYS, table, path.rpartition("/")[0] or "/", problems)
    problems += _conflicts(table, own)
    if "notify" in own:
        problems += unknown_channels(own["notify"], settings.channels)
    if settings.defaults:
        values = _over_defaults(own, settings.defaults)
    if settings.cluster is not None and values.get("run_on") != "all":
        values["shared"] = True
    if values.get("worker") != "warm" and not problems:
        problems += [
            f'{key}: only a warm worker has it. Add worker = "warm", or remove it'
            for key in ("worker_max_runs", "worker_idle")
            if key in own
        ]
    if "start_at" in values or "end_at" in values:
        problems += _fix_window(values)
    job = Job(name, path, values)
    problems += _schedule_problems(job, table)
    if problems:
        raise ConfigError(path, problems, disables=own.get("enabled") is False)
    return job


def _conflicts(table: Mapping[str, Any], values: dict[str, Any]) -> list[str]:
    """Keys that are good alone, and not together."""
    problems = []
    if "command" in table and "entrypoint" in table:
        problems.append("command, entrypoint: expected one of the two, not both")
    elif "command" in table:
        if values.get("args"):
            problems.append("args: only an entrypoint takes them. Put them in command")
        if values.get("worker") == "warm":
            problems.append('worker = "warm": only an entrypoint can stay warm, not a command')
    elif "entrypoint" in table:
        if "stdin" in table:
            problems.append("stdin: only a command takes it. Give an entrypoint data")
    else:
        found = "there is nothing to run" if table else "the file is empty"
        problems.append(f'{found}: add command = "..." or entrypoint = "module:function"')
    if "env" in values and "secrets" in values:
        both = sorted(values["env"].keys() & values["secrets"].keys())
        problems += [f"secrets.{name}: also set in env. Remove one" for name in both]
    return problems


def _over_defaults(own: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    values = defaults | own
    # Variables merge one by one, and the job's own wins whichever of the two tables it is in.
    variables = own.get("env", {}) | own.get("secrets", {})
    for table in ("env", "secrets"):
        if table in defaults:
            kept = {name: value for name, value in defaults[table].items() if name not in variables}
            values[table] = kept | own.get(table, {})
    if "command" in own:
        values.pop("worker", None)
    return values


def _fix_window(values: dict[str, Any]) -> list[str]:
    """Turn start_at and end_at from text into instants, in the job's zone."""
    from schedd.schedule import parse_time

    zone = named_zone(values.get("timezone"))
    typed = {name: values.pop(name, None) for name in ("start_at", "end_at")}
    for name, text in typed.items():
        if text is not None:
            values[name] = float(parse_time(text, zone, 0, end_of_day=name == "end_at"))
    if values.get("start_at", -math.inf) <= values.get("end_at", math.inf):
        return []
    del values["start_at"]  # or the schedule would be blamed too
    start, end = map(shown, typed.values())
    return [f"end_at = {end}: expected a time after start_at, which is {start}"]


def _schedule_problems(job: Job, table: Mapping[str, Any]) -> list[str]:
    if job.schedule_problem:
        return _blame(job) or [f"schedule: {job.schedule_problem}"]
    timetable = job.timetable
    schedule_is_broken = table.get("schedule") and not job.schedule
    if job.spread and not (timetable and timetable.interval) and not schedule_is_broken:
        return [f'spread = {shown(job.spread)}: needs an interval, such as schedule = "every 10s"']
    has_times = timetable and timetable.rules  # otherwise nothing has read the exceptions
    return _blame(job) if job.excepting and not has_times else []


def _blame(job: Job) -> list[str]:
    """Name each schedule and exception that is wrong. A message starts by quoting its text."""
    from schedd.schedule import text_problems

    return [
        f"{name} = {problem}"
        for name, texts in (("schedule", job.schedule), ("except", job.excepting))
        for problem in text_problems(texts, job.zone, job.seed, covering=name == "except")
    ]
