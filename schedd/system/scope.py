"""The command lines that start the runner's code, alone or in a systemd scope of its own."""

import os
import shutil
import sys

SYSTEMD_MARK = "/run/systemd/system"  # a folder that exists only while systemd runs

_PROPERTIES = (
    "Delegate=yes",
    "TasksMax=infinity",
    # The runner holds each job to its own kill_after; this only bounds a shutdown.
    "TimeoutStopSec=15min",
    # Units stop in reverse order, so jobs still have all of these while they finish.
    "After=network-online.target remote-fs.target nss-user-lookup.target time-sync.target",
)
_PASSED_ON = ("TZ", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", "LD_LIBRARY_PATH")
_BOOT = "import sys; sys.path.append(sys.argv.pop(1)); from {} import main; main(*sys.argv[1:])"


def python_command(module: str, *arguments: str) -> list[str]:
    """Call a module's `main` in an interpreter that loads no site packages."""
    library = os.path.abspath(os.path.join(__file__, "../../.."))
    code = _BOOT.format(module)
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", code, library, *arguments]


def scope_command(unit: str) -> list[str] | None:
    """What to put before a command to run it in a new scope; None without systemd."""
    program = shutil.which("systemd-run", path=os.defpath) or shutil.which("systemd-run")
    if not (program and os.path.isdir(SYSTEMD_MARK)):
        return None
    return [
        program,
        "--user" if os.geteuid() else "--system",
        *("--scope", "--collect", "--quiet", "--no-ask-password"),
        f"--unit={unit}",
        "--description=Jobs started by schedd",
        *(f"--property={setting}" for setting in _PROPERTIES),
        "--",
    ]


def environment() -> dict[str, str]:
    return {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
