"""Building the jobs of a file with `instances`: all that the file defines, once for each name."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

from schedd.config import kinds, rules
from schedd.config.job import FILE_KEYS, Job
from schedd.config.names import name_problem
from schedd.config.problems import MOST_PROBLEMS, ConfigError, shown
from schedd.config.relations import listed
from schedd.config.sources import Sources
from schedd.text import shortened

MAX_JOBS_A_FILE = 20_000  # a file is put in force within one turn of the daemon
_VARIABLE = "SCHEDD_INSTANCE"
_FORMS = "a list of names, a table with the keys of each, or the path of a file of names"
_NOT_ONE_NAME = re.compile(r"""[,;\t"“”]|^['‘\[{]|[\]}]$""")

Table = dict[str, Any]
# Gives the jobs of a table under a name, and adds its mistakes to the list.
Build = Callable[[str, Mapping[str, Any], list[str]], list[Job]]


def build(
    name: str,
    path: str,
    table: Mapping[str, Any],
    text: str,
    sources: Sources,
    build_one: Build,
    problems: list[str],
) -> list[Job]:
    """The jobs of all instances. They are invalid if anything was added to `problems`."""
    shared = {key: value for key, value in table.items() if key != "instances"}
    file_problems: list[str] = []
    template = build_one(name, shared, file_problems)
    instances = read(name, path, table["instances"], sources, problems)
    if problems:
        problems += file_problems if shared.keys() & {*rules.PROGRAM_KEYS, "steps"} else []
        return []
    jobs: list[Job] = []
    faulty: dict[str, list[str]] = {}  # a problem -> the instances that have it
    for instance, keys in instances.items():
        if keys:
            found = _own_problems(instance, keys, text)
            made = build_one(name, _merged(shared, keys), found)
        else:
            found, made = file_problems, template
        if any(_VARIABLE in job.env or _VARIABLE in job.secrets for job in made):
            found = [*found, f"{_VARIABLE}: schedd sets this variable: choose another name"]
        for problem in dict.fromkeys(found):
            faulty.setdefault(problem, []).append(instance)
        jobs += (_copy(job, name, instance) for job in made)
        if len(jobs) > MAX_JOBS_A_FILE:
            problems.append(_too_many("with their steps, they"))
            return []
        if len(faulty) > MOST_PROBLEMS:
            break
    for problem, names in faulty.items():
        is_common = problem in file_problems and len(names) == len(instances)
        problems.append(problem if is_common else label(names) + problem)
    return jobs


def label(instances: list[str]) -> str:
    """What goes before a message about some of a file's instances."""
    return f"instance{'s' * (len(instances) > 1)} {listed([*map(shown, instances)])}: "


def read(
    name: str, path: str, value: object, sources: Sources, problems: list[str]
) -> dict[str, Table]:
    """Each instance's own keys, as typed. Raises the ConfigError of a file of names."""
    if isinstance(value, str):
        try:
            names_file = kinds.path.read(value, path.rpartition("/")[0] or "/")
        except ValueError:
            problems.append(f"instances = {shown(value)}: expected {_FORMS}")
            return {}
        return {instance: {} for instance in _read_names(name, names_file, sources)}
    if isinstance(value, list) and not any(isinstance(each, dict) for each in value):
        pairs: list[tuple[object, object]] = [(each, {}) for each in value]
    elif isinstance(value, dict):
        pairs = list(value.items())
    else:
        problems.append(f"instances: expected {_FORMS}. One with keys has a header: [instances.a]")
        return {}
    if not pairs:
        problems.append("instances: there are none. Name one, or remove the file")
    elif len(pairs) > MAX_JOBS_A_FILE:
        problems.append(_too_many("they"))
        return {}
    instances: dict[str, Table] = {}
    for typed, keys in pairs:
        instance = str(typed).strip()
        if type(typed) not in (str, int):
            problems.append(f"instances: {shown(typed)}: expected a name in quotes")
        elif problem := _name_problem(name, instance):
            problems.append(f"instances: {shown(typed)}: {problem}")
        elif isinstance(keys, dict) and keys and instance in instances:
            problems.append(f"instances: {shown(instance)} is there twice")
        elif isinstance(keys, dict):
            instances.setdefault(instance, keys)
        elif instance in FILE_KEYS:
            problems.append(f"instances.{instance}: move this key above the [instances] header")
        else:
            problems.append(
                f"instances.{shortened(instance)}: expected a table of its keys, or {{}}"
            )
    return instances


def _read_names(name: str, path: str, sources: Sources) -> list[str]:
    names, problems = [], []
    for number, line in sources.lines(path):
        names.append(line)
        if _NOT_ONE_NAME.search(line):
            problem = "expected one name a line, with no quotes, brackets, commas or columns"
        else:
            problem = _name_problem(name, line) or ""
        if problem:
            problems.append(f"line {number}: {shown(line)}: {problem}")
        if len(names) > MAX_JOBS_A_FILE:
            raise ConfigError(path, [_too_many("they")])
    # An export that failed leaves an empty file, which must not remove every job.
    if not names:
        problems.append("it has no names. Write one a line, or remove the job's file")
    if problems:
        raise ConfigError(path, problems)
    return names


def _too_many(subject: str) -> str:
    return f"instances: {subject} make more than {MAX_JOBS_A_FILE:,} jobs, the limit for one file"


def _name_problem(name: str, instance: str) -> str | None:
    if "/" in instance or ":" in instance:
        return f'an instance\'s name cannot hold "{"/" if "/" in instance else ":"}"'
    if problem := name_problem(instance):
        return problem.replace("a job's", "an instance's")
    if not instance.isprintable():
        hidden = next(each for each in instance if not each.isprintable())
        what = unicodedata.name(hidden, "character").lower()
        return f"retype or remove the {what} (U+{ord(hidden):04X})"
    return name_problem(f"{name}@{instance}") if len(name) + len(instance) > 50 else None


def _own_problems(instance: str, keys: Table, text: str) -> list[str]:
    problems = rules.misplaced_keys(text, keys, f"instances.{instance}.")
    for key, value in keys.items():
        if key == "instances":
            problems.append("instances: an instance cannot have instances of its own")
        elif key not in FILE_KEYS and isinstance(value, dict):
            dotted = shown(f"{instance}.{key}")
            problems.append(f"a name with a dot needs quotes: [instances.{dotted}]")
    return problems


def _merged(shared: Mapping[str, Any], own: Mapping[str, Any]) -> Table:
    """Keys as typed, with an instance's over the file's. Variables, data and steps merge."""
    table = {**shared, **own}
    table.pop("instances", None)
    for key in ("env", "secrets", "data", "steps"):
        base, more = shared.get(key), own.get(key, {})
        if not (isinstance(base, dict) and isinstance(more, dict)):
            continue
        table[key] = base | more
        if key == "steps":
            for step in base.keys() & more.keys():
                if isinstance(base[step], dict) and isinstance(more[step], dict):
                    table[key][step] = _merged(base[step], more[step])
        elif key != "data":  # its own variable wins, whichever of the two tables it is in
            other = own.get("env" if key == "secrets" else "secrets")
            for variable in other.keys() - more.keys() if isinstance(other, dict) else ():
                table[key].pop(variable, None)
    return table


def _copy(job: Job, name: str, instance: str) -> Job:
    """Copy the file's job `name`, or one of its steps, for an instance."""

    def renamed(old: str) -> str:
        return f"{name}@{instance}{old[len(name) :]}"

    values = job.values | {"instance": instance}
    if job.steps:
        values["steps"] = [*map(renamed, job.steps)]
    elif job.step_of:
        values["step_of"] = renamed(job.step_of)
        if job.depends_on:
            values["depends_on"] = [*map(renamed, job.depends_on)]
        if job.for_each:
            values["for_each"] = renamed(job.for_each)
    return Job(renamed(job.name), job.path, values)
