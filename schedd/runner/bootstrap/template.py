"""A copy of a fresh worker, made after its import, from which later runs are forked.

The runner sends it descriptors 1 to 4 of each process that it wants. Every fork is made by way
of one that exits at once, so that the runner becomes its parent and can reap and measure it.
"""

from __future__ import annotations

import atexit
import gc
import marshal
import os
import sys
from _io import _IOBase
from _socket import CMSG_SPACE, socket
from _thread import _count
from os import _exit, close, dup2, fork, getpid, getppid, waitpid, write
from resource import getrlimit, setrlimit
from time import sleep

from .channel import CHANNEL, REPORTS, TEMPLATE, note, take_descriptors
from .variables import NAMES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, BinaryIO

_RLIMIT_LOCKS = 10  # holds the mark of a process's tree
_SESSION_KEYRING, _USER_KEYRING = -3, -4
_JOIN_KEYRING, _LINK_KEYRING = 1, 8

_files_of_import: list[Any] = []
_exit_as_c: list[Callable[[int], object]] = []  # in a fork, unless Python has no ctypes


def fork_template(keyctl: int | None) -> BinaryIO | None:
    """Fork the template. Returns None to the caller, and in each later fork its orders."""
    sys.stdout.flush()
    sys.stderr.flush()
    if _count():
        note("each run imports the code anew: the import starts a thread, which a fork would lack")
    if _count() or not _fork_for_runner():
        close(TEMPLATE)
        return None
    try:
        _serve(keyctl)
        orders = open(CHANNEL, "rb", closefd=False)  # noqa: SIM115
        _register_with_runner(orders)
    except BaseException:
        _exit(0)  # the job's handlers for `atexit` are for its runs
    return orders


def end_fork(status: int) -> None:
    """Exit without finalising what the import made, which costs more than most runs do.

    It returns, for Python's own exit, if the run has left a thread or an object to finalise.
    """
    _exit_quickly(status)
    gc.unfreeze()  # or what the import's modules hold would never be finalised


def _exit_quickly(status: int) -> None:
    if not _exit_as_c or _count():
        return
    gc.collect()
    for each in gc.get_objects():  # those of the run alone, since the others are frozen
        if hasattr(type(each), "__del__") and not (
            issubclass(type(each), _IOBase) and _needs_no_flush(each)
        ):
            return
    if threading := sys.modules.get("threading"):
        threading._shutdown()
    atexit._run_exitfuncs()
    try:
        for file in (*_files_of_import, sys.stdout, sys.stderr):
            if not _needs_no_flush(file):
                file.flush()
    except Exception:  # Python's own exit will report it
        return
    _exit_as_c[0](status)


def _needs_no_flush(file: Any) -> bool:
    """Whether it can have nothing left to write."""
    try:
        return bool(file.closed) or not file.writable()
    except Exception:
        return False


def _serve(keyctl: int | None) -> None:
    """Fork a process for each request. Returns only in such a fork."""
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2, REPORTS):
        dup2(null, descriptor)
    close(null)
    dup2(TEMPLATE, CHANNEL)
    # Unbuffered, or it could read the first request, and drop its descriptors.
    with open(CHANNEL, "rb", buffering=0, closefd=False) as orders:
        _register_with_runner(orders)
    for name in NAMES:
        os.environb.pop(name, None)
    try:
        from ctypes import CDLL, c_long

        libc = CDLL(None)
        syscall = libc.syscall
        _exit_as_c.append(libc.exit)  # unlike `_exit`, it flushes what compiled code has written
    except ImportError:  # some builds lack it
        keyctl = None
    _files_of_import.extend(it for it in gc.get_objects() if issubclass(type(it), _IOBase))
    gc.freeze()  # or each fork's first collection would copy every page
    requests = socket(fileno=TEMPLATE)
    while True:
        _, ((_, _, packed),), _, _ = requests.recvmsg(1, CMSG_SPACE(4 * REPORTS))
        descriptors = memoryview(packed).cast("i").tolist()
        is_fork = _fork_for_runner()
        for number, descriptor in enumerate(descriptors, 1):
            if is_fork:
                dup2(descriptor, number)
            close(descriptor)
        if is_fork:
            break
    requests.close()
    take_descriptors()
    if keyctl and syscall(*map(c_long, (keyctl, _JOIN_KEYRING, 0))) >= 0:
        syscall(*map(c_long, (keyctl, _LINK_KEYRING, _USER_KEYRING, _SESSION_KEYRING)))


def _fork_for_runner() -> bool:
    """Fork twice, so that the runner adopts the process. Returns True in that process."""
    try:
        intermediate = fork()
    except OSError:
        return False
    if intermediate:
        try:  # noqa: SIM105  (contextlib is slow to import)
            waitpid(intermediate, 0)
        except ChildProcessError:  # the job ignores SIGCHLD
            pass
        return False
    intermediate, is_new = getpid(), False
    try:
        is_new = not fork()
    finally:
        if not is_new:
            _exit(0)
    os.setsid()
    while getppid() == intermediate:
        sleep(0.0002)
    return True


def _register_with_runner(orders: BinaryIO) -> None:
    """Write to the runner, which learns the pid from the kernel, and set the mark it returns."""
    write(CHANNEL, b"\n")
    mark = marshal.load(orders)
    try:  # noqa: SIM105
        setrlimit(_RLIMIT_LOCKS, (mark, getrlimit(_RLIMIT_LOCKS)[1]))
    except (OSError, ValueError):  # under a low hard limit there are no marks
        pass
