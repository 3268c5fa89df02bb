"""Parts of the suite again: on the oldest libraries that we allow, and on the newest Python."""

import subprocess
import tomllib

import pytest
from packaging.requirements import Requirement

from tests.packaging.building import CHECKOUT, find_python

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400)]

# Between them, these use every library through a real daemon or command.
USE_THE_LIBRARIES = [
    "tests/client/test_steering.py",
    "tests/config/test_commands.py",
    "tests/daemon/test_life.py",
    "tests/daemon/test_reloading.py",
    "tests/launch",
    "tests/notify",
    "tests/schedule/test_cron.py",
    "tests/web",
]
USE_REDIS = ["tests/cluster/test_inbox.py", "tests/cluster/test_server.py"]

# These make processes, use the less common system calls, or run a job's own Python.
USE_THE_INTERPRETER = [
    "tests/client/test_client.py",
    "tests/client/test_run_once.py",
    "tests/config",
    "tests/daemon/test_life.py",
    "tests/daemon/test_policies.py",
    "tests/launch",
    "tests/notify",
    "tests/releases",
    "tests/runner",
    "tests/store",
    "tests/web",
]


def floors():
    """Each library that schedd[all] names, pinned to the oldest version that it accepts."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    [everything] = map(Requirement, extras["all"])
    lines = project["dependencies"] + [line for name in everything.extras for line in extras[name]]
    for requirement in map(Requirement, lines):
        [floor] = [each.version for each in requirement.specifier if each.operator == ">="]
        yield f"{requirement.name}=={floor}"


def run(*command):
    done = subprocess.run(command, cwd=CHECKOUT, umask=0o022, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def install(folder, python, *pins):
    """Make a virtualenv, and return the command that runs tests in it."""
    run(find_python(python), "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--editable", f"{CHECKOUT}[test]", *pins)
    return [folder / "bin/pytest", "--quiet", "--numprocesses=2", "-p", "no:cacheprovider"]


def test_on_the_oldest_libraries(scratch):
    tests = install(scratch, "3.11", *floors())
    run(*tests, "--quick", *USE_THE_LIBRARIES)
    run(*tests, *USE_REDIS)


def test_on_the_newest_python(scratch):
    run(*install(scratch, "3.14"), "--quick", *USE_THE_INTERPRETER)
