"""How the runner shares its loop between reaping and other work."""

import subprocess
import sys

# In a process of its own, since a host takes over the signals and every child.
PROGRAM = """
import os
from types import SimpleNamespace
from schedd.runner.cgroups import Cgroups
from schedd.runner.host import Host
from schedd.runner.loop import Loop

loop, starts = Loop(), []
host = Host(loop, Cgroups(None), None)
for _ in range(40):
    pid = os.posix_spawn("/bin/true", ["true"], {})
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    host.children[pid] = SimpleNamespace(exited=lambda status, usage: None)

def start_another():
    if host.children:
        starts.append(None)
        loop.soon(start_another)

loop.soon(start_another)
while host.children:
    loop.turn()
print(len(starts))
"""


def test_exits_are_reaped_faster_than_processes_are_started():
    starts = subprocess.check_output([sys.executable, "-c", PROGRAM], timeout=60)
    assert 0 < int(starts) <= 5
