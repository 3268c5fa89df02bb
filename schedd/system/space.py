"""The part of the state's disk that is kept free for claims and results.

Each other use of the disk stops at its own multiple of the reserve, the least needed first.
"""

import math
import os
from typing import NamedTuple

_LARGEST_RESERVE = 64 * 2**20

# How many reserves each use must leave free.
FOR_JOB_LOGS = 1.5
FOR_DAEMON_LOG = 1.25
FOR_BACKUPS = 1.25
FOR_ENQUEUES = 1.0
FOR_EXTRAS = 0.75  # returned values, progress and earlier attempts
FOR_TRIGGERS = 0.25

SHORT_TEXT = 60  # characters of a result or a reason, which are stored however full the disk is
RESULT_NOT_KEPT = "its result was not kept: the state's disk was nearly full"


class Disk(NamedTuple):
    size: float
    free: float

    @property
    def reserve(self) -> float:
        return min(_LARGEST_RESERVE, self.size / 3)

    def spare(self, use: float) -> float:
        """The bytes that are left for a use."""
        return self.free - use * self.reserve


def disk_of(file: int | str | os.PathLike[str]) -> Disk:
    status = os.statvfs(file)
    if not status.f_blocks:  # as on a ramfs, which has no limit
        return Disk(math.inf, math.inf)
    free = status.f_bavail if os.geteuid() else status.f_bfree
    return Disk(status.f_blocks * status.f_frsize, free * status.f_frsize)
