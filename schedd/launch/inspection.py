"""Looking at a job's folder and programs with the rights of the job's user.

Any of these functions may hang with its path. Those named `..._problem` raise PermissionError.
"""

import os
import re
import stat
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from schedd.launch.accounts import Account
from schedd.launch.variables import file_rights_of

_FIRST_LINE_BYTES = 256  # all that the kernel reads of a script


class Target(NamedTuple):
    """What a Python process is to run."""

    entrypoint: str = ""
    tasks: tuple[str, ...] = ()
    django: str = ""
    main: str = ""  # the module of `python -m`
    script: str = ""
    job: str = ""  # which the tasks must name


def is_missing(path: str) -> bool:
    """Whether the path is known not to exist. One that is closed to us may be open to others."""
    try:
        return not os.stat(path)
    except OSError as error:
        return not isinstance(error, PermissionError)


def may(account: Account, path: str, mode: int) -> bool:
    with rights_of(account):
        return os.access(path, mode, effective_ids=True)


def folder_problem(path: str, account: Account) -> str | None:
    with rights_of(account):
        if is_missing(f"{path}/."):
            return f"there is no folder {path}"
        os.stat(f"{path}/.")
    return None


def program_problem(path: str, account: Account) -> str | None:
    with rights_of(account):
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
    if (start := content_of(path, account, _FIRST_LINE_BYTES)) is None:
        return []
    if not start.startswith(b"#!"):
        return [] if b"\0" in start else None
    # The kernel passes all that follows the program as one argument.
    line = os.fsdecode(start[2:].partition(b"\n")[0].partition(b"\0")[0])
    words = re.split(r"[ \t]+", line.strip(" \t"), maxsplit=1)
    uses_env = len(words) == 2 and words[0].endswith("/env") and not re.search("^-|=", words[1])
    return words if uses_env or line.endswith("\r") else list(filter(None, words[:1]))


def is_loadable(path: str, account: Account) -> bool:
    """Whether the file has one of the two formats that every Linux can execute."""
    return (content_of(path, account, 4) or b"").startswith((b"\x7fELF", b"#!"))


def script_problem(path: str, account: Account) -> str | None:
    with rights_of(account):
        if is_missing(path):
            return f"the script {path} does not exist"
    if not may(account, path, os.R_OK):
        raise PermissionError
    return None


def content_of(path: str, account: Account, most_bytes: int) -> bytes | None:
    """The start of a regular file. None if there is none that the user can read."""
    try:
        with rights_of(account):
            if not os.path.isfile(path):  # to open a device or a pipe has effects
                return None
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        with open(descriptor, "rb", buffering=0) as file:
            return file.read(most_bytes) or b""
    except OSError:
        return None


def rights_of(account: Account) -> AbstractContextManager[None]:
    return nullcontext() if account.is_ours else file_rights_of(account)
