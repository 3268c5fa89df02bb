"""Turning this host's timers off and on.

`systemctl disable` cannot turn off a timer that its package has linked in, and `mask` cannot turn
off one in /etc. A drop-in with a condition that fails works for both, and holds through a reboot,
an upgrade and a `systemctl enable --now`.
"""

import glob
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from schedd.errors import ScheddError
from schedd.switch import files
from schedd.switch.moves import Move, State
from schedd.systemd import host, units
from schedd.systemd.host import ADMINS_FOLDER, Systemd

_STAMPS = "/var/lib/systemd/timers"
_DROP_IN = """\
# schedd runs this timer now, as the job "{job}". To reverse that: schedd import-timers --undo
[Unit]
ConditionPathExists=!{path}
"""


class Original(NamedTuple):
    """How a timer stood before it was switched. It is kept as the key of the move."""

    service: str
    paths: list[str]  # the files of both units
    links: dict[str, str]  # those that `systemctl enable` made, each with its target
    was_active: bool
    is_persistent: bool
    counts_from_boot: bool
    counts_from_run: bool

    @property
    def key(self) -> str:
        return json.dumps(self._asdict())


def original(move: Move) -> Original:
    return Original(**json.loads(move.key))


def own_links(timer: str) -> dict[str, str]:
    found = host.links(glob.escape(timer), ADMINS_FOLDER)
    return {link: os.readlink(link) for link in found if os.path.islink(link)}


def drop_in(timer: str) -> Path:
    return Path(ADMINS_FOLDER, f"{timer}.d", units.SWITCH_FILE)


class Timers:
    """systemd's side of a switch. A location is the name of a timer, and has one move."""

    name = "systemd"

    def __init__(self, systemd: Systemd) -> None:
        self.systemd = systemd
        self.originals: dict[str, Original] = {}  # of the timers that are to be switched
        self._has_changed_files = False

    def read(self, location: str) -> str:
        texts = [f"# {link} -> {target}\n" for link, target in own_links(location).items()]
        paths = self.originals[location].paths
        return "".join([*texts, *(f"# {path}\n{files.read(path)}\n" for path in paths)])

    def states(self, location: str, moves: list[Move]) -> dict[str, State]:
        state: State = "off" if self.is_off(location) else "on"
        if self.systemd.is_running:
            if self.systemd.show(location, "LoadState")["LoadState"] in ("not-found", "masked"):
                state = "gone"
        elif not os.path.exists(original(moves[0]).paths[0]):
            state = "gone"
        return {move.id: state for move in moves}

    def is_off(self, timer: str) -> bool:
        return drop_in(timer).exists() and not self.systemd.is_active(timer)

    def is_busy(self, service: str) -> bool:
        facts = self.systemd.show(service, "ActiveState", "SubState", "Job")
        is_changing = facts["ActiveState"] in ("activating", "deactivating", "reloading")
        return is_changing or facts["SubState"] == "running" or facts["Job"] not in ("", "0")

    def served(self, move: Move) -> float | None:
        """Return the time up to which an active timer has run its slots."""
        facts = self.systemd.show(move.location, "LastTriggerUSec", "InactiveExitTimestamp")
        last, began = map(host.instant, facts.values())
        return last if last and original(move).is_persistent else max(last or 0, began or 0) or None

    def counts_from(self, move: Move) -> float:
        """Return the time after which a timer that was just turned on runs the slots."""
        name = "InactiveExitTimestamp"
        return move.served or host.instant(self.systemd.show(move.location, name)[name]) or 0

    def turn_off(self, location: str, moves: list[Move]) -> None:
        [move] = moves
        before, path = original(move), drop_in(location)
        if self.is_busy(before.service):
            raise ScheddError(f"{before.service} is running: try again when it has ended")
        is_active = self.systemd.is_active(location)
        if is_active:
            move.served = self.served(move)
        try:
            self._has_changed_files = True
            path.parent.mkdir(exist_ok=True)
            path.parent.chmod(path.parent.stat().st_mode | 0o055)
            text = _DROP_IN.format(job=move.job, path=str(path).replace("%", "%%"))
            files.replace(str(path), text, mode=0o644)
            if is_active:
                # Its service may have `Requires=` on it, and may have started just now.
                self.systemd.call("stop", "--job-mode=ignore-dependencies", "--", location)
                move.served = max(move.served or 0, self.served(move) or 0) or None
            for link in before.links:
                with suppress(FileNotFoundError):
                    os.unlink(link)
        except (OSError, ScheddError) as error:
            self.turn_on(location, moves)
            raise ScheddError(_cause(error)) from None

    def turn_on(self, location: str, moves: list[Move]) -> None:
        """Restore the timer. That needs no reload, as the condition holds once its file is gone."""
        for move in moves:
            before, stamp = original(move), Path(_STAMPS, f"stamp-{location}")
            self._has_changed_files = True
            try:
                # Or a persistent timer would make up for the slots that schedd has run.
                if move.phase == "undoing" and drop_in(location).exists() and stamp.exists():
                    os.utime(stamp, (now := time.time(), now))
                    move.served = now if before.is_persistent else None
                for link, target in before.links.items():
                    if not os.path.lexists(link):
                        os.makedirs(os.path.dirname(link), exist_ok=True)
                        os.symlink(target, link)
                drop_in(location).unlink(missing_ok=True)
            except OSError as error:
                raise ScheddError(_cause(error)) from None
            with suppress(OSError):
                drop_in(location).parent.rmdir()
            # Started again, a timer that only counts from the boot would elapse a second time.
            is_spent = before.counts_from_boot and not before.counts_from_run
            if before.was_active and (move.times["schedule"] or not is_spent):
                self.systemd.call("start", "--job-mode=ignore-dependencies", "--", location)

    def reload(self) -> None:
        """Have systemd read what has changed. That is slow, so it is done once, at the end."""
        if self._has_changed_files:
            self.systemd.call("daemon-reload")


def _cause(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"cannot change {error.filename}: {error.strerror}"
    return str(error)
