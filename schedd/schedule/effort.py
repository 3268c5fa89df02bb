"""A bound on the work of reading or searching a schedule. It counts steps, so all hosts agree.

A unit is about a microsecond's work.
"""

ALLOWANCE = 60_000  # for each stage of reading a schedule
TRIAL = 40_000  # a schedule is refused if a trial search at load needs more
SEARCH = 300_000  # for each later search: a wide margin for the gaps that no trial met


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
