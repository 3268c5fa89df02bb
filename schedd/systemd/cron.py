"""Cron entries that do a timer's work wherever the timer does not.

Packages ship both. Most such entries step aside whenever systemd runs, and so stay aside after a
switch. A few ask whether the timer is on.
"""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from schedd.errors import ScheddError
from schedd.switch import files
from schedd.system.scope import SYSTEMD_MARK
from schedd.systemd import commands, specifiers
from schedd.systemd.sources import Pair

_FILES = ("/etc/crontab", "/etc/cron.*/*", "/var/spool/cron/crontabs/*", "/var/spool/cron/*")
_LEFTOVER = re.compile(r"~$|\.(dpkg-\w+|rpm\w+|disabled|bak)$")
_RUNS_ANYTHING = re.compile(r"(ba|da)?sh|env|nice|flock|find|test|true|(python|perl|php)[\d.]*")


class CronFallbacks:
    def __init__(self, jobs: Mapping[str, str]) -> None:
        """`jobs` has the text of each job file by its path, since some were cron entries once."""
        texts = {path: text for path, text in jobs.items() if "# import-crontab" in text}
        for path in (path for pattern in _FILES for path in glob.glob(pattern)):
            if os.path.isfile(path) and not _LEFTOVER.search(path):
                with suppress(ScheddError):
                    texts[path] = files.read(path)
        self._texts = {path: re.sub(r"(?m)^\s*#.*", "", text) for path, text in texts.items()}

    def obstacles(self, pair: Pair, *, systemd_is_running: bool) -> Iterator[str]:
        """Say which entries would run beside the job."""
        timer = pair.timer.name
        asking = rf"(is-active|is-enabled|status|show|\.wants/).*(?<![\w@.-]){re.escape(timer)}"
        program = _program(pair)
        for path, text in self._texts.items():
            if re.search(asking, text):
                yield f"{path} looks whether {timer} is on, and may do its work if it is not"
            elif SYSTEMD_MARK in text and not systemd_is_running:
                is_namesake = os.path.basename(path) == specifiers.parts(timer)[0]
                if is_namesake or program in re.findall(r"[\w.+-]+", text):
                    yield f"{path} does the same work here, since systemd is not running"


def _program(pair: Pair) -> str | None:
    with suppress(ScheddError, IndexError):
        name = os.path.basename(commands.lines(pair.service, "ExecStart")[-1].argv[0])
        return None if _RUNS_ANYTHING.fullmatch(name) else name
    return None
