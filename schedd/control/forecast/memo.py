"""Memoising the simulation, so that the engine runs only for intervals that are new.

A group that starts in the same state, with its slots due at the same offsets, does the same again.
So each interval is cached under those two. A new one is cut into minutes and then at each slot,
until the parts are cached or the engine has to run. Only then is the engine brought up to date,
skipping every cycle that has led back to an earlier state.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from schedd.control.forecast.arrivals import Times
from schedd.control.forecast.simulator import IDLE, Event, Simulator

Pattern = tuple[Times, ...]  # for each job of a group

_MINUTE = 60
_FEW_INSTANTS = 60  # more in one interval are worth a look for minutes that repeat


@dataclass(eq=False, slots=True)
class Interval:
    """What a group does in some time. The times are counted from its start."""

    before: Hashable
    after: Hashable
    own_events: Sequence[Event] = ()
    parts: Sequence[tuple[float, "Interval"]] = ()

    def events(self, start: float = 0.0) -> Iterator[tuple[float, Event]]:
        for event in self.own_events:
            yield start + event.time, event
        for offset, part in self.parts:
            yield from part.events(start + offset)


NOTHING = Interval(IDLE, IDLE)


@dataclass
class Memo:
    """The cached intervals of the groups that have one `behaviour`."""

    intervals: dict[tuple[Hashable, float, Pattern], Interval] = field(default_factory=dict)
    # By the state and the jobs that are due at once: how soon the group is idle if no more come.
    endings: dict[tuple[Hashable, tuple[int, ...]], tuple[float, Interval]] = field(
        default_factory=dict
    )


class Follower:
    """Follows one group through time, from the memo where it can and else with the engine."""

    def __init__(
        self, new_simulator: Callable[[], Simulator], memo: Memo | None, *, is_idle: bool
    ) -> None:
        """With no `memo`, the engine does everything."""
        self._new_simulator, self._memo = new_simulator, memo
        self._simulator: Simulator | None = None
        self._is_in_step = is_idle and memo is not None
        # A state that is not recognised is an object of its own, which only the same past leads to.
        self._state: Hashable = IDLE if self._is_in_step else object()
        self._unsimulated: list[tuple[float, Interval]] = []  # from the memo, with their starts
        self.most_effort = math.inf
        self.stopped_at: float | None = None  # where the effort ran out

    @property
    def effort(self) -> int:
        return self._simulator.effort if self._simulator else 0

    def follow(self, start: float, length: float, pattern: Pattern) -> Interval:
        if self.stopped_at is not None:
            return NOTHING
        if not self._is_in_step and self._simulator and self._simulator.rest(start + length):
            return NOTHING
        if self._memo is None:
            return self._simulate(start, length)
        key = self._state, length, pattern
        if (interval := self._memo.intervals.get(key)) is not None:
            return self._repeat(start, interval)
        instants: dict[float, list[int]] = defaultdict(list, {0: []})
        for job, times in enumerate(pattern):
            for time in times:
                instants[time].append(job)
        if len(instants) > _FEW_INSTANTS and length > _MINUTE:
            first = _MINUTE - start % _MINUTE
            minutes = (first + seconds for seconds in range(0, math.ceil(length - first), _MINUTE))
            cuts = [0, *minutes, length]
            parts = [
                (a, self.follow(start + a, b - a, cut(pattern, a, b))) for a, b in pairwise(cuts)
            ]
        else:
            parts = [
                (a, self._follow_instant(start + a, b - a, tuple(instants[a])))
                for a, b in pairwise([*sorted(instants), length])
            ]
        interval = Interval(key[0], self._state, (), parts)
        if self.stopped_at is None:
            self._memo.intervals[key] = interval
        return interval

    def _follow_instant(self, start: float, length: float, jobs: tuple[int, ...]) -> Interval:
        """An interval in which these jobs are due at the start, and none later."""
        assert self._memo is not None
        state = self._state
        if self.stopped_at is not None or (state == IDLE and not jobs):
            return NOTHING
        busy, interval = self._memo.endings.get((state, jobs), (math.inf, NOTHING))
        if busy < length:
            return self._repeat(start, interval)
        key = (state, "instant"), length, (jobs,)
        if (known := self._memo.intervals.get(key)) is not None:
            return self._repeat(start, known)
        interval = self._simulate(start, length)
        assert self._simulator is not None
        if self.stopped_at is None:
            self._memo.intervals[key] = interval
            if interval.after == IDLE:
                self._memo.endings[state, jobs] = self._simulator.busy_until - start, interval
        return interval

    def _repeat(self, start: float, interval: Interval) -> Interval:
        self._state = interval.after
        self._unsimulated.append((start, interval))
        return interval

    def _simulate(self, start: float, length: float) -> Interval:
        simulator = self._simulator = self._simulator or self._new_simulator()
        _catch_up(simulator, self._unsimulated, start)
        self._unsimulated.clear()
        found = simulator.run_until(start + length, self.most_effort)
        if simulator.now < start + length:
            self.stopped_at = simulator.now
        before, state = self._state, None
        if self._memo is not None:
            self._is_in_step = self._is_in_step or simulator.is_in_step()
            state = simulator.state() if self._is_in_step else None
        self._state = object() if state is None else state
        events = [Event(event.time - start, *event[1:]) for event in found]
        return Interval(before, self._state, events)


def _catch_up(simulator: Simulator, path: Sequence[tuple[float, Interval]], end: float) -> None:
    """Take the engine along these intervals up to `end`. It skips only in a recognised state."""
    last_reached = {interval.after: index for index, (_, interval) in enumerate(path)}
    last_repeated = {interval: index for index, (_, interval) in enumerate(path)}
    index = 0
    while index < len(path):
        start, interval = path[index]
        if _is_recognised(interval.before) and last_reached.get(interval.before, -1) >= index:
            index = last_reached[interval.before] + 1
            continue
        starts = [start]
        if last_repeated[interval] > index and _has_a_recognised_state(interval):
            # Its parts lead to that state, and from there the engine skips into the last repeat.
            index = last_repeated[interval]
            starts.append(path[index][0])
        index += 1
        until = path[index][0] if index < len(path) else end
        if interval.parts:
            parts = [(each + at, part) for each in starts for at, part in interval.parts]
            _catch_up(simulator, parts, until)
        else:
            simulator.skip_to(start)
            simulator.run_until(until, math.inf)
    simulator.skip_to(end)


def _is_recognised(state: Hashable) -> bool:
    return type(state) is not object


def _has_a_recognised_state(interval: Interval) -> bool:
    """Whether one of its parts begins in such a state."""
    return any(
        _is_recognised(part.before) or _has_a_recognised_state(part) for _, part in interval.parts
    )


def cut(pattern: Pattern, start: float, end: float) -> Pattern:
    return tuple(
        tuple(time - start for time in times[bisect_left(times, start) : bisect_left(times, end)])
        if times and times[0] < end and times[-1] >= start
        else ()
        for times in pattern
    )
