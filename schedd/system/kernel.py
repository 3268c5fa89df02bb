"""The system calls that Python 3.11, or some builds of it, have no function for."""

import ctypes
import os
import time
from collections.abc import Iterable

_libc = ctypes.CDLL(None, use_errno=True)
_FLAGS = os.O_CLOEXEC | os.O_NONBLOCK
_MFD_CLOEXEC = 1
_PR_SET_CHILD_SUBREAPER = 36
_Interval = ctypes.c_long * 4  # struct itimerspec
_WideInterval = ctypes.c_int64 * 4
_LONG_MAX = 256 ** ctypes.sizeof(ctypes.c_long) // 2 - 1  # with 32 bits, a second in January 2038
_SignalSet = ctypes.c_ulong * 32


def _checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def timerfd_create(clock: int) -> int:
    return _checked(_libc.timerfd_create(clock, _FLAGS))


def timerfd_settime(descriptor: int, flags: int, seconds: int, nanoseconds: int) -> None:
    """Set a timer. With a 32-bit time_t, one for after January 2038 first fires in that month."""
    if seconds > _LONG_MAX and time.time() >= _LONG_MAX:  # needs Linux 5.1, so not used sooner
        wide = _WideInterval(0, 0, seconds, nanoseconds)
        _checked(_libc.__timerfd_settime64(descriptor, flags, wide, None))
    else:
        interval = _Interval(0, 0, min(seconds, _LONG_MAX), nanoseconds)
        _checked(_libc.timerfd_settime(descriptor, flags, interval, None))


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
