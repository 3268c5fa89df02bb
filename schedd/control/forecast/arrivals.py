"""When a job's slots fall due, found without an engine."""

import math
from collections.abc import Iterator
from itertools import count, repeat

from schedd.config.delays import slot_delay
from schedd.config.job import Job
from schedd.schedule.listing import HOUR, slots_by_hour

Times = tuple[float, ...]  # seconds into a interval, in order


class Arrivals:
    def __init__(self, job: Job, share: float) -> None:
        """`share` is the job's place in its pool."""
        self._job, self._share = job, share
        self._timetable = job.timetable if job.enabled else None
        self.is_delayed = bool(self._timetable and (share or job.jitter))

    def first_from(self, time: float) -> int | None:
        """The first slot that is due at this time or later."""
        if self._timetable is None:
            return None
        before = math.ceil(time) - 1
        slot = self._timetable.previous(before) if self.is_delayed else None
        if slot is not None and self._due(slot) >= time:
            return slot
        return self._timetable.next_after(before)

    def by_hour(self, first_hour: int) -> Iterator[Times]:
        """For each hour from this one on, counted from the epoch, the times at which it is due."""
        if self._timetable is None:
            return repeat(())
        if self.is_delayed:
            return self._delayed(first_hour)
        return slots_by_hour(self._timetable, first_hour)

    def _delayed(self, first_hour: int) -> Iterator[Times]:
        assert self._timetable is not None
        slot = self.first_from(first_hour * HOUR)
        due = math.inf if slot is None else self._due(slot)
        for start in count(first_hour * HOUR, HOUR):
            times = []
            while slot is not None and due < start + HOUR:
                times.append(due - start)
                slot = self._timetable.next_after(slot)
                due = math.inf if slot is None else self._due(slot)
            yield tuple(times)

    def _due(self, slot: int) -> float:
        return slot + slot_delay(self._job, slot, self._share)
