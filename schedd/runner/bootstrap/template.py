"""A copy of a fresh worker, made after its import, from which later runs are forked.

The runner sends it the five descriptors of each process that it wants. Every fork is made by way
of one that exits at once, so that the runner becomes its parent and can reap and measure it.
"""

from __future__ import annotations

import gc
import marshal
import os
import sys
from _socket import CMSG_SPACE, socket
from _thread import _count
from os import _exit, close, dup2, fork, getpid, getppid, waitpid, write
from resource import getrlimit, setrlimit
from time import sleep

from .channel import CHANNEL, REPORTS, TEMPLATE, note, take_descriptors
from .variables import NAMES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import BinaryIO

_RLIMIT_LOCKS = 10  # holds the mark of a process's tree
_SESSION_KEYRING, _USER_KEYRING = -3, -4
_JOIN_KEYRING, _LINK_KEYRING = 1, 8


def split_off(keyctl: int | None) -> BinaryIO | None:
    """Returns None in the calling process, and in each later fork the stream of its orders."""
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
        _introduce_self(orders)
    except BaseException:
        _exit(0)  # the job's handlers for `atexit` are for its runs
    return orders


def _serve(keyctl: int | None) -> None:
    """Returns only in a fork."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2, REPORTS):
        dup2(nothing, descriptor)
    close(nothing)
    dup2(TEMPLATE, CHANNEL)
    # Unbuffered, or it could read the first request, and drop its descriptors.
    with open(CHANNEL, "rb", buffering=0, closefd=False) as orders:
        _introduce_self(orders)
    for name in NAMES:
        os.environb.pop(name, None)
    try:
        from ctypes import CDLL, c_long

        syscall = CDLL(None).syscall
    except ImportError:  # some builds lack it
        keyctl = None
    gc.freeze()  # or each fork's first collection would copy every page
    requests = socket(fileno=TEMPLATE)
    while True:
        _, ((_, _, packed),), _, _ = requests.recvmsg(1, CMSG_SPACE(4 * (REPORTS + 1)))
        descriptors = memoryview(packed).cast("i").tolist()
        is_fork = _fork_for_runner()
        for number, descriptor in enumerate(descriptors):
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
    """True in the new process. If none can be made, the runner sees its descriptors close."""
    try:
        between = fork()
    except OSError:
        return False
    if between:
        try:  # noqa: SIM105  (contextlib is slow to import)
            waitpid(between, 0)
        except ChildProcessError:  # the job ignores SIGCHLD
            pass
        return False
    between, is_new = getpid(), False
    try:
        is_new = not fork()
    finally:
        if not is_new:
            _exit(0)
    os.setsid()
    while getppid() == between:
        sleep(0.0002)
    return True


def _introduce_self(orders: BinaryIO) -> None:
    """The kernel tells the runner who has written this. It answers with the process's mark."""
    write(CHANNEL, b"\n")
    mark = marshal.load(orders)
    try:  # noqa: SIM105
        setrlimit(_RLIMIT_LOCKS, (mark, getrlimit(_RLIMIT_LOCKS)[1]))
    except (OSError, ValueError):  # under a low hard limit there are no marks
        pass
