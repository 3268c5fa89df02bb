"""Adds the service to systemd, or takes it out. Each step yields a line for the user."""

import os
import pwd
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from schedd.errors import ScheddError
from schedd.install import program, unitfile
from schedd.instance import SYSTEM, of_user
from schedd.system.scope import SYSTEMD_MARK

DAEMON = "schedd.service"


class Service:
    def __init__(self, user: bool) -> None:
        if user and os.geteuid() == 0:
            raise ScheddError("Root's jobs belong to the system's service: leave out --user.")
        if not user and os.geteuid() != 0:
            raise ScheddError(
                "The system's service needs root: use sudo, or --user for a service of your own."
            )
        if not shutil.which("systemctl"):
            raise ScheddError(
                "This machine has no systemd. Have its own supervisor run `schedd daemon`."
            )
        self.user = user
        self.instance = of_user() if user else SYSTEM
        self.systemctl = ["systemctl", "--user"] if user else ["systemctl"]
        self.folder = self.instance.config.parent / "systemd" / ("user" if user else "system")
        self.packaged = Path("/usr/lib/systemd") / self.folder.name
        self.templates = sorted((unitfile.TEMPLATES / ("user" if user else "")).glob("*.service"))
        # While an image is being built, units can be enabled but no systemd is running.
        self.booted = os.path.isdir(SYSTEMD_MARK)
        if user and self.booted:
            self._reach_user_manager()

    def install(self) -> Iterator[str]:
        command = program.command()
        # The user's systemd does not read their shell's profile.
        variables = ("XDG_CONFIG_HOME", "XDG_STATE_HOME") if self.user else ()
        environment = {name: os.environ[name] for name in variables if os.environ.get(name)}
        units = {t.name: unitfile.render(t, command, environment) for t in self.templates}
        for path in (self.folder / name for name in units):
            if os.path.lexists(path) and not unitfile.is_ours(path):
                raise ScheddError(
                    f"{path} is masked, edited or not schedd's own, and would be lost. Move it "
                    f"away; `{self._command_line('edit', path.stem)}` keeps changes in a "
                    "separate file."
                )

        os.umask(0o022)
        self.instance.jobs.mkdir(parents=True, exist_ok=True)
        for private in (self.instance.state, self.instance.logs):
            private.mkdir(0o700, parents=True, exist_ok=True)
        for name, text in units.items():
            packaged, path = self.packaged / name, self.folder / name
            if packaged.exists() and packaged.read_bytes() == os.fsencode(text):
                path.unlink(missing_ok=True)  # a copy would hide the package's later versions
                yield f"Using {packaged}"
            else:
                self.folder.mkdir(parents=True, exist_ok=True)
                unitfile.write(path, text)
                yield f"Wrote {path}"

        # By its path, a unit is found even outside the folders that systemd searches.
        unit = str(self.folder / DAEMON) if self._has_own_file(DAEMON) else DAEMON
        self._run("enable", "--no-reload", unit)
        if self.booted:
            self._run("daemon-reload")
            self._run("try-restart", *units)
        yield f"Job files go in {self.instance.jobs}"
        start = self._command_line("start", "schedd")
        yield f"The service is enabled. If it is not running yet, start it with: {start}"
        if self.user and not os.path.exists(f"/var/lib/systemd/linger/{_user_name()}"):
            yield (
                "It runs only while you are logged in. To have it run from boot: "
                f"sudo loginctl enable-linger {_user_name()}"
            )

    def uninstall(self) -> Iterator[str]:
        names = [
            template.name
            for template in self.templates
            if self._has_own_file(template.name) or (self.packaged / template.name).exists()
        ]
        if not names:
            yield "The service is not installed."
            return
        if self.booted:
            self._run("stop", *names)
        self._run("disable", "--no-reload", *names)
        yield "The service is stopped and disabled. Jobs that are running will finish."
        for path in (self.folder / name for name in names):
            if unitfile.is_ours(path):
                path.unlink()
                yield f"Removed {path}"
            elif path.exists():
                yield f"Kept {path}, which is edited or not schedd's own"
        if self.booted:
            self._run("daemon-reload")
        yield f"Kept {self.instance.config}, {self.instance.state} and {self.instance.logs}"

    def _has_own_file(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def _command_line(self, *arguments: str) -> str:
        return " ".join([*self.systemctl, *arguments])

    def _run(self, *arguments: str) -> None:
        done = subprocess.run(
            [*self.systemctl, *arguments], capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            raise ScheddError(f"`{self._command_line(*arguments)}` failed: {done.stderr.strip()}")

    def _reach_user_manager(self) -> None:
        try:
            self._run("show", "--property=Version")
        except ScheddError:
            raise ScheddError(
                f"Your own systemd does not answer, as happens under sudo. Log in as "
                f"{_user_name()}; or run `sudo loginctl enable-linger {_user_name()}` and set "
                f"XDG_RUNTIME_DIR=/run/user/{os.geteuid()}."
            ) from None


def _user_name() -> str:
    return pwd.getpwuid(os.geteuid()).pw_name
