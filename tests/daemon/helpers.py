"""Looking at a daemon from outside. None of this wakes it, so it must act of its own accord."""

import json
import os
import time
from contextlib import contextmanager

from tests.support import need_root, until

NOBODY = 65534


def source(command, **keys):
    return "".join(f"{key} = {json.dumps(v)}\n" for key, v in {"command": command, **keys}.items())


def in_force(home, key="command"):
    """Job -> that key's value in the version that is in force."""
    stored = home.definitions().values()
    return {job.name: json.loads(job.keys).get(key) for job in stored if job.keys}


def expect(home, **commands):
    until(lambda: in_force(home) == commands, commands)


def error_of(home, name):
    definition = home.definitions().get(name)
    return definition and definition.error


def changes(home):
    """What a daemon that has stopped logged of its jobs' comings and goings."""
    kinds = ("job added", "job changed", "job removed", "job file is broken")
    return [(e["job"], e["event"]) for e in home.events() if e["event"] in kinds]


def catch_up(home):
    """Return once the daemon has seen to all earlier changes, those it is patient with included."""
    marker = home.write_job("zz-marker", command="true")
    until(lambda: "zz-marker" in home.definitions())
    marker.unlink()
    until(lambda: "zz-marker" not in home.definitions())


def heard_for(home, seconds):
    """All that the daemon tells systemd in this time."""
    messages, deadline = [], time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            messages.append(home.systemd.recv(4096).decode())
        except TimeoutError:
            continue
    return messages


@contextmanager
def as_user(uid):
    need_root()
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
