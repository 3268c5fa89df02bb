"""Helpers for every part of the suite."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tomli_w

from schedd.instance import at_home

SCHEDD = [sys.executable, "-m", "schedd"]


def until(condition, what="the condition", timeout=30):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"waited {timeout} s for {what}")
        time.sleep(0.02)
    return value


def need(available, how):
    """Skip, saying how to enable the test. In CI everything is there, so this fails."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"to enable this test: {how}")


def need_root():
    need(os.geteuid() == 0, "sudo make test")


def need_program(program, package):
    need(shutil.which(program), f"sudo apt install {package}")


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] != b"Z"
    except OSError:
        return False


class Home:
    """A schedd instance in a scratch folder, used as an admin would."""

    def __init__(self, path):
        self.path = path
        self.instance = at_home(path)
        self.instance.jobs.mkdir(parents=True, mode=0o755)
        self.daemon = None
        self.env = {**os.environ, "SCHEDD_HOME": str(path)}

    def write_job(self, name, **keys):
        return self._write(self.instance.jobs / f"{name}.toml", keys)

    def write_settings(self, **keys):
        return self._write(self.instance.settings_file, keys)

    def _write(self, path, keys):
        draft = path.with_name(".draft")
        draft.write_text(tomli_w.dumps(keys), encoding="utf-8")
        draft.chmod(0o644)
        return draft.rename(path)

    def run(self, *arguments, status=0, **options):
        """Run a command, and check its exit status unless `status` is None."""
        options = {"env": self.env, "text": True, "timeout": 120, **options}
        done = subprocess.run([*SCHEDD, *map(str, arguments)], capture_output=True, **options)
        assert status in (None, done.returncode), (done.returncode, done.stdout, done.stderr)
        return done

    def json(self, *arguments, status=0):
        return json.loads(self.run(*arguments, "--json", status=status).stdout)
