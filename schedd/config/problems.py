"""What is wrong with a file, in words that are safe to log."""

import json
import re
from typing import TypeVar, cast

from schedd.errors import ScheddError
from schedd.text import plural, printable, shortened

T = TypeVar("T")

MOST_PROBLEMS = 50  # that are shown for one file


class ConfigError(ScheddError):
    """Every mistake in one file.

    `problems` holds one line for each, without the file's name. `disables` says that the file,
    broken as it is, has a readable `enabled = false`.
    """

    def __init__(self, path: str, problems: list[str], *, disables: bool = False) -> None:
        super().__init__(path, problems)
        self.path = path
        self.problems = [printable(problem) for problem in problems[:MOST_PROBLEMS]]
        if len(problems) > MOST_PROBLEMS:
            self.problems.append(f"and {plural(len(problems) - MOST_PROBLEMS, 'more mistake')}")
        self.disables = disables

    def disabling(self, disables: bool) -> "ConfigError":
        """The same mistakes, for a job file that this one is a source of."""
        error = ConfigError(self.path, [], disables=disables)
        error.problems = self.problems
        return error

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return f"{printable(self.path)}: {self.problems[0]}"
        return "\n  ".join([f"{printable(self.path)}:", *self.problems])


def without_urls(text: str) -> str:
    """Hide all of each URL but its scheme, since a URL often holds a password or token."""
    return re.sub(r"://[^\s\"']+", "://***", text)


def hide_urls(value: T) -> T:
    """`without_urls`, for every text in a report."""
    if isinstance(value, dict):
        return cast(T, {key: hide_urls(item) for key, item in value.items()})
    if isinstance(value, list):
        return cast(T, list(map(hide_urls, value)))
    return cast(T, without_urls(value)) if isinstance(value, str) else value


def shown(value: object) -> str:
    """A value much as it was typed. Tables are left out, since one may be a misplaced `env`."""
    if isinstance(value, dict):
        return "{...}"
    if isinstance(value, list | tuple):
        items = ("[...]" if isinstance(item, list | tuple) else shown(item) for item in value[:40])
        return shortened(f"[{', '.join(items)}]")
    if isinstance(value, str | bool):
        return shortened(without_urls(json.dumps(value, ensure_ascii=False)))
    if isinstance(value, int) and value.bit_length() > 256:
        return "a huge number"
    return shortened(str(value))
