"""The other files that a job file uses: its folders' defaults, and the files that it names.

Each must meet the rules for a job file, and a change to it has the job file read again.
"""

import json
import re
import time
from collections.abc import Callable, Iterator, Mapping

from schedd.config.problems import ConfigError
from schedd.config.trust import TrustCache, distrust
from schedd.system.files import is_being_written, signature

BEING_WRITTEN = "a program has it open for writing, so it is not read until that closes it"

# Called with each path before it is read. It raises if the caller cannot read that path now.
Guard = Callable[[str], None]


class TakesLong(Exception):
    """The file needs more time than its reader has."""


class Sources:
    """Reads such files and keeps their signatures. With no `trust`, permissions are not checked."""

    def __init__(
        self, trust: TrustCache | None, guard: Guard | None = None, seconds: float | None = None
    ) -> None:
        self.trust, self.guard = trust, guard
        self._seconds, self._began = seconds, 0.0
        self.signatures: dict[str, str] = {}  # by path, as each was found

    def note_instance(self) -> None:
        """Raises TakesLong once building the instances has used `seconds` of CPU time."""
        self._began = self._began or time.process_time()
        if self._seconds and time.process_time() > self._began + self._seconds:
            raise TakesLong

    def text(self, path: str) -> str:
        """The file's text. Raises a ConfigError that names this path."""
        from schedd.config.tomlfile import read_text

        self.signatures[path] = ""
        if self.guard:
            self.guard(path)
        self.signatures[path] = signature(path)
        if self.trust is None:
            return read_text(path, check_trust=False)
        if is_being_written(path):
            raise ConfigError(path, [BEING_WRITTEN])
        if reason := distrust_folder_of(path, self.trust):
            raise ConfigError(path, [f"not trusted: {reason}"])
        text = read_text(path, check_trust=True, cache=self.trust)
        if signature(path) != self.signatures[path]:
            raise ConfigError(path, [BEING_WRITTEN])
        return text

    def lines(self, path: str) -> Iterator[tuple[int, str]]:
        """A file of one item a line: each with its number, less blanks and `#` comments."""
        # Files that were joined with cat have a byte order mark at each joint.
        text = self.text(path).replace("\ufeff", "")
        if "\0" in text:
            raise ConfigError(path, ["it holds NUL bytes, as UTF-16 does: save it as UTF-8"])
        for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
            if item := (re.split(r"(?:^|\s)#", line)[0] if "#" in line else line).strip():
                yield number, item


def distrust_folder_of(path: str, trust: TrustCache) -> str | None:
    """Why the file's folder is not trusted: in a sticky one, anyone can link to root's files."""
    if (key := ("folder", path.rpartition("/")[0] or "/")) not in trust:
        trust[key] = distrust(key[1], cache=trust)
    reason: str | None = trust[key]
    return reason


def stamp(own: str, sources: Mapping[str, str], jobs: int) -> str:
    """The signature to store for a file's jobs: its own, its sources' and the number of jobs."""
    return f"{own} {json.dumps([jobs, sources])}" if sources or jobs > 1 else own


def unstamp(stored: str) -> tuple[str, dict[str, str], int]:
    """The arguments of `stamp`."""
    own, _, rest = stored.partition(" ")
    jobs, sources = json.loads(rest) if rest else (1, {})
    return own, sources, jobs


def is_up_to_date(path: str, stored: str, trust: TrustCache) -> bool:
    """Whether a job file and its sources still have the stamp that was stored."""
    own, sources, _ = unstamp(stored)
    return own == signature(path) and all(is_unchanged(*it, trust) for it in sources.items())


def is_unchanged(path: str, known: str, trust: TrustCache) -> bool:
    """Whether a source is unchanged and still trusted. The answer is cached for one scan."""
    if (key := ("source", path)) not in trust:
        is_trusted = not (distrust_folder_of(path, trust) or distrust(path, cache=trust))
        trust[key] = signature(path) if is_trusted else None
    return bool(trust[key] == known)
