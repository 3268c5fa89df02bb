"""The system calls that Python 3.11, or some builds of it, have no function for."""

import ctypes
import os
from collections.abc import Iterable

_libc = ctypes.CDLL(None, use_errno=True)
_FLAGS = os.O_CLOEXEC | os.O_NONBLOCK
_MFD_CLOEXEC = 1
_PR_SET_CHILD_SUBREAPER = 36
_Interval = ctypes.c_long * 4  # struct itimerspec
_SignalSet = ctypes.c_ulong * 32


def _checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def timerfd_create(clock: int) -> int:
    return _checked(_libc.timerfd_create(clock, _FLAGS))


def timerfd_settime(descriptor: int, flags: int, seconds: int, nanoseconds: int) -> None:
    _checked(_libc.timerfd_settime(descriptor, flags, _Interval(0, 0, seconds, nanoseconds), None))


def memfd_create(name: bytes) -> int:
    return _checked(_libc.memfd_create(name, _MFD_CLOEXEC))


def signalfd(signals: Iterable[int]) -> int:
    mask = _SignalSet()
    for number in signals:
        _checked(_libc.sigaddset(mask, int(number)))
    return _checked(_libc.signalfd(-1, mask, _FLAGS))


def set_subreaper(enabled: bool) -> None:
    """Whether the orphans among this process's descendants become its children."""
    _checked(_libc.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (enabled, 0, 0, 0))))
