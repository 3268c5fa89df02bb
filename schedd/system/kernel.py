"""The system calls that Python 3.11, or some builds of it, have no function for."""

import ctypes
import errno
import os
import signal
import struct
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial

_libc = ctypes.CDLL(None, use_errno=True)
_FLAGS = os.O_CLOEXEC | os.O_NONBLOCK
_MFD_CLOEXEC = 1
_PR_SET_CHILD_SUBREAPER = 36
_Interval = ctypes.c_long * 4  # struct itimerspec
_WideInterval = ctypes.c_int64 * 4
_LONG_MAX = 256 ** ctypes.sizeof(ctypes.c_long) // 2 - 1  # with 32 bits, a second in January 2038
_SignalSet = ctypes.c_ulong * 32
_MACHINES = {  # by the prefixes of their names
    "x86": ("x86_64", "i386", "i486", "i586", "i686"),
    "arm": ("aarch64", "arm"),
    "generic": ("riscv", "loongarch"),
    "ppc": ("ppc",),
    "s390": ("s390",),
    "mips": ("mips",),
}
_IOPRIO_SET = {
    "x86": (289, 251),
    "arm": (314, 30),
    "generic": (30, 30),
    "ppc": (273, 273),
    "s390": (282, 282),
    "mips": (4314, 5273),
}
_SCHED_SETATTR = {
    "x86": (351, 314),
    "arm": (380, 274),
    "generic": (274, 274),
    "ppc": (355, 355),
    "s390": (345, 345),
    "mips": (4349, 5309),
}
_SCHED_ATTR = struct.Struct("=II8xi4xQ16x")  # its size, the policy, the nice value and the slice
_LONGEST_SLICE = 10**8  # nanoseconds
_IO_CLASSES = {"realtime": 1, "best-effort": 2, "idle": 3}
_IOPRIO_WHO_PROCESS = 1
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
_STATX = struct.Struct("=I76xqI164x")  # the mask, and the seconds and nanoseconds of the birth


def _checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def call(function: str, *arguments: object) -> int:
    """Call the C library, with each number as a long. Raises OSError."""
    return _checked(prepared(function, *arguments)())


def prepared(function: str, *arguments: object) -> Callable[[], int]:
    """A call to make later, with the least work. It returns -1 for a failure."""
    values = [ctypes.c_long(it) if isinstance(it, int) else it for it in arguments]
    return partial(getattr(_libc, function), *values)


def syscall(number: int | None, *arguments: object) -> int:
    """Make a system call that the C library has no function for. Raises OSError."""
    if number is None:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    return call("syscall", number, *arguments)


def call_number(numbers: Mapping[str, tuple[int, int]]) -> int | None:
    """Choose this machine's number from each machine's pair, for 32 bits and for 64."""
    for machine, prefixes in _MACHINES.items():
        if os.uname().machine.startswith(prefixes):
            return numbers[machine][ctypes.sizeof(ctypes.c_void_p) == 8]
    return None


def birth_time(path: str) -> int | None:
    """A file's creation time in nanoseconds; None if the file system or C library has none."""
    answer = ctypes.create_string_buffer(_STATX.size)
    try:
        call("statx", _AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, answer)
    except (OSError, AttributeError):
        return None
    mask, seconds, nanoseconds = _STATX.unpack(answer.raw)
    return seconds * 10**9 + nanoseconds if mask & _STATX_BTIME else None


def set_io_priority(priority: str) -> None:
    """Set it to "idle", or to a class and a level such as "best-effort:7"."""
    name, _, level = priority.partition(":")
    value = _IO_CLASSES[name] << 13 | int(level or 0)
    syscall(call_number(_IOPRIO_SET), _IOPRIO_WHO_PROCESS, 0, value)


def become_preemptible() -> None:
    """Let other processes that wake take the CPU from this thread at once. Its share is the same.

    Since Linux 6.12, a process that wakes preempts one that has a longer time slice.
    """
    if os.sched_getscheduler(0) == os.SCHED_OTHER:
        attributes = _SCHED_ATTR.pack(_SCHED_ATTR.size, os.SCHED_BATCH, os.nice(0), _LONGEST_SLICE)
        syscall(call_number(_SCHED_SETATTR), 0, attributes, 0)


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


def signal_resets(ignored: Iterable[int]) -> list[Callable[[], int]]:
    """Calls that give these signals their default action, and then unblock all signals."""
    defaults = [prepared("signal", number, int(signal.SIG_DFL)) for number in ignored]
    return [*defaults, prepared("sigprocmask", signal.SIG_SETMASK, _SignalSet(), None)]


def set_subreaper(enabled: bool) -> None:
    """Set whether the orphans among this process's descendants become its children."""
    _checked(_libc.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (enabled, 0, 0, 0))))
