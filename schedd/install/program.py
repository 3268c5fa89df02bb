"""How systemd is to start this very schedd, and whether that is safe."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import schedd
from schedd.config.trust import TrustCache, distrust
from schedd.errors import ScheddError

_CODE_SUFFIXES = (".py", ".pyc", ".pth", ".so")


def command() -> list[str]:
    """The command that starts this schedd, once it is known to be safe and to work."""
    if sys.argv[0].endswith("__main__.py"):
        words = [sys.executable, "-P", "-m", "schedd"]
        search_path = sys.path if sys.flags.safe_path else sys.path[1:]  # [0] is the current folder
    else:
        words = [os.path.realpath(sys.argv[0])]
        search_path = sys.path

    cache: TrustCache = {}
    for path in (words[0], *_interpreter(), *_importable([*search_path, *schedd.__path__])):
        if reason := distrust(path, cache=cache):
            raise ScheddError(
                f"The service would run code that another user can change: {reason}\n"
                "Or install schedd afresh, as the user who is to run it, in a folder of that "
                "user's own (for root, a virtualenv such as /opt/schedd)."
            )

    trial = subprocess.run([*words, "--version"], env={}, cwd="/", capture_output=True)
    if trial.returncode:
        raise ScheddError(
            "This schedd starts only with your shell's variables or current folder, which a "
            "service does not have. Install it with pip, in a virtualenv, and use that one."
        )
    return words


def _interpreter() -> Iterator[str]:
    yield sys.executable
    yield os.path.dirname(sys.executable)  # a pyvenv.cfg put here would redirect it
    yield sys.prefix
    yield os.path.join(sys.prefix, "pyvenv.cfg")
    for mapping in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
        if ".so" in (library := mapping.split(maxsplit=5)[-1]):
            yield library


def _importable(roots: list[str]) -> Iterator[str]:
    """Every folder and file from which Python could load code, not only what is loaded now."""
    seen = set()
    for root in roots:
        yield root
        for folder, subfolders, files in os.walk(root, followlinks=True):
            if (real := os.path.realpath(folder)) in seen:
                subfolders.clear()
                continue
            seen.add(real)
            subfolders[:] = [name for name in subfolders if name.isidentifier()]
            code = [name for name in files if name.endswith(_CODE_SUFFIXES)]
            yield from (os.path.join(folder, name) for name in subfolders + code)
