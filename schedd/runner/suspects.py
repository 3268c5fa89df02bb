"""Finding out which of a worker's runs made it crash.

The runs come back in a few groups, each to a worker of its own. A group that crashes is divided
again, until the run to blame is alone and fails as any other does.
"""

import itertools

_GROUPS = 4
_MOST_REMEMBERED = 10_000


class Suspects:
    def __init__(self) -> None:
        self._groups: dict[int, int] = {}  # by run, oldest first
        self._numbers = itertools.count(1, _GROUPS)

    def __bool__(self) -> bool:
        return bool(self._groups)

    def group_of(self, run: int) -> int:
        """0 for a run that is under no suspicion."""
        return self._groups.get(run, 0)

    def divide(self, runs: list[int]) -> None:
        first = next(self._numbers)
        for index, run in enumerate(runs):
            self.clear(run)
            self._groups[run] = first + index * _GROUPS // len(runs)
        while len(self._groups) > _MOST_REMEMBERED:
            self.clear(next(iter(self._groups)))

    def clear(self, run: int) -> None:
        self._groups.pop(run, None)
