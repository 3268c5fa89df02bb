"""Expanding patterns such as `sales/*` to the names of jobs."""

import re
from collections.abc import Callable, Iterable, Mapping
from fnmatch import translate

from schedd.errors import NotFound
from schedd.text import printable


def is_pattern(word: str) -> bool:
    return any(mark in word for mark in "*?[")


def choose(
    words: Iterable[str], jobs: Mapping[str, bool], is_job: Callable[[str], bool] | None = None
) -> list[str]:
    """The jobs in the order of the words, each once. A word that is no pattern stays as it is.

    `jobs` says of each whether it is a step. `is_job` may know of further exact names.
    """
    names = []
    for word in words:
        if not is_pattern(word) or word in jobs or (is_job and is_job(word)):
            names.append(word)
        elif found := matching(word, jobs):
            names += found
        else:
            raise no_match(word)
    return list(dict.fromkeys(names))


def no_match(pattern: str) -> NotFound:
    return NotFound(f'No job matches "{printable(pattern)}".')


def matching(pattern: str, jobs: Mapping[str, bool]) -> list[str]:
    """The jobs that match, in order of name.

    Steps match only a pattern with ":". Otherwise `trigger '*'` would start each of them twice: by
    itself, and with its flow.
    """
    fits, takes_steps = re.compile(translate(pattern)).match, ":" in pattern
    return sorted(
        name for name, is_step in jobs.items() if fits(name) and (takes_steps or not is_step)
    )
