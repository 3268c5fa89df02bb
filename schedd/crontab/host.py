"""Which cron this host has, and the variables that it gives to every job."""

import io
import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from schedd.config.job import DEFAULT_PATH

DIALECTS = ("debian", "ubuntu", "cronie")

_SHORT_PATH = "/usr/bin:/bin"
_PATH_SINCE_CRONIE_1_7 = "/usr/bin:/bin:/usr/sbin:/sbin"
_FIXED = ("SHELL", "HOME", "LOGNAME", "MAILTO")  # cron has set or read these before PAM is asked
_LOCALE = re.compile(r"LANG|LANGUAGE|LC_[A-Z]+")
_START_FILES = (
    "usr/lib/systemd/system/cron*.service",
    "lib/systemd/system/cron*.service",
    "etc/systemd/system/cron*.service",
    "etc/systemd/system/cron*.service.d/*.conf",
    "etc/default/cron",
    "etc/sysconfig/crond",
)
_KEEPS_PATH = re.compile(
    r"""^\s*(ExecStart|EXTRA_OPTS|CRONDARGS)=(.*\s|["'])?-[a-zA-Z]*P""", re.MULTILINE
)


class Cron(NamedTuple):
    is_debian: bool  # Ubuntu's is Debian's too
    variables: dict[str, str]


def describe(dialect: str | None, root: Path = Path("/")) -> Cron:
    """Describe the cron of the host at `root`, or one of `dialect` as it is usually set up."""
    host_is_debian = has_debians_cron(root)
    is_debian = dialect != "cronie" if dialect else host_is_debian
    is_hosts = is_debian == host_is_debian
    keeps_path = dialect == "ubuntu" or (is_hosts and _daemon_keeps_path(root))
    own = _daemon_variables(root) if is_hosts else {}
    pam: dict[str, str] = {}
    if (root / "etc/pam.d/cron").exists() or (root / "etc/pam.d/crond").exists():
        pam = _read_variables(root, "etc/environment")
    if is_debian:
        pam |= _read_variables(root, "etc/default/locale")
        # With -P it sets none, so PAM's holds, or else the shell's own.
        path = pam.get("PATH", DEFAULT_PATH) if keeps_path else _SHORT_PATH
    else:
        pam |= {name: value for name, value in own.items() if _LOCALE.fullmatch(name)}
        path = own.get("PATH", DEFAULT_PATH) if keeps_path else _cronies_path(root)
    kept = {name: value for name, value in pam.items() if name not in _FIXED}
    # With no LANG a program is in the C locale, and schedd would set another.
    return Cron(is_debian, {"LANG": "C"} | kept | {"PATH": path})


def has_debians_cron(root: Path = Path("/")) -> bool:
    has_cronie = any((root / path).exists() for path in ("usr/sbin/crond", "usr/bin/crond"))
    return (root / "etc/debian_version").exists() and not has_cronie


def daemon(root: Path = Path("/")) -> Path | None:
    """Return the folder in /proc of the running cron."""
    for process in root.glob("proc/[0-9]*"):
        with suppress(OSError):
            # Any user can give a process this name.
            is_trusted = process.stat().st_uid in (0, os.geteuid())
            if is_trusted and (process / "comm").read_bytes() in (b"cron\n", b"crond\n"):
                return process
    return None


def _daemon_keeps_path(root: Path) -> bool:
    """Whether cron is started with -P, and so does not set PATH for its jobs."""
    if process := daemon(root):
        return bool(re.search(r"\0-[a-zA-Z]*P", _text(process / "cmdline")))
    return any(_KEEPS_PATH.search(_text(path)) for it in _START_FILES for path in root.glob(it))


def _daemon_variables(root: Path) -> dict[str, str]:
    """The variables of the running cron, or else those that systemd would start it with."""
    if (process := daemon(root)) and (text := _text(process / "environ")):
        return dict(pair.split("=", 1) for pair in text.split("\0") if "=" in pair)
    return _read_variables(root, "etc/locale.conf") | _read_variables(root, "etc/sysconfig/crond")


def _cronies_path(root: Path) -> str:
    with suppress(OSError, subprocess.TimeoutExpired):
        said = subprocess.run([root / "usr/sbin/crond", "-V"], capture_output=True, timeout=10)
        # Before 1.5 it had no -V, and BusyBox's has none.
        version = re.match(rb"cronie (\d+)\.(\d+)", said.stdout)
        if not version or (int(version[1]), int(version[2])) < (1, 7):
            return _SHORT_PATH
    return _PATH_SINCE_CRONIE_1_7


def _read_variables(root: Path, name: str) -> dict[str, str]:
    from dotenv import dotenv_values

    values = dotenv_values(stream=io.StringIO(_text(root / name)), interpolate=False)
    return {name: value for name, value in values.items() if value}


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
