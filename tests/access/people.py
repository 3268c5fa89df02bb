"""One real user of each kind, and an instance that names them."""

import grp
import json
import os
import pwd
import subprocess
import sys
from contextlib import contextmanager
from typing import NamedTuple

from schedd.control.access import Role
from tests.support import need_root


class Person(NamedTuple):
    name: str
    uid: int
    groups: list[int]


def account(name):
    return Person(name, pwd.getpwnam(name).pw_uid, [])


ADMIN = Person("64101", 64101, [64201])
READER = account("daemon")  # by the group that the user database gives it
OPERATOR = account("nobody")
TEAM_MEMBER = Person("64102", 64102, [grp.getgrnam("bin").gr_gid])
ENQUEUER = Person("64103", 64103, [])
STRANGER = Person("64104", 64104, [64202])
KINDS = {Role.ADMIN: ADMIN, Role.READER: READER, Role.OPERATOR: OPERATOR, Role.ENQUEUER: ENQUEUER}

SETTINGS = {"admin_groups": [64201], "read_groups": "daemon"}
OWN = {"operators": ["nobody", "@bin"]}
_NO_GROUP = 64200

# The checkout may be closed to other users, so everything is imported before root is given up.
_PRELUDE = """
import importlib, json, os, pkgutil, sys, difflib, encodings.utf_8_sig, shlex, schedd.client
import click.testing
for package in ("cli", "config", "control", "control.reports", "system"):
    for module in pkgutil.iter_modules(importlib.import_module(f"schedd.{{package}}").__path__):
        importlib.import_module(f"schedd.{{package}}.{{module.name}}")
os.setgroups({0.groups}); os.setgid({1}); os.setuid({0.uid}); os.chdir("/")
"""
_COMMANDS = """
schedd.control.origin.as_command()
done = [click.testing.CliRunner().invoke(schedd.cli.schedd, it, catch_exceptions=False)
        for it in json.load(sys.stdin)]
print(json.dumps([(it.exit_code, it.output) for it in done]))
"""


def program(person, code):
    need_root()
    return [sys.executable, "-c", _PRELUDE.format(person, _NO_GROUP) + code]


def commands(home, person, lines):
    """Each line's exit status and output. They share a process, which makes them quick."""
    given = json.dumps([line.split() for line in lines])
    done = subprocess.run(
        program(person, _COMMANDS), input=given, env=home.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return dict(zip(lines, map(tuple, json.loads(done.stdout)), strict=True))


@contextmanager
def acting_as(person):
    """For connections that this process makes."""
    need_root()
    gid, groups = os.getegid(), os.getgroups()
    os.setgroups(person.groups)
    os.setegid(_NO_GROUP)
    os.seteuid(person.uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(gid)
        os.setgroups(groups)
