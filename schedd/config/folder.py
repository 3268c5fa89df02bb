"""Which files in jobs.d are jobs, and what they are called."""

import itertools
import os
import re
from pathlib import Path
from typing import NamedTuple

from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.text import printable, suggestion

MAX_JOBS = 100_000
_LONGEST_NAME = 240  # bytes; leaves room for ".log.999" in a file name

_EXTENSIONS = ["." + "".join(case) for case in itertools.product("tT", "oO", "mM", "lL")]
_LEFTOVER = re.compile(
    r"^[.#]|~$|\.(sw[a-p]|bak|tmp|orig|rej|save|(dpkg|ucf)-\w+|rpm(new|save|orig)|pac(new|save))$"
    r"|^4913$"  # Vim's test of whether it can write here
)
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class Listing(NamedTuple):
    files: dict[str, str]  # job -> path
    clashes: dict[str, str]  # job -> why its file is refused, whatever it holds
    ignored: list[str]  # names of other entries, which someone may have meant as jobs


def name_problem(name: str) -> str | None:
    if not name or name != name.strip():
        return "a job's name cannot be empty, or start or end with a space"
    if name[0] in "@-.#":
        return f'a job\'s name cannot start with "{name[0]}"'
    if "/" in name or _CONTROLS.search(name):
        return 'a job\'s name cannot hold "/" or a control character'
    try:
        if len(name.encode()) > _LONGEST_NAME:
            return f"a job's name can be at most {_LONGEST_NAME} bytes long"
    except UnicodeEncodeError:
        return "a job's name must be in UTF-8"
    return None


def job_name(filename: str) -> str | None:
    """The job that a file of this name defines, if any."""
    name, extension = filename[:-5], filename[-5:]
    return name if extension.lower() == ".toml" and name_problem(name) is None else None


def scan(folder: str | os.PathLike[str]) -> Listing:
    """List the folder, in order of name. A missing one is empty; other faults raise OSError."""
    folder = os.fspath(folder)
    files: dict[str, str] = {}
    clashes: dict[str, str] = {}
    ignored = []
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
        elif not _is_folder_of_code(path):
            ignored.append(filename)
    return Listing(files, clashes, ignored)


def _is_folder_of_code(path: str) -> bool:
    """Scripts and modules may live in a subfolder. Job files there would never run."""
    try:
        return not any(job_name(entry) for entry in os.listdir(path) if entry != "pyproject.toml")
    except OSError:
        return False


def _clash(paths: list[str]) -> str:
    return f"{' and '.join(map(os.path.basename, paths))} define the same job: remove one"


def files_of(instance: Instance, name: str) -> list[str]:
    """The files that define a job, found without listing the folder."""
    if name_problem(name):
        return []
    stem = f"{instance.jobs}/{name}"
    paths = [stem + extension for extension in _EXTENSIONS]
    found = [path for path in paths if os.access(path, os.F_OK, follow_symlinks=False)]
    # A file system that ignores letter case answers to every spelling.
    return found[:1] if len(found) == len(paths) else found


def find_job(instance: Instance, name: str) -> Path:
    paths = files_of(instance, name)
    if len(paths) > 1:
        raise ScheddError(f"{instance.jobs}: {_clash(paths)}")
    if not paths:
        raise no_such_job(instance, name)
    return Path(paths[0])


def no_such_job(instance: Instance, name: str) -> ScheddError:
    try:
        known = scan(instance.jobs).files
    except OSError as error:
        return ScheddError(f"cannot read {instance.jobs}: {error.strerror}")
    nearest = suggestion(job_name(name) or name, known)
    return ScheddError(f'There is no job "{printable(name)}" in {instance.jobs}.{nearest}')
