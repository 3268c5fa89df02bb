"""Which crontabs an argument means, whose they are, and how to take each away from cron."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from schedd.config.trust import distrust
from schedd.errors import ScheddError
from schedd.launch.accounts import look_up, uid_of

STDIN = "stdin"
_MAX_BYTES = 64 * 2**20
_SPOOL = re.compile(r".*/spool/cron(/crontabs|/tabs)?|.*/crontabs")
_LEFTOVER = re.compile(r"^[.#]|^tmp\.|~$|\.(bak|old|orig|disabled|imported|(dpkg|ucf)-\w+|rpm\w+)$")


class Source(NamedTuple):
    path: str  # absolute, or STDIN
    user: str | None  # None if each entry names its own
    text: str  # bytes that are not UTF-8 are lone surrogates

    @property
    def switch_off(self) -> str:
        folder, name = os.path.split(self.path)
        if _is_system(self.path):  # Debian's cron and cronie both pass over a hidden file
            return shlex.join(["mv", self.path, f"{folder}/.{name}.imported"])
        if self.user is None:
            return f"# move the original of {self.path} out of /etc"
        is_own = os.geteuid() and uid_of(self.user) == os.geteuid()
        crontab = "crontab" if is_own else shlex.join(["crontab", "-u", self.user])
        step = f"{crontab} -l >> ~/{shlex.quote(f'crontab.{self.user}')} && {crontab} -r"
        return step if _SPOOL.fullmatch(folder) else f"{step}  # if it was all of that crontab"


def files_in(argument: str, is_debian: bool, warn: Callable[[str], None]) -> Iterator[str]:
    """Of a folder, only what cron would read."""
    if argument == "-":
        yield STDIN
        return
    path = Path(os.path.abspath(argument))
    if not os.path.isdir(path):
        yield str(path)
        return
    if re.fullmatch(r"cron\.(hourly|daily|weekly|monthly|yearly)", path.name):
        raise ScheddError(f"{path} holds scripts. Import /etc/crontab, which runs them.")
    for file in sorted(path.iterdir()):
        is_misnamed = path.name == "cron.d" and not re.fullmatch(r"[\w-]+", file.name, re.ASCII)
        if not file.is_file() or _LEFTOVER.search(file.name) or (is_debian and is_misnamed):
            if not file.name.startswith("."):
                warn(f"{file} is left out, as cron would leave it. To import it, name it.")
        else:
            yield str(file)


def read_source(path: str, system_format: bool, run_as: str | None) -> Source:
    if path == STDIN:
        return _read(path, sys.stdin.buffer, system_format, run_as)
    try:
        with open(path, "rb") as file:
            if _is_system(path) and os.geteuid() == 0 and (reason := distrust(path)):
                raise ScheddError(f"{path} is not trusted, by cron either: {reason}")
            return _read(path, file, system_format or _is_system(path), run_as)
    except OSError as error:
        raise ScheddError(f"cannot read {path}: {error.strerror}") from None


def _read(path: str, file: BinaryIO, system_format: bool, run_as: str | None) -> Source:
    if system_format and run_as:
        raise ScheddError(f"{path} names a user on each line, so --run-as cannot apply to it.")
    content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise ScheddError(f"{path} is over 64 MiB, which is too large for a crontab.")
    if b"\0" in content:
        raise ScheddError(f"{path} holds NUL bytes, as UTF-16 does: save it as UTF-8.")
    user = None if system_format else run_as or _owner(path, file)
    return Source(path, user, content.decode("utf-8-sig", "surrogateescape"))


def _is_system(path: str) -> bool:
    return path.endswith("/etc/crontab") or os.path.dirname(path).endswith("/cron.d")


def _owner(path: str, file: BinaryIO) -> str:
    folder, name = os.path.split(path)
    if _SPOOL.fullmatch(folder):
        return name
    # `crontab -l | sudo schedd import-crontab -` must not hand someone's commands to root.
    is_through_sudo = path == STDIN and "import-crontab" in os.environ.get("SUDO_COMMAND", "")
    if os.geteuid() == 0 and (is_through_sudo or os.fstat(file.fileno()).st_uid):
        raise ScheddError(
            f"{path} may be another user's crontab, and its jobs would run as root. "
            "Say whose it is with --run-as USER."
        )
    return look_up(None, None).name
