"""A bound on the work of reading or searching a schedule. It counts steps, so all hosts agree.

A unit is about half a microsecond's work.
"""

from collections.abc import Iterator
from contextlib import contextmanager

LOADING = 180_000  # for all that makes a schedule of its texts
READING = 140_000  # of that, for one list of texts
ALLOWANCE = 40_000  # for a search that may end with no answer, and for a count
TRIAL = 40_000  # a schedule is refused if a trial search at load needs more
SEARCH = 80_000  # for each later search: a margin for the gaps that no trial met


class OutOfEffort(Exception):
    pass


class Effort:
    __slots__ = ("left",)

    def __init__(self, allowance: int = ALLOWANCE) -> None:
        self.left = allowance

    def spend(self, units: int) -> None:
        self.left -= units
        if self.left < 0:
            raise OutOfEffort

    @contextmanager
    def part(self, most: int) -> Iterator["Effort"]:
        """An allowance of its own for one stage, whose work is then taken from this one."""
        part = Effort(given := min(most, self.left))
        try:
            yield part
        finally:
            self.left -= given - max(part.left, 0)
