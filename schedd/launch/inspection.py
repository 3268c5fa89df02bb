"""Looking at a job's folder, programs and modules with the rights of the job's user.

Any of these functions may hang with its path. Those named `..._problem` raise PermissionError.
"""

import os
import re
import stat
import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib.util import find_spec
from pathlib import Path

from schedd.launch.accounts import Account
from schedd.launch.variables import file_rights_of

_FIRST_LINE_BYTES = 256  # all that the kernel reads of a script


def is_missing(path: str) -> bool:
    """Whether the path is known not to exist. One that is closed to us may be open to others."""
    try:
        return not os.stat(path)
    except OSError as error:
        return not isinstance(error, PermissionError)


def may(account: Account, path: str, mode: int) -> bool:
    with _rights_of(account):
        return os.access(path, mode, effective_ids=True)


def folder_problem(path: str, account: Account) -> str | None:
    with _rights_of(account):
        if is_missing(f"{path}/."):
            return f"there is no folder {path}"
        os.stat(f"{path}/.")
    return None


def program_problem(path: str, account: Account) -> str | None:
    with _rights_of(account):
        if is_missing(path):
            return f"the program {path} does not exist"
        mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):
        return f"{path} is not a file"
    if not mode & 0o111:
        return f"{path} is not executable. To mend that, use chmod +x"
    if os.statvfs(path).f_flag & os.ST_NOEXEC:
        return f"{path} is on a file system that is mounted with noexec"
    if not may(account, path, os.X_OK):
        raise PermissionError
    return None


def interpreters(path: str, account: Account) -> list[str] | None:
    """Return the programs that a script's #! line needs, or None for text with no such line."""
    if (start := _start_of(path, account)) is None:
        return []
    if not start.startswith(b"#!"):
        return [] if b"\0" in start else None
    words = re.findall(r"[^ \t\0]+", os.fsdecode(start[2:].partition(b"\n")[0]))
    uses_env = len(words) == 2 and words[0].endswith("/env") and not re.search("^-|=", words[1])
    return words if uses_env else words[:1]


def is_loadable(path: str, account: Account) -> bool:
    """Whether the file has one of the two formats that every Linux can execute."""
    return (_start_of(path, account) or b"").startswith((b"\x7fELF", b"#!"))


def _start_of(path: str, account: Account) -> bytes | None:
    try:
        with _rights_of(account):
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        with open(descriptor, "rb", buffering=0) as file:
            return file.read(_FIRST_LINE_BYTES) or b""
    except OSError:
        return None


def own_packages(module: str) -> list[str] | None:
    """Return the folder from which schedd's own Python would import the module, if it is sure."""
    found = find_spec(module.partition(".")[0])  # of a name with no dot, it imports nothing
    if found is None:
        return []
    folders = [
        os.path.dirname(it) for it in found.submodule_search_locations or [found.origin or ""]
    ]
    return folders if set(folders) <= set(sys.path) else None


def site_packages(python: str) -> list[str] | None:
    """Return a virtualenv's folders of packages. None if only running it would tell them all."""
    root = Path(python).parent.parent
    with suppress(OSError):
        settings = (root / "pyvenv.cfg").read_bytes() if (root / "pyvenv.cfg").is_file() else b""
        folders = list(root.glob("lib/*/site-packages"))
        hooks = {path.name for folder in folders for path in folder.glob("*.pth")}
        is_closed = re.search(rb"include-system-site-packages\s*=\s*false", settings)
        if is_closed and hooks <= {"distutils-precedence.pth", "_virtualenv.pth"}:
            return list(map(str, folders))
    return None


def has_module(folder: str, module: str, account: Account) -> bool:
    with _rights_of(account):
        if os.path.isfile(folder):  # a zip archive
            return True
        for name in module.split("."):
            try:
                entries = os.listdir(folder)
            except OSError:
                return False
            pattern = re.compile(rf"{re.escape(name)}\.(pyc?|(.+\.)?so)")
            for entry in filter(pattern.fullmatch, entries):
                if os.access(f"{folder}/{entry}", os.R_OK, effective_ids=True):
                    return True
            folder = f"{folder}/{name}"
        return os.access(f"{folder}/.", os.R_OK, effective_ids=True)


def _rights_of(account: Account) -> AbstractContextManager[None]:
    return nullcontext() if account.is_ours else file_rights_of(account)
