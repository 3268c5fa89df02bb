"""The lock that makes its holder the only writer of an instance's state."""

import fcntl
import os
from typing import BinaryIO

from schedd.instance import Instance


def try_lock(instance: Instance) -> BinaryIO | None:
    """The lock lasts until the file is closed. None if another process has it."""
    instance.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    file = os.fdopen(os.open(instance.daemon_lock, os.O_RDWR | os.O_CREAT, 0o600), "r+b")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file
