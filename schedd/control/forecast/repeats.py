"""Sparing the engine every stretch of time that it has been through before.

From one state, with its slots due at the same offsets, a group does the same again. So each stretch
is remembered by those, and a new one is cut into minutes and then at each slot, until the parts are
known or the engine has to run. Only then is it brought up to date, with a leap over every loop that
has led back to a state.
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
_FEW_INSTANTS = 60  # more in one stretch are worth a look for minutes that repeat


@dataclass(eq=False, slots=True)
class Stretch:
    """What a group does in some time. The times are counted from its start."""

    before: Hashable
    after: Hashable
    own_events: Sequence[Event] = ()
    parts: Sequence[tuple[float, "Stretch"]] = ()

    def events(self, start: float = 0.0) -> Iterator[tuple[float, Event]]:
        for event in self.own_events:
            yield start + event.time, event
        for offset, part in self.parts:
            yield from part.events(start + offset)


NOTHING = Stretch(IDLE, IDLE)


@dataclass
class Memory:
    """What is known of the groups that have one `behaviour`."""

    stretches: dict[tuple[Hashable, float, Pattern], Stretch] = field(default_factory=dict)
    # By the state and the jobs that are due at once: how soon the group is idle if no more come.
    endings: dict[tuple[Hashable, tuple[int, ...]], tuple[float, Stretch]] = field(
        default_factory=dict
    )


class Follower:
    """Follows one group through time, stretch by stretch."""

    def __init__(
        self, new_simulator: Callable[[], Simulator], memory: Memory | None, *, is_idle: bool
    ) -> None:
        """With no `memory`, the engine does everything."""
        self._new_simulator, self._memory = new_simulator, memory
        self._simulator: Simulator | None = None
        self._is_in_step = is_idle and memory is not None
        # A state that is not recognised is an object of its own, which only the same past leads to.
        self._state: Hashable = IDLE if self._is_in_step else object()
        self._unseen: list[tuple[float, Stretch]] = []  # by the engine, each with its start
        self.most_effort = math.inf
        self.stopped_at: float | None = None  # where the effort ran out

    @property
    def effort(self) -> int:
        return self._simulator.effort if self._simulator else 0

    def follow(self, start: float, length: float, pattern: Pattern) -> Stretch:
        if self.stopped_at is not None:
            return NOTHING
        if not self._is_in_step and self._simulator and self._simulator.rest(start + length):
            return NOTHING
        if self._memory is None:
            return self._simulate(start, length)
        key = self._state, length, pattern
        if (stretch := self._memory.stretches.get(key)) is not None:
            return self._repeat(start, stretch)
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
        stretch = Stretch(key[0], self._state, (), parts)
        if self.stopped_at is None:
            self._memory.stretches[key] = stretch
        return stretch

    def _follow_instant(self, start: float, length: float, jobs: tuple[int, ...]) -> Stretch:
        """A stretch in which these jobs are due at the start, and none later."""
        assert self._memory is not None
        state = self._state
        if self.stopped_at is not None or (state == IDLE and not jobs):
            return NOTHING
        busy, stretch = self._memory.endings.get((state, jobs), (math.inf, NOTHING))
        if busy < length:
            return self._repeat(start, stretch)
        key = (state, "instant"), length, (jobs,)
        if (known := self._memory.stretches.get(key)) is not None:
            return self._repeat(start, known)
        stretch = self._simulate(start, length)
        assert self._simulator is not None
        if self.stopped_at is None:
            self._memory.stretches[key] = stretch
            if stretch.after == IDLE:
                self._memory.endings[state, jobs] = self._simulator.busy_until - start, stretch
        return stretch

    def _repeat(self, start: float, stretch: Stretch) -> Stretch:
        self._state = stretch.after
        self._unseen.append((start, stretch))
        return stretch

    def _simulate(self, start: float, length: float) -> Stretch:
        simulator = self._simulator = self._simulator or self._new_simulator()
        _catch_up(simulator, self._unseen, start)
        self._unseen.clear()
        found = simulator.run_until(start + length, self.most_effort)
        if simulator.now < start + length:
            self.stopped_at = simulator.now
        before, state = self._state, None
        if self._memory is not None:
            self._is_in_step = self._is_in_step or simulator.is_in_step()
            state = simulator.state() if self._is_in_step else None
        self._state = object() if state is None else state
        events = [Event(event.time - start, *event[1:]) for event in found]
        return Stretch(before, self._state, events)


def _catch_up(simulator: Simulator, path: Sequence[tuple[float, Stretch]], end: float) -> None:
    """Take the engine along these stretches up to `end`. It leaps only in a recognised state."""
    last_reached = {stretch.after: index for index, (_, stretch) in enumerate(path)}
    last_repeated = {stretch: index for index, (_, stretch) in enumerate(path)}
    index = 0
    while index < len(path):
        start, stretch = path[index]
        if _is_recognised(stretch.before) and last_reached.get(stretch.before, -1) >= index:
            index = last_reached[stretch.before] + 1
            continue
        starts = [start]
        if last_repeated[stretch] > index and _has_a_recognised_state(stretch):
            # Its parts lead to that state, and from there the engine leaps into the last repeat.
            index = last_repeated[stretch]
            starts.append(path[index][0])
        index += 1
        until = path[index][0] if index < len(path) else end
        if stretch.parts:
            parts = [(each + at, part) for each in starts for at, part in stretch.parts]
            _catch_up(simulator, parts, until)
        else:
            simulator.leap_to(start)
            simulator.run_until(until, math.inf)
    simulator.leap_to(end)


def _is_recognised(state: Hashable) -> bool:
    return type(state) is not object


def _has_a_recognised_state(stretch: Stretch) -> bool:
    """Whether one of its parts begins in such a state."""
    return any(
        _is_recognised(part.before) or _has_a_recognised_state(part) for _, part in stretch.parts
    )


def cut(pattern: Pattern, start: float, end: float) -> Pattern:
    return tuple(
        tuple(time - start for time in times[bisect_left(times, start) : bisect_left(times, end)])
        for times in pattern
    )
