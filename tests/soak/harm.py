"""Killing the processes of one instance, and no others."""

import os
import signal
from contextlib import suppress
from pathlib import Path


def children(pid):
    with suppress(OSError):
        return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    return []


def runners(home):
    """Without their forks, which carry the same arguments while they wait at a gate."""
    pids = home.runner_pids()
    return sorted(set(pids).difference(*map(children, pids)))


def kill(pids):
    """Returns whether any was still there."""
    killed = False
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
            killed = True
    return killed


def strike(home, victim):
    """Kill the "daemon", the "runner", "both", or the "workers". Returns whether any died."""
    if victim == "workers":
        return kill([child for pid in runners(home) for child in children(pid)])
    pids = [] if victim == "daemon" else runners(home)
    if victim == "runner":
        return kill(pids)
    assert home.daemon.poll() is None, home.stderr()
    kill([home.daemon.pid, *pids])
    home.daemon.wait()
    home.start()
    return True
