"""The kernel's session keyring, which a process shares with all that it starts."""

import errno
from contextlib import suppress

from schedd.system import kernel

_JOIN_SESSION_KEYRING, _LINK = 1, 8
_PROCESS, _SESSION, _USER = -2, -3, -4
KEYCTL = kernel.call_number(
    {
        "x86": (288, 250),
        "arm": (311, 219),
        "generic": (219, 219),
        "ppc": (271, 271),
        "s390": (280, 280),
        "mips": (4282, 5241),
    }
)
# Each fork that changes user makes this call, and pays for every page that it touches.
_link_user_keys = kernel.prepared("syscall", KEYCTL, _LINK, _USER, _SESSION) if KEYCTL else None


def _keyctl(operation: int, first: int = 0, second: int = 0) -> None:
    kernel.syscall(KEYCTL, operation, first, second)


def join_new() -> None:
    """Give this process an empty session keyring. Raises OSError if the kernel has no space.

    Where a kernel or a seccomp filter refuses keyctl, it does nothing: no key can be read there.
    """
    try:
        _keyctl(_JOIN_SESSION_KEYRING)
    except OSError as error:
        if error.errno in (errno.EDQUOT, errno.ENOMEM):
            raise OSError(error.errno, f"no keyring can be made: {error.strerror}") from None


def keep_present_keys() -> None:
    """Stay in possession of the session's keys after `join_new`. No child inherits this."""
    with suppress(OSError):
        _keyctl(_LINK, _SESSION, _PROCESS)


def link_user_keys() -> None:
    """Make the user's own keyring reachable from the session's, as a login does."""
    if _link_user_keys:
        _link_user_keys()
