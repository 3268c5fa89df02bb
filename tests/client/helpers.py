import os
import pwd
import subprocess
import sys
from contextlib import contextmanager

from tests.support import SCHEDD, need_root, until

NOBODY = pwd.getpwnam("nobody")

# The checkout may be closed to other users, so everything is imported before root is given up.
_AS_NOBODY = f"""
import importlib, os, pkgutil, sys, difflib, encodings.utf_8_sig, shlex, schedd
for package in ("cli", "config", "control", "launch", "runner"):
    for module in pkgutil.iter_modules([f"{{schedd.__path__[0]}}/{{package}}"]):
        importlib.import_module(f"schedd.{{package}}.{{module.name}}")
import schedd.client, schedd.control.reports.remote
os.setgroups([]); os.setgid({NOBODY.pw_gid}); os.setuid({NOBODY.pw_uid}); os.chdir("/")
schedd.cli.main()
"""


def as_nobody(home, *arguments, status=0, **options):
    need_root()
    command = [sys.executable, "-c", _AS_NOBODY, *map(str, arguments)]
    done = subprocess.run(command, env=home.env, text=True, capture_output=True, **options)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done


def give_to_nobody(folder):
    need_root()
    for path in (folder, *folder.rglob("*")):
        os.chown(path, NOBODY.pw_uid, NOBODY.pw_gid)


@contextmanager
def background(home, *arguments):
    command = [*SCHEDD, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=home.env, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


class Gate:
    """A command that says which process it is, and then runs until the gate is opened."""

    def __init__(self, home, name="gate"):
        self._pid, self._open = home.path / f"{name}.pid", home.path / f"{name}.open"
        self.command = (
            f"echo $$ > {self._pid}; "
            f"until test -e {self._open} -o ! -d {home.path}; do sleep 0.05; done"
        )

    def pid(self):
        return int(until(lambda: self._pid.exists() and self._pid.read_text(), "the job to start"))

    def open(self):
        self._open.touch()
