"""When a job's slots fall due, found without an engine."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, lru_cache
from itertools import count, repeat

from schedd.config.delays import delay_between, slot_delay
from schedd.config.job import Job
from schedd.schedule import Schedule
from schedd.schedule.listing import HOUR, slots_by_hour

Times = tuple[float, ...]  # seconds into an interval, in order
Search = Callable[[int], int | None]  # for the slot after this one


def _search(timetable: Schedule) -> Search:
    return timetable.next_after


class Arrivals:
    def __init__(
        self, job: Job, share: float, search_of: Callable[[Schedule], Search] = _search
    ) -> None:
        """`share` is the job's place in its pool."""
        self._job, self._share, self._search_of = job, share, search_of
        self._timetable = job.timetable if job.enabled else None
        self.is_delayed = bool(self._timetable and (share or job.jitter))
        self._without_time = -1, 0.0  # the slot that `due` was last asked about, and its answer

    def first_from(self, time: float) -> int | None:
        """The first slot that is due at this time or later."""
        if self._timetable is None:
            return None
        before = math.ceil(time) - 1
        slot = self._timetable.previous(before) if self.is_delayed else None
        if slot is not None and self.due(slot) >= time:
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
        coming = self._due_from(first_hour * HOUR)
        due = next(coming, math.inf)
        for start in count(first_hour * HOUR, HOUR):
            times = []
            while due < start + HOUR:
                times.append(due - start)
                due = next(coming, math.inf)
            yield tuple(times)

    def _due_from(self, time: float) -> Iterator[float]:
        assert self._timetable is not None
        slot, interval = self.first_from(time), self._timetable.interval
        next_after = self._search_of(self._timetable)
        while slot is not None:
            following = next_after(slot)
            yield slot + delay_between(self._job, slot, following, self._share, interval)
            slot = following

    def due(self, slot: int) -> float:
        if self._without_time[0] != slot:
            self._without_time = slot, slot + slot_delay(self._job, slot, self._share)
        return self._without_time[1]


def arrivals_of(jobs: Iterable[Job], shares: Mapping[str, float]) -> dict[str, Arrivals]:
    """The members of a pool mostly have one schedule, so they share their searches for slots."""
    search_of = cache(lambda it: lru_cache(HOUR)(it.next_after)) if shares else _search
    return {job.name: Arrivals(job, shares.get(job.name, 0.0), search_of) for job in jobs}
