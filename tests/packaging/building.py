"""Builds of the package and the wheel, for tests here and in the virtual machine."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import need, need_program

CHECKOUT = Path(__file__).parents[2]


def build_deb(folder, *arguments, **options):
    need_program("dpkg-deb", "dpkg")
    command = [sys.executable, CHECKOUT / "packaging/build_deb.py", "--output", folder, *arguments]
    return Path(subprocess.check_output(command, text=True, **options).splitlines()[-1])


def build_wheel(folder):
    """As `make dist` builds it: by way of the sdist."""
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, CHECKOUT], check=True)
    return next(folder.glob("*.whl"))


def find_python(version):
    """One that every user can run."""
    public = f"/usr/bin:/usr/local/bin:/var/cache/schedd-tests/python{version}/bin"
    python = shutil.which(f"python{version}", path=public)
    need(python, f"install Python {version}; `sudo bash .ci/setup.d/packaging.sh` fetches it")
    return python
