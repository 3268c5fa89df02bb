"""This host's systemd: what it says of a unit if it runs, and else where it would look."""

import glob
import os
import re
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property

from schedd.errors import ScheddError
from schedd.system.scope import SYSTEMD_MARK
from schedd.systemd import syntax

ADMINS_FOLDER = "/etc/systemd/system"
SEARCH_PATH = (
    *("/etc/systemd/system.control", "/run/systemd/system.control", "/run/systemd/transient"),
    *("/run/systemd/generator.early", ADMINS_FOLDER, "/etc/systemd/system.attached"),
    *("/run/systemd/system", "/run/systemd/system.attached", "/run/systemd/generator"),
    *("/usr/local/lib/systemd/system", "/lib/systemd/system", "/usr/lib/systemd/system"),
    "/run/systemd/generator.late",
)
_TIMEOUT_SECONDS = 300


class Systemd:
    def __init__(self) -> None:
        self.is_running = os.path.isdir(SYSTEMD_MARK)

    def call(self, *arguments: str) -> str:
        """Run systemctl. With no systemd to ask or tell, the answer is empty."""
        if not self.is_running:
            return ""
        try:
            done = subprocess.run(
                ["systemctl", "--no-ask-password", *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=os.environ | {"TZ": "UTC", "LC_ALL": "C.UTF-8", "SYSTEMD_COLORS": "0"},
                encoding="utf-8",
                errors="replace",
                timeout=_TIMEOUT_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise ScheddError(f"systemctl {arguments[0]}: {error}") from None
        if done.returncode:
            raise ScheddError(f"systemctl {arguments[0]}: {' '.join(done.stderr.split())}")
        return done.stdout

    def show(self, unit: str | None, *names: str) -> dict[str, str]:
        """Return these properties of the unit, or with None of the manager."""
        said = self.call("show", f"--property={','.join(names)}", "--", *filter(None, [unit]))
        return dict.fromkeys(names, "") | dict(re.findall(r"^(\w+)=(.*)", said, re.MULTILINE))

    def is_active(self, unit: str) -> bool:
        return self.show(unit, "ActiveState")["ActiveState"] not in ("", "inactive", "failed")

    @cached_property
    def timers(self) -> list[str]:
        """Those that are active, and those that the next boot will start."""
        listed = self.call("list-units", "--type=timer", "--state=active", "--plain", "--no-legend")
        linked = [link for folder in SEARCH_PATH for link in links("*.timer", folder)]
        names = {*map(os.path.basename, linked), *re.findall(r"^\S+", listed, re.MULTILINE)}
        return sorted(name for name in names if not name.endswith("@.timer"))

    @cached_property
    def _manager(self) -> dict[str, str]:
        return self.show(None, "Environment", "DefaultTimeoutStopUSec")

    @property
    def variables(self) -> dict[str, str]:
        """Those that the manager gives to every service."""
        assignments = shown_words(self._manager["Environment"])
        return dict(word.split("=", 1) for word in assignments if "=" in word)

    @property
    def stop_timeout(self) -> float:
        return syntax.seconds(self._manager["DefaultTimeoutStopUSec"] or "90s")


def links(pattern: str, folder: str) -> list[str]:
    """Return the links by which other units pull these in."""
    kinds = "wants", "requires", "upholds"
    return sorted(path for kind in kinds for path in glob.glob(f"{folder}/*.{kind}/{pattern}"))


def shown_words(shown: str) -> list[str]:
    """Split a list as `systemctl show` prints it, with a shell's quotes where an item needs any."""
    plain = re.sub(r"\\([$`])|\\.", lambda match: match[1] or match[0], shown)
    return [
        syntax.unquote(word, is_strict=False) if word.startswith('"') else word
        for word in re.findall(r'"(?:\\.|[^"\\])*"|\S+', plain)
    ]


def instant(shown: str) -> float | None:
    with suppress(ValueError):
        return datetime.strptime(shown[4:], "%Y-%m-%d %H:%M:%S UTC").replace(tzinfo=UTC).timestamp()
    return None
