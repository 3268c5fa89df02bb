"""The lock that makes its holder the only writer of an instance's state."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from schedd.instance import Instance

_OFFLINE = "offline.lock"


def try_lock(instance: Instance) -> ExitStack | None:
    """Take the lock, which lasts until the result is closed. None if another process has it."""
    instance.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as held:
        # The folder, since the file may be deleted; and the file, which is all that 0.1.0 locks.
        for path, flags in (
            (instance.state, os.O_RDONLY | os.O_DIRECTORY),
            (instance.daemon_lock, os.O_RDWR | os.O_CREAT),
        ):
            held.callback(os.close, descriptor := os.open(path, flags, 0o600))
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return None
        return held.pop_all()


@contextmanager
def marked_as_command(instance: Instance) -> Iterator[None]:
    """Show that the lock's holder is a command, which will end, and not a daemon."""
    descriptor = os.open(instance.state / _OFFLINE, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def is_held_by_command(instance: Instance) -> bool:
    """Whether a command has the lock, and so will release it soon."""
    try:
        with open(instance.state / _OFFLINE, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
