"""Which files in jobs.d are jobs, and what they are called.

A file is known by its path in jobs.d, less ".toml": `backup`, or `sales/sync`.
"""

import contextlib
import errno
import itertools
import os
import re
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from schedd.config.names import LONGEST_NAME, name_problem
from schedd.instance import Instance
from schedd.text import printable

DEFAULTS = "_defaults.toml"  # a sub-folder is read only if it holds this
MAX_JOBS = 100_000
TOO_MANY = "there are more than {:,} jobs: remove some"

_EXTENSIONS = ["." + "".join(case) for case in itertools.product("tT", "oO", "mM", "lL")]
_LEFTOVER = re.compile(
    r"^[.#]|~$|\.(sw[a-p]|bak|tmp|orig|rej|save|(dpkg|ucf)-\w+|rpm(new|save|orig)|pac(new|save))$"
    r"|^4913$"  # Vim's test of whether it can write here
)


class Listing(NamedTuple):
    files: dict[str, str]  # their paths
    clashes: dict[str, str]  # file -> why it is refused, whatever it holds
    others: list[str]  # paths of the other entries, without editors' leftovers
    folders: dict[str, str]  # the paths of the sub-folders that are read, by prefix, as in "sales/"
    unread: dict[str, str]  # prefix -> why that sub-folder could not be looked into
    links: set[str]  # the paths of those `files` that are symbolic links

    @property
    def ignored(self) -> list[str]:
        """The paths of entries that someone may have meant as jobs. This looks into each."""
        return [path for path in self.others if not _is_folder_of_code(path)]


# Called with a sub-folder's path and prefix before it is read. Returns why to skip it, or "".
Obstacle = Callable[[str, str], str]


def stem_problem(name: str) -> str | None:
    """Why no file can be named after this job."""
    folder, _, last = name.rpartition("/")
    if folder and f"{last}.toml" == DEFAULTS:
        return f"{DEFAULTS} holds the defaults of its folder, so no job there can have its name"
    return name_problem(name)


def prefix_of(name: str) -> str:
    """The part of a name that its sub-folder gives it, such as "sales/"."""
    return name[: name.rfind("/") + 1]


def stem(path: str) -> str:
    """A file's name, less ".toml"."""
    filename = path.rpartition("/")[2]
    return filename[:-5] if filename[-5:].lower() == ".toml" else filename


def job_name(filename: str) -> str | None:
    """The job that a file with this path in jobs.d is named after, if it is a job file."""
    name, extension = filename[:-5], filename[-5:]
    return name if extension.lower() == ".toml" and stem_problem(name) is None else None


def scan(
    folder: str | os.PathLike[str], obstacle: Obstacle | None = None, prefix: str = ""
) -> Listing:
    """List the job files of a folder and of its sub-folders with defaults, in order of name.

    A missing folder is empty; other faults raise OSError. Give `prefix` if the folder is itself a
    sub-folder.
    """
    listing = Listing({}, {}, [], {}, {}, set())
    with contextlib.suppress(FileNotFoundError):
        _scan(os.fspath(folder), prefix, listing, obstacle)
    return listing


def _scan(folder: str, prefix: str, listing: Listing, obstacle: Obstacle | None) -> None:
    files, clashes = listing.files, listing.clashes
    with os.scandir(folder) as found:
        entries = sorted(found, key=attrgetter("name"))
    if prefix:
        listing.folders[prefix] = folder
    for entry in entries:
        filename, path = entry.name, entry.path
        if name := job_name(prefix + filename):
            if name in files:
                clashes[name] = clash_problem([files.pop(name), path])
            elif len(files) >= MAX_JOBS:
                clashes[name] = TOO_MANY.format(MAX_JOBS)
            elif name not in clashes:
                files[name] = path
                if entry.is_symlink():
                    listing.links.add(path)
        elif is_leftover(filename) or is_defaults(prefix + filename):
            continue
        elif filename.lower().endswith(".toml"):
            problem = stem_problem(name := prefix + filename[:-5])
            clashes[printable(name)] = f"{problem}: rename the file"
        elif entry.is_symlink() or entry.is_dir(follow_symlinks=False):
            _scan_below(path, f"{prefix}{filename}/", listing, obstacle)
        else:
            listing.others.append(path)


def _scan_below(folder: str, prefix: str, listing: Listing, obstacle: Obstacle | None) -> None:
    try:
        if reason := obstacle and obstacle(folder, prefix):
            listing.unread[prefix] = reason
        elif not _is_job_folder(folder, prefix.count("/")):
            listing.others.append(folder)
        elif problem := name_problem(prefix[:-1]):
            clashes = listing.clashes
            clashes[printable(prefix) + stem(DEFAULTS)] = f"{problem}: rename the folder"
        else:
            _scan(folder, prefix, listing, obstacle)
    except OSError as error:
        if not isinstance(error, FileNotFoundError):
            listing.unread[prefix] = error.strerror or str(error)


def _is_job_folder(folder: str, depth: int) -> bool:
    """Whether a sub-folder has defaults, and is no link back to a folder that it is in."""
    try:
        os.lstat(f"{folder}/{DEFAULTS}")
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return False
        raise
    above = (folder.rsplit("/", steps)[0] for steps in range(1, depth + 1))
    return not any(os.path.samefile(folder, each) for each in above)


def is_defaults(path: str) -> bool:
    return path.endswith(f"/{DEFAULTS}")


def is_leftover(filename: str) -> bool:
    return bool(_LEFTOVER.search(filename))


def prefix_at(instance: Instance, folder: str) -> str:
    """The prefix of the jobs in any folder, such as one in a repository's checkout.

    Outside jobs.d, the first folder on the way up that has no defaults stands for jobs.d.
    """
    prefix = ""
    while os.path.lexists(f"{folder}/{DEFAULTS}") and folder != "/":
        folder, name = os.path.split(folder)
        if name == instance.jobs.name or is_same(f"{folder}/{name}", instance.jobs):
            break
        prefix = f"{name}/{prefix}"
    return prefix


def root_of(path: str, name: str) -> str:
    """The top folder of jobs, such as jobs.d, given the path of a job's file and the job's name."""
    return path.rsplit("/", name.count("/") + 1)[0] or "/"


def is_same(one: str | os.PathLike[str], other: str | os.PathLike[str]) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def _is_folder_of_code(path: str) -> bool:
    """Whether it is a folder with no job files, such as one of scripts or modules."""
    try:
        return not any(job_name(entry) for entry in os.listdir(path) if entry != "pyproject.toml")
    except OSError:
        return False


def clash_problem(paths: list[str]) -> str:
    return f"{' and '.join(map(os.path.basename, paths))} define the same job: remove one"


def folder_problem(instance: Instance, prefix: str) -> str | None:
    """Why the folder with this prefix is not read. Raises OSError if it cannot be examined."""
    folder = str(instance.jobs)
    for depth, part in enumerate(prefix.split("/")[:-1], 1):
        if not _is_job_folder(folder := f"{folder}/{part}", depth):
            return f"{folder} is not read, since it holds no {DEFAULTS}"
    return None


def files_of(instance: Instance, name: str) -> list[str]:
    """The files that are named after a job, found without listing the folder."""
    try:
        if stem_problem(name) or folder_problem(instance, prefix_of(name)):
            return []
    except OSError:
        return []
    base = f"{instance.jobs}/{name}"
    paths = [base + extension for extension in _EXTENSIONS]
    found = [path for path in paths if os.access(path, os.F_OK, follow_symlinks=False)]
    # A file system that ignores letter case answers to every spelling.
    return found[:1] if len(found) == len(paths) else found


def head_name(name: str) -> str:
    """The job that a step of this name belongs to, such as "etl" for "etl:load"; or ""."""
    head = name.rpartition(":")[0]
    return head if prefix_of(head) == prefix_of(name) else ""


def other_files(name: str) -> list[str]:
    """The files that might define a step or an instance of this name."""
    head, start = head_name(name), len(prefix_of(name))
    marks = re.finditer("@", name[start : start + LONGEST_NAME])
    return [*filter(None, [head]), *(name[: start + mark.start()] for mark in marks)]
