"""Which files in jobs.d are jobs, and what they are called."""

import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from schedd.errors import NotFound, ScheddError
from schedd.instance import Instance
from schedd.text import printable, suggestion

MAX_JOBS = 100_000
_LONGEST_NAME = 240  # bytes; leaves space for ".log.999" in a file name

_EXTENSIONS = ["." + "".join(case) for case in itertools.product("tT", "oO", "mM", "lL")]
_LEFTOVER = re.compile(
    r"^[.#]|~$|\.(sw[a-p]|bak|tmp|orig|rej|save|(dpkg|ucf)-\w+|rpm(new|save|orig)|pac(new|save))$"
    r"|^4913$"  # Vim's test of whether it can write here
)
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class Listing(NamedTuple):
    files: dict[str, str]  # by `stem`
    clashes: dict[str, str]  # stem -> why the file is refused, whatever it holds
    others: list[str]  # paths of the other entries, less editors' leftovers

    @property
    def ignored(self) -> list[str]:
        """The names of entries that someone may have meant as jobs. This looks into each."""
        return [os.path.basename(path) for path in self.others if not _is_folder_of_code(path)]


def name_problem(name: str) -> str | None:
    """What is wrong with a job's name. "/" may join parts that would each do as a name.

    So no name starts with "@", as the built-in jobs' do, and none has ".." as a part.
    """
    for part in name.split("/"):
        if not part or part != part.strip():
            return "a job's name cannot be empty, or start or end with a space"
        if part[0] in "@-.#":
            return f'a job\'s name cannot start with "{part[0]}"'
    if _CONTROLS.search(name):
        return "a job's name cannot hold a control character"
    try:
        if len(name.encode()) > _LONGEST_NAME:
            return f"a job's name can be at most {_LONGEST_NAME} bytes long"
    except UnicodeEncodeError:
        return "a job's name must be in UTF-8"
    return None


def stem_problem(name: str) -> str | None:
    """Why no file can be named after this job."""
    return 'the name of a job\'s file cannot hold "/"' if "/" in name else name_problem(name)


def stem(path: str) -> str:
    """A file's name, less ".toml"."""
    filename = path.rpartition("/")[2]
    return filename[:-5] if filename[-5:].lower() == ".toml" else filename


def job_name(filename: str) -> str | None:
    """The job that a file of this name is named after, if it is a job file."""
    name, extension = filename[:-5], filename[-5:]
    return name if extension.lower() == ".toml" and stem_problem(name) is None else None


def scan(folder: str | os.PathLike[str]) -> Listing:
    """List the folder, in order of name. A missing one is empty; other faults raise OSError."""
    folder = os.fspath(folder)
    files: dict[str, str] = {}
    clashes: dict[str, str] = {}
    others = []
    try:
        filenames = sorted(os.listdir(folder))
    except FileNotFoundError:
        filenames = []
    for filename in filenames:
        path = f"{folder}/{filename}"
        if name := job_name(filename):
            if name in files:
                clashes[name] = _clash([files.pop(name), path])
            elif len(files) >= MAX_JOBS:
                clashes[name] = f"there are more than {MAX_JOBS:,} jobs: remove some"
            elif name not in clashes:
                files[name] = path
        elif _LEFTOVER.search(filename):
            continue
        elif filename.lower().endswith(".toml"):
            clashes[printable(filename[:-5])] = f"{name_problem(filename[:-5])}: rename the file"
        else:
            others.append(path)
    return Listing(files, clashes, others)


def _is_folder_of_code(path: str) -> bool:
    """Scripts and modules may live in a subfolder. Job files there would never run."""
    try:
        return not any(job_name(entry) for entry in os.listdir(path) if entry != "pyproject.toml")
    except OSError:
        return False


def _clash(paths: list[str]) -> str:
    return f"{' and '.join(map(os.path.basename, paths))} define the same job: remove one"


def files_of(instance: Instance, name: str) -> list[str]:
    """The files that are named after a job, found without listing the folder."""
    if stem_problem(name):
        return []
    base = f"{instance.jobs}/{name}"
    paths = [base + extension for extension in _EXTENSIONS]
    found = [path for path in paths if os.access(path, os.F_OK, follow_symlinks=False)]
    # A file system that ignores letter case answers to every spelling.
    return found[:1] if len(found) == len(paths) else found


def head_name(name: str) -> str:
    """The file that a job of this name would be a step of. Empty if the name is no step's."""
    return name.rpartition(":")[0]


def step_names(path: str) -> list[str] | None:
    """The full names of a file's other jobs, valid or not. None if it is unreadable or not TOML."""
    from schedd.config import django_jobs
    from schedd.config.problems import ConfigError
    from schedd.config.tomlfile import parse_toml, read_text

    try:
        table = parse_toml(path, read_text(path, check_trust=False))
    except ConfigError:
        return None
    if django_jobs.serves_tasks(table):
        return [f"{stem(path)}:{django_jobs.SWEEPER}"]
    steps = table.get("steps")
    return [f"{stem(path)}:{step}" for step in steps] if isinstance(steps, dict) else []


def files_defining(instance: Instance, name: str) -> list[str]:
    """The job's own files, or else those that have it as a step or are too broken to tell."""
    return files_of(instance, name) or [
        path
        for path in files_of(instance, head_name(name))
        if (steps := step_names(path)) is None or name in steps
    ]


def find_job(instance: Instance, name: str) -> Path:
    paths = files_defining(instance, name)
    if len(paths) > 1:
        raise ScheddError(f"{instance.jobs}: {_clash(paths)}")
    if not paths:
        raise no_such_job(instance, name)
    return Path(paths[0])


def no_such_job(instance: Instance, name: str, known: Iterable[str] | None = None) -> ScheddError:
    """Without the `known` names, this lists the folder for a suggestion."""
    try:
        if known is None:
            steps = (step_names(path) or () for path in files_of(instance, head_name(name)))
            known = [*itertools.chain(*steps)] or scan(instance.jobs).files
    except OSError as error:
        return ScheddError(f"cannot read {instance.jobs}: {error.strerror}")
    nearest = suggestion(job_name(name) or name, known)
    return NotFound(f'There is no job "{printable(name)}" in {instance.jobs}.{nearest}')
