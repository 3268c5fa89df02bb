"""Reading a job's interpreter and modules with the rights of its user. These may hang."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from glob import escape, glob
from typing import Any, NamedTuple
from zipfile import is_zipfile

from schedd.config.trust import distrust
from schedd.launch.accounts import Account
from schedd.launch.inspection import content_of, rights_of
from schedd.launch.python_outline import Fault, Outline, outline_of

_LARGEST_SOURCE = 512 * 1024
_NOBODY = 65534
_COMPILE_SECONDS = 5
# Start-up hooks that make no module importable, or only in a package that is there anyway.
_HARMLESS_HOOK = re.compile(r"_virtualenv|distutils-precedence|.*-nspkg|.*coverage.*|pytest-cov")
_COMPILE = """import sys
try: compile(sys.stdin.buffer.read(), "", "exec")
except SyntaxError as error: print(error.lineno or 1, error.msg)"""


class Installation(NamedTuple):
    """Without arguments, one about which only running it would tell, such as a wrapper script."""

    program: str = ""
    version: int = 0  # the 11 of 3.11
    folders: tuple[str, ...] = ()  # its library, and every folder that may have packages
    editable: tuple[tuple[str, str], ...] = ()  # the name and path of each `pip install -e`
    is_complete: bool = False  # it has no module but those


def installation(python: str, user_base: str, account: Account) -> Installation:
    """Find where an interpreter looks for modules, without running it or its start-up hooks."""
    root, program = os.path.dirname(os.path.dirname(python)), os.path.realpath(python)
    settings = _text(f"{root}/pyvenv.cfg", account)
    home = re.search(r"(?m)^home\s*=\s*(.*\S)", settings)
    base = os.path.dirname(
        os.path.dirname(os.path.realpath(f"{home[1]}/python3") if home else program)
    )
    named = re.search(r"(?m)^version(?:_info)?\s*=\s*3\.(\d+)", settings)
    named = re.search(r"/python3\.(\d+)$", program) or named
    if not named or content_of(program, account, 4) != b"\x7fELF":
        return Installation()
    inner = f"lib*/python3.{named[1]}"
    with rights_of(account):
        library = [os.path.dirname(it) for it in glob(f"{escape(base)}/{inner}/os.py")]
        prefixes = [root] if settings else []
        if not re.search(r"include-system-site-packages\s*=\s*false", settings):
            prefixes += user_base, f"{base}/local", base
        sites = [
            folder
            for prefix in prefixes
            for pattern in (f"{inner}/*-packages", "lib/python3/dist-packages")
            for folder in glob(f"{escape(prefix)}/{pattern}")
        ]
        hooks = {
            site: sorted(glob(f"{escape(site)}/*.pth")) for site in map(os.path.realpath, sites)
        }
    folders = [*library, *(f"{it}/lib-dynload" for it in library)]
    editable, is_complete = [], bool(library)
    for site, paths in hooks.items():
        folders.append(site)
        for path in paths:
            for line in _text(path, account).splitlines():
                if finder := re.match(r"import (__editable__\w+)", line):
                    editable += re.findall(
                        r"'(\w+)[\w.]*': \[?'?([^']+)", _text(f"{site}/{finder[1]}.py", account)
                    )
                elif line.startswith(("import ", "import\t")):
                    is_complete &= bool(_HARMLESS_HOOK.fullmatch(os.path.basename(path)[:-4]))
                elif line.strip() and not line.startswith("#"):
                    folders.append(os.path.join(site, line.rstrip()))
    return Installation(program, int(named[1]), tuple(folders), tuple(editable), is_complete)


def _text(path: str, account: Account) -> str:
    return os.fsdecode(content_of(path, account, _LARGEST_SOURCE) or b"")


def folder_of(script: str) -> str:
    """Where a script's own modules are. Empty if it is a folder, an archive or compiled."""
    is_source = os.path.isfile(script) and not script.endswith(".pyc") and not is_zipfile(script)
    return os.path.dirname(os.path.realpath(script)) if is_source else ""


def entries(folder: str, account: Account) -> frozenset[str] | None:
    """The names in a folder. None for a file, which on Python's path is a zip archive."""
    with rights_of(account):
        try:
            return frozenset(os.listdir(folder))
        except OSError:
            return None if os.path.isfile(folder) else frozenset()


def outline(path: str, account: Account, program: str, version: int) -> Outline | None:
    """The outline of a module for that interpreter. None if the user cannot read it."""
    if (source := content_of(path, account, _LARGEST_SOURCE)) is None:
        return None
    if len(source) == _LARGEST_SOURCE:
        return Outline()
    found = outline_of(source, version or sys.version_info.minor)
    if found.syntax_error and version != sys.version_info.minor:
        found.syntax_error = _syntax_error_by(program, source) if program else None
    return found


def _syntax_error_by(program: str, source: bytes) -> Fault | None:
    """Have another version of Python compile the source: never as root, and with no hook."""
    if distrust(program):
        return None
    user: dict[str, Any] = {"user": _NOBODY, "group": _NOBODY, "extra_groups": []}
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(
            [program, "-I", "-S", "-B", "-c", _COMPILE],
            input=source,
            capture_output=True,
            timeout=_COMPILE_SECONDS,
            cwd="/",
            env={},
            **(user if os.geteuid() == 0 else {}),
        )
        if found := re.match(r"(\d+) (.+)", done.stdout.decode(errors="replace")):
            return Fault(int(found[1]), found[2])
    return None
