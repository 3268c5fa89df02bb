"""What a helper process does with a path on a mount that might never answer."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from schedd.launch.accounts import Account
from schedd.system.processes import own_descriptor_bound

T = TypeVar("T")


def is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def inode_of(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return "none"
    return f"{status.st_dev}:{status.st_ino}"


def probe(path: str, account: Account, test: Callable[[str], T]) -> T:
    """Return `test(path)`, once the mount has shown that it answers the job's user."""
    try:
        os.stat(path)
        os.statvfs(path)  # which no cache answers
    except PermissionError:
        if os.geteuid() == 0 and not account.is_ours:
            _probe_as(account, path)
    except OSError:
        pass
    return test(path)


def _probe_as(account: Account, path: str) -> None:
    """Touch the mount as the job's user, since a user's FUSE mount refuses all others at once."""
    # The child takes over the time limit, so that this helper counts as busy while it lives.
    seconds, _ = signal.setitimer(signal.ITIMER_REAL, 0)
    if (child := os.fork()) == 0:
        with suppress(BaseException):
            os.closerange(0, own_descriptor_bound())
            signal.setitimer(signal.ITIMER_REAL, seconds)
            os.setgroups(account.groups)
            os.setgid(account.gid)
            os.setuid(account.uid)
            os.statvfs(path)
        os._exit(0)
    os.waitpid(child, 0)
    signal.setitimer(signal.ITIMER_REAL, seconds)
