"""Builds of the Debian package, for the tests here and in the virtual machine."""

import subprocess
import sys
from pathlib import Path

from tests.support import need_program

CHECKOUT = Path(__file__).parents[2]


def build_deb(folder, *arguments, **options):
    need_program("dpkg-deb", "dpkg")
    command = [sys.executable, CHECKOUT / "packaging/build_deb.py", "--output", folder, *arguments]
    return Path(subprocess.check_output(command, text=True, **options).splitlines()[-1])
