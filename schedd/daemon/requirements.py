"""What the daemon needs of the kernel and of SQLite, checked before it touches any state."""

import os
import re
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing

from schedd.errors import ScheddError
from schedd.system import kernel

OLDEST_LINUX = (3, 17)  # memfd_create
OLDEST_SQLITE = (3, 32)  # iif()

# A sandbox can deny these on any kernel, and then no job could start.
_CALLS: dict[str, Callable[[], None]] = {
    "memfd_create": lambda: os.close(kernel.memfd_create(b"probe")),
    "prctl(PR_SET_CHILD_SUBREAPER)": lambda: kernel.set_subreaper(False),
    "signalfd": lambda: os.close(kernel.signalfd([])),
    "timerfd_create": lambda: os.close(kernel.timerfd_create(time.CLOCK_BOOTTIME)),
}


def check() -> None:
    """Raise ScheddError, with the cause, if schedd cannot work here."""
    _check_version("Linux", os.uname().release, OLDEST_LINUX)
    _check_version("SQLite", sqlite3.sqlite_version, OLDEST_SQLITE)
    with closing(sqlite3.connect(":memory:")) as database:
        try:
            database.execute("SELECT * FROM json_each('[]')")
        except sqlite3.OperationalError:
            raise ScheddError(
                "schedd needs SQLite's JSON functions, and this Python's SQLite "
                f"({sqlite3.sqlite_version}) was built without them."
            ) from None
    for name, call in _CALLS.items():
        try:
            call()
        except (OSError, AttributeError) as error:  # the latter if the C library lacks it
            raise ScheddError(
                f"schedd needs the system call {name}, which fails here: {error}. "
                "A seccomp filter, an emulator or an old C library may be the cause."
            ) from None
    if os.path.realpath("/proc/self") != f"/proc/{os.getpid()}":
        raise ScheddError(
            "schedd finds its jobs' processes in /proc, which is missing here or belongs to "
            "another PID namespace. Mount one for this namespace, as `unshare --mount-proc` does."
        )


def _check_version(name: str, version: str, oldest: tuple[int, int]) -> None:
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < oldest:
        needed = ".".join(map(str, oldest))
        raise ScheddError(f"schedd needs {name} {needed} or later, and found {version}.")
