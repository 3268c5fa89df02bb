"""Installed by pip, away from the checkout, schedd runs jobs as root and as an ordinary user."""

import json
import os
import pwd
import subprocess
import tempfile
import zipfile
from pathlib import Path

import pytest

from schedd import __version__
from tests.packaging.building import CHECKOUT, build_wheel, find_python
from tests.support import Home, is_alive, need_root, until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a git repository, whether or not its changes are committed."""
    folder = tmp_path_factory.mktemp("repository")
    git = ["git", f"--git-dir={folder}/.git", f"--work-tree={CHECKOUT}"]
    run("git", "init", folder)
    run(*git, "add", "--all", cwd=CHECKOUT)
    run(*git, "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "All")
    return folder


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("dist"))


@pytest.fixture(
    scope="module",
    params=[(version, source) for version in ("3.11", "3.13") for source in ("wheel", "git")],
    ids="-".join,
)
def venv(request):
    version, source = request.param
    python = find_python(version)
    if source == "wheel":
        requirement = f"{request.getfixturevalue('wheel')}[all]"
    else:
        requirement = f"git+{request.getfixturevalue('repository').as_uri()}"
    with tempfile.TemporaryDirectory(prefix="schedd-test-") as folder:
        os.chmod(folder, 0o755)
        run(python, "-m", "venv", folder, umask=0o022)
        run(f"{folder}/bin/pip", "install", requirement, umask=0o022, cwd="/")
        yield Path(folder)


def test_the_wheel_holds_the_units_from_the_one_copy(wheel):
    units = list((CHECKOUT / "systemd").rglob("*.service"))
    assert len(units) == 3
    with zipfile.ZipFile(wheel) as archive:
        for unit in units:
            inside = f"schedd/install/units/{unit.relative_to(CHECKOUT / 'systemd')}"
            assert archive.read(inside) == unit.read_bytes()


def test_the_wheel_holds_the_licence(wheel):
    with zipfile.ZipFile(wheel) as archive:
        metadata = f"schedd-{__version__}.dist-info"
        assert archive.read(f"{metadata}/licenses/LICENSE") == (CHECKOUT / "LICENSE").read_bytes()
        assert b"\nLicense-Expression: MIT\n" in archive.read(f"{metadata}/METADATA")


@pytest.mark.parametrize("user", ["root", "nobody"])
def test_it_runs_a_shell_job_and_a_python_job(venv, scratch, user):
    need_root()
    account = pwd.getpwnam(user)
    home = Home(scratch / "home")
    (home.path / "task.py").write_text("import sys\ndef main(run):\n    return sys.prefix\n")
    home.write_job("shell", schedule="every 1s", command="echo I am $(id -un)")
    home.write_job("python", schedule="every 1s", entrypoint="task:main", workdir=str(home.path))
    run("chown", "-R", user, home.path)
    schedd = [venv / "bin/schedd", "--home", home.path]
    options = {"user": user, "group": account.pw_gid, "extra_groups": [], "cwd": "/", "env": {}}

    def successes(job):
        command = [*schedd, "history", job, "--state", "succeeded", "--json"]
        return json.loads(run(*command, **options))

    with subprocess.Popen([*schedd, "daemon"], **options) as daemon:
        try:
            until(home.instance.job_log("python").exists, "a first run", timeout=120)
            until(lambda: successes("shell"), "the shell job", timeout=120)
            results = until(lambda: successes("python"), "the Python job", timeout=120)
            runners = run("pgrep", "--full", str(home.instance.runners)).split()
        finally:
            daemon.terminate()
    assert daemon.returncode == 0
    assert results[0]["result"] == str(venv)
    assert f"I am {user}" in run(*schedd, "logs", "shell", **options)
    until(lambda: not any(map(is_alive, runners)), "the runner to leave")
