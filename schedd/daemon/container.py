"""Being a container's main process: when that exits, the kernel kills every job without warning."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from schedd.system import kernel, processes

# Each passes signals to the one program that it starts, and exits when that does.
_WRAPPERS = ("catatonit", "docker-init", "dumb-init", "podman-init", "tini", "tini-static")
_PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_RUNNER_MODULE = b"schedd.runner.server"
_LEFTOVER_SECONDS = 5.0
_POLL_SECONDS = 0.05


def is_main_process() -> bool:
    """Whether the PID namespace ends when this process does."""
    if os.getppid() == 1 and processes.name_of(1) in _WRAPPERS:
        return processes.children(1)[0][0] == os.getpid()
    return os.getpid() == 1


def fork_init() -> None:
    """Return in a child, which is to be the daemon. This process stays behind as its init.

    The daemon cannot reap orphans itself: it would take the exit statuses of its own helpers.
    """
    kernel.set_subreaper(True)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGCHLD, *_PASSED_ON))
    if daemon := os.fork():
        status = _supervise(daemon)
        _stop_remaining()
        os._exit(status if status >= 0 else 128 - status)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    if os.environ.get("WATCHDOG_PID") == str(os.getppid()):
        os.environ["WATCHDOG_PID"] = str(os.getpid())


def _supervise(daemon: int) -> int:
    """Pass signals on and reap orphans, until the daemon exits. Returns its status."""
    while (status := _reap().get(daemon)) is None:
        if (number := signal.sigwait((signal.SIGCHLD, *_PASSED_ON))) != signal.SIGCHLD:
            os.kill(daemon, number)
    return status


def _stop_remaining() -> None:
    """Send TERM to whatever the daemon has left, and wait for it.

    After a crash that includes runners with jobs. A runner holds each job to its `kill_after`,
    and keeps the results for the next daemon.
    """
    told: set[processes.Identity] = set()
    give_up_at = time.monotonic() + _LEFTOVER_SECONDS
    while (children := processes.children(os.getpid())) and time.monotonic() < give_up_at:
        for child in children:
            if is_runner := _is_runner(child[0]):
                give_up_at = time.monotonic() + _LEFTOVER_SECONDS
            if child in told:
                continue
            if is_runner:
                os.kill(child[0], signal.SIGTERM)
            else:  # to many programs a second TERM means KILL
                told |= {*map(processes.identity, processes.trees([child], lambda: None)[child])}
                processes.stop_tree(*child, signal.SIGTERM)
            told.add(child)
        signal.sigtimedwait([signal.SIGCHLD], _POLL_SECONDS)
        _reap()


def _is_runner(pid: int) -> bool:
    with suppress(OSError):
        return _RUNNER_MODULE in Path(f"/proc/{pid}/cmdline").read_bytes()
    return False


def _reap() -> dict[int, int]:
    """The status of each child that has ended."""
    ended = {}
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = os.waitstatus_to_exitcode(child[1])
    return ended
