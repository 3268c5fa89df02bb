"""Virtualenvs with a real Django and this checkout's schedd, which any user can run."""

import fcntl
import hashlib
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.packaging.building import CHECKOUT, find_python
from tests.support import need_root

CACHE = Path("/var/cache/schedd-tests")
_DRIVER = "psycopg[binary,pool]==3.3.*"
VERSIONS = {
    "django6": ("3.13", ["django==6.*", _DRIVER]),
    "backport": ("3.11", ["django==5.2.*", "django-tasks==0.12.*", _DRIVER]),
}
# For what does not depend on the version.
on_django6 = pytest.mark.parametrize("virtualenv", ["django6"], indirect=True)


def make_virtualenv(path, version):
    """It has none of the daemon's own dependencies, since an application should load none."""
    need_root()
    python = find_python(VERSIONS[version][0])
    _run(python, "-m", "venv", "--without-pip", path)
    (site,) = path.glob("lib/python3.*/site-packages")
    (site / "tests.pth").write_text(f"{_packages(python, version)}\n{CHECKOUT}\n")
    (site / "tests.pth").chmod(0o644)
    return path


def _packages(python, version):
    pins = VERSIONS[version][1]
    path = CACHE / f"{version}-{hashlib.sha256(repr((python, pins)).encode()).hexdigest()[:8]}"
    CACHE.mkdir(mode=0o755, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            draft = path.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            _run(python, "-m", "venv", draft)
            _run(draft / "bin/pip", "install", *pins)
            draft.rename(path)
    return next(path.glob("lib/python3.*/site-packages"))


def _run(*command):
    done = subprocess.run(command, capture_output=True, text=True, umask=0o022)
    assert done.returncode == 0, done.stderr
