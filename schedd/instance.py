"""Where one schedd keeps its settings, jobs, state, logs and socket."""

import os
from pathlib import Path
from typing import NamedTuple


class Instance(NamedTuple):
    label: str  # how errors name it
    options: str  # what selects it on the command line, with a trailing space
    config: Path
    state: Path
    logs: Path
    runtime: Path

    @property
    def settings_file(self) -> Path:
        return self.config / "schedd.toml"

    @property
    def jobs(self) -> Path:
        return self.config / "jobs.d"

    @property
    def database(self) -> Path:
        return self.state / "schedd.db"

    @property
    def daemon_lock(self) -> Path:
        return self.state / "daemon.lock"

    @property
    def runners(self) -> Path:
        return self.state / "runners"

    @property
    def holds(self) -> Path:
        return self.state / "holds"

    @property
    def spool(self) -> Path:
        """The folder for files that jobs use.

        Root's is outside `state`, because its jobs may run as users who cannot enter that.
        """
        if os.geteuid() != 0:
            return self.state / "spool"
        return Path("/var/spool/schedd") if self == SYSTEM else self.config / "spool"

    @property
    def socket(self) -> Path:
        return self.runtime / "control.sock"

    @property
    def daemon_log(self) -> Path:
        return self.logs / "schedd.log"

    def job_log(self, job: str) -> Path:
        """The log of "sales/sync" is sales.d/sync.log. The ".d" rules out a part ".."."""
        return self.logs / "jobs" / f"{job.replace('/', '.d/')}.log"


SYSTEM = Instance(
    "the system's instance",
    "",
    Path("/etc/schedd"),
    Path("/var/lib/schedd"),
    Path("/var/log/schedd"),
    Path("/run/schedd"),
)


def at_home(home: str | os.PathLike[str]) -> Instance:
    import shlex

    root = Path(os.path.abspath(home))
    options = f"--home {shlex.quote(str(root))} "
    state = root / "state"
    return Instance(f"the instance in {root}", options, root, state, root / "logs", state)


def of_user() -> Instance:
    def xdg(variable: str, default: Path) -> Path:
        folder = os.environ.get(variable, "")
        return (Path(folder) if os.path.isabs(folder) else default) / "schedd"

    config = xdg("XDG_CONFIG_HOME", Path.home() / ".config")
    state = xdg("XDG_STATE_HOME", Path.home() / ".local/state")
    runtime = xdg("XDG_RUNTIME_DIR", Path(f"/run/user/{os.geteuid()}"))
    if not os.access(runtime.parent, os.W_OK):
        runtime = state
    return Instance(f"your own instance in {config}", "", config, state, state / "logs", runtime)


def locate(
    home: str | os.PathLike[str] | None = None, system: bool = False, *, own: bool = False
) -> Instance:
    """The instance that a command means. `own` is for commands that create the caller's own."""
    if system:
        return SYSTEM
    if home := home or os.environ.get("SCHEDD_HOME"):
        return at_home(home)
    if not hasattr(os, "geteuid") or os.geteuid() == 0:  # Windows has clients in tests
        return SYSTEM
    mine = of_user()
    if own or mine.config.exists() or not (SYSTEM.config.exists() or SYSTEM.runtime.exists()):
        return mine
    return SYSTEM
