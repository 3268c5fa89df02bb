"""Which crontabs an argument means, and whose they are."""

import os
import re
import stat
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


def files_in(argument: str, is_debian: bool, warn: Callable[[str], None]) -> Iterator[str]:
    """Yield the crontabs that an argument names: of a folder, only those that cron would read."""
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
            return _read(path, file, system_format or _is_system(path), run_as)
    except OSError as error:
        raise ScheddError(f"cannot read {path}: {error.strerror}") from None


def spool_user(path: str) -> str | None:
    """Return the user after whom a file in cron's spool is named."""
    folder, name = os.path.split(path)
    return name if _SPOOL.fullmatch(folder) else None


def is_safe_to_change(source: Source) -> bool:
    """Whether its path is like those of cron's files, and no other user could redirect a write."""
    path = source.path
    is_crons = _is_system(path) or (source.user and source.user == spool_user(path))
    return bool(is_crons) and not distrust(path if os.path.islink(path) else os.path.dirname(path))


def _read(path: str, file: BinaryIO, system_format: bool, run_as: str | None) -> Source:
    if system_format and run_as:
        raise ScheddError(f"{path} names a user on each line, so --run-as cannot apply to it.")
    user = None if system_format else run_as or spool_user(path) or look_up(None, None).name
    if os.geteuid() == 0:
        status = os.fstat(file.fileno())
        if not run_as:
            _check_writers(path, status, user)
        _check_readers(path, status, user)
    content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise ScheddError(f"{path} is over 64 MiB, which is too large for a crontab.")
    if b"\0" in content:
        raise ScheddError(f"{path} holds NUL bytes, as UTF-16 does: save it as UTF-8.")
    return Source(path, user, content.decode("utf-8-sig", "surrogateescape"))


def _is_system(path: str) -> bool:
    return path.endswith("/etc/crontab") or os.path.dirname(path).endswith("/cron.d")


def _check_writers(path: str, status: os.stat_result, user: str | None) -> None:
    """Refuse commands that someone could have written other than root and the jobs' user."""
    uid = (uid_of(user) if user else None) or 0
    is_inherited = path.startswith((STDIN, "/dev/stdin", "/dev/fd/", "/proc/self/fd/"))
    reason = None if is_inherited else distrust(path, uid)
    if stat.S_ISREG(status.st_mode):
        if status.st_uid not in (0, uid) or (is_inherited and status.st_mode & 0o022):
            reason = reason or "another user could change it"
    elif user and (status.st_uid or "import-crontab" in os.environ.get("SUDO_COMMAND", "")):
        # `crontab -l | sudo schedd import-crontab -` must not hand someone's commands to root.
        reason = "it may be another user's crontab"
    if reason and user:
        raise ScheddError(
            f"{path} is not trusted to run jobs as {user}. Say whose it is with --run-as USER, "
            f"since {reason}"
        )
    if reason:
        raise ScheddError(f"{path} is not trusted to name the users of its jobs: {reason}")


def _check_readers(path: str, status: os.stat_result, user: str | None) -> None:
    """Refuse a link by which a user would have root read someone else's file into their job."""
    is_theirs = user is None or uid_of(user) in (0, status.st_uid) or status.st_mode & stat.S_IROTH
    is_link = path != STDIN and (os.path.realpath(path) != path or status.st_nlink > 1)
    if not is_theirs and is_link and stat.S_ISREG(status.st_mode) and distrust(path):
        raise ScheddError(f"{path} is a link to a file that {user} may not read.")
