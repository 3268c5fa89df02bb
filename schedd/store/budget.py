"""How much may still be stored, without using the disk space that claims and results need."""

import math
import os
import time
from collections.abc import Sequence

from schedd.store.database import Database
from schedd.system import space

# Upper estimates, without the job's name, data and result.
RUN_BYTES = 300  # a run that has ended, with its entries in the indexes
_GROWTH_BYTES = 150  # the part of that which is added when it ends

_MEASURE_EVERY = 0.1
_MOST_REWRITTEN = 256 * 2**20  # by one turn


def bytes_for_runs(job: str, items: Sequence[str | None], key: str | None = None) -> int:
    """What these runs will take at most. A long row may leave half of its page empty."""
    data = len("".join(filter(None, items)).encode(errors="replace"))
    return len(items) * (RUN_BYTES + 3 * len(job)) + 2 * data + 8 * len(key or "")


class Budget:
    """Grants space. It measures the disk now and then, and subtracts what it grants in between."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._disk = space.Disk(0, 0)
        self._reserved = 0.0  # for runs that are accepted and not finished
        self._granted = 0.0
        self._measured_at = -_MEASURE_EVERY

    def grant(self, count: float, use: float) -> bool:
        """Whether `count` more bytes may be stored, for a use that `system.space` names."""
        count *= 2  # they pass through the WAL
        is_old = not 0 <= time.monotonic() - self._measured_at < _MEASURE_EVERY
        if is_old or (self._granted and self._spare(use) < count + self._granted):
            self._measure()
        if self._spare(use) < count:
            return False
        self._granted += count
        return True

    def _spare(self, use: float) -> float:
        return self._disk.spare(use) - self._reserved - self._granted

    def _measure(self) -> None:
        database = self._database
        self._measured_at, self._granted, self._reserved = time.monotonic(), 0.0, 0.0
        try:
            disk, file_size = space.disk_of(database.path), os.path.getsize(database.path)
        except OSError:  # a copy in memory; or it has gone, which is noticed elsewhere
            self._disk = space.Disk(math.inf, math.inf)
            return
        used = database.used_bytes()
        # The file has free pages, and lacks those that are still in the WAL or in memory.
        self._disk = disk._replace(free=disk.free + file_size - used)
        # A claim or a cancel writes its runs' data to the WAL again.
        self._reserved = min(used, _MOST_REWRITTEN) + database.value(
            "SELECT total(needs) FROM intake"
        )
        if self._spare(space.FOR_ENQUEUES) < 4 * used:  # otherwise not worth a look at each job
            query = "SELECT total(count) FROM totals WHERE kind = 'open'"
            self._reserved += database.value(query) * _GROWTH_BYTES
