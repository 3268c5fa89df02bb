"""Finding the file that defines a job, which for a step or an instance means reading it."""

import os
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from schedd.config.folder import (
    clash_problem,
    files_of,
    folder_problem,
    job_name,
    other_files,
    prefix_of,
    scan,
    stem_problem,
)
from schedd.config.names import name_problem
from schedd.errors import NotFound, ScheddError
from schedd.instance import Instance
from schedd.text import printable, suggestion


def names_in(path: str, file: str) -> list[str] | None:
    """The names of a file's jobs, valid or not. None if it is too broken to tell."""
    from schedd.config import django_jobs, instances
    from schedd.config.problems import ConfigError
    from schedd.config.sources import Sources
    from schedd.config.tomlfile import parse_toml, read_text

    heads: dict[str, dict[str, Any]] = {file: {}}
    try:
        table = parse_toml(path, read_text(path, check_trust=False))
        if "instances" in table:
            found = instances.read(file, path, table["instances"], Sources(None), [])
            heads = {f"{file}@{instance}": keys for instance, keys in found.items()}
    except ConfigError:
        return None
    names = []
    for head, keys in heads.items():
        tables = (it.get("steps") for it in (table, keys))
        steps = [step for each in tables if isinstance(each, dict) for step in each]
        if django_jobs.serves_tasks(table | keys):
            steps = [django_jobs.SWEEPER]
        names += [head, *(f"{head}:{step}" for step in dict.fromkeys(steps))]
    return names or None


class JobsOnDisk(NamedTuple):
    files: dict[str, str]  # by job
    paths: dict[str, str]  # by file
    steps: dict[str, bool]  # whether each job is a step, as `patterns` needs to know


def jobs_on_disk(instance: Instance) -> JobsOnDisk:
    """All jobs in jobs.d, valid or not. A file that cannot be parsed is listed as one job."""
    paths = scan(instance.jobs).files
    files = {job: file for file, path in paths.items() for job in names_in(path, file) or [file]}
    return JobsOnDisk(files, paths, {job: ":" in job[len(file) :] for job, file in files.items()})


def names_near(instance: Instance, name: str) -> Iterator[str]:
    """The jobs of the files that might define this one."""
    for file in (name, *other_files(name)):
        for path in files_of(instance, file):
            yield from names_in(path, file) or ()


def locate(instance: Instance, name: str) -> tuple[str, list[str]]:
    """The name and the paths of the file for a job. There are no paths if none is found.

    A file that is named after the job comes first. Next is one that has it as a step or an
    instance, or that might but cannot be parsed.
    """
    if paths := files_of(instance, name):
        return name, paths
    for file in other_files(name):
        paths = files_of(instance, file)
        if any((names := names_in(path, file)) is None or name in names for path in paths):
            return file, paths
    return name, []


def files_defining(instance: Instance, name: str) -> list[str]:
    """The paths that `locate` finds. A file of instances defines no job of its own name."""
    file, paths = locate(instance, name)
    if file == name and len(paths) == 1 and name not in (names_in(paths[0], name) or [name]):
        return []
    return paths


def find_job(instance: Instance, name: str) -> Path:
    paths = files_defining(instance, name)
    if len(paths) > 1:
        raise ScheddError(f"{instance.jobs}: {clash_problem(paths)}")
    if not paths:
        raise no_such_job(instance, name)
    return Path(paths[0])


def no_such_job(instance: Instance, name: str, known: Iterable[str] | None = None) -> ScheddError:
    """The error for an unknown job, with a suggestion from `known` or else from the folder."""
    try:
        names = [*(names_near(instance, name) if known is None else known)]
        if known is None and not names:
            names = [*scan(instance.jobs).files]
            if not name_problem(name) and os.path.lexists(f"{instance.jobs}/{name}.toml"):
                problem = folder_problem(instance, prefix_of(name)) or stem_problem(name)
                return NotFound(f'There is no job "{name}": {problem}.')
    except OSError as error:
        return ScheddError(f"cannot read {instance.jobs}: {error.strerror}")
    return NotFound(f'There is no job "{printable(name)}" in {instance.jobs}.{_hint(name, names)}')


def _hint(name: str, names: list[str]) -> str:
    for mark, what in (("@", "instances"), ("/", "jobs")):
        start = name.removesuffix(mark) + mark
        if one := next((each for each in names if each.startswith(start)), None):
            every = shlex.quote(f"{start}*")
            pattern = f"Where a pattern is allowed, {every} means all of them."
            return printable(f' Name one of its {what}, such as "{one}". {pattern}')
    inside = next((each for each in names if each.endswith(f"/{name}")), None)
    return suggestion(inside or job_name(name) or name, [inside] if inside else names)
