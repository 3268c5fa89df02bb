"""The kernel's session keyring, which a process shares with all that it starts."""

import ctypes
import errno
import os
from contextlib import suppress

_libc = ctypes.CDLL(None, use_errno=True)
_JOIN_SESSION_KEYRING, _LINK = 1, 8
_PROCESS, _SESSION, _USER = -2, -3, -4
# The C library has no function for keyctl. By the machine's prefix: the call's number for a
# 32-bit program and for a 64-bit one.
_NUMBERS = {
    ("x86_64", "i386", "i486", "i586", "i686"): (288, 250),
    ("aarch64", "arm"): (311, 219),
    ("riscv", "loongarch"): (219, 219),
    ("ppc",): (271, 271),
    ("s390",): (280, 280),
    ("mips",): (4282, 5241),
}
KEYCTL = next(
    (
        numbers[ctypes.sizeof(ctypes.c_void_p) == 8]
        for prefixes, numbers in _NUMBERS.items()
        if os.uname().machine.startswith(prefixes)
    ),
    None,
)


def _keyctl(operation: int, first: int = 0, second: int = 0) -> None:
    if KEYCTL is None:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    if _libc.syscall(*map(ctypes.c_long, (KEYCTL, operation, first, second))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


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
    with suppress(OSError):
        _keyctl(_LINK, _USER, _SESSION)
