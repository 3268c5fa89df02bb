"""One delivery at a time to each destination, so that a slow one occupies only one worker."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from schedd.lifecycle import FINAL, WAITING
from schedd.model import RunRecord

LONGEST_RETRY_DELAY = 600.0


class Deliveries(Protocol):
    """The runs of one built-in job. A held run waits until it is released."""

    @property
    def now(self) -> float: ...

    def add_held(self, data: object) -> int: ...

    def get(self, run: int) -> RunRecord | None: ...

    def hold(self, run: RunRecord) -> None: ...

    def release(self, run: RunRecord, due: float) -> None: ...

    def cancel(self, run: RunRecord, reason: str) -> None: ...


@dataclass
class _Lane:
    held: list[tuple[float, int]] = field(default_factory=list)  # a heap of (due, run)
    released: int | None = None
    attempts: int = 0  # those of the released run, when it was released


class Lanes:
    """Releases each destination's runs in turn. One that awaits a retry lets the others pass."""

    def __init__(
        self,
        runs: Deliveries,
        earliest: Callable[[int], float] = lambda run: 0.0,
        on_attempt: Callable[[int], None] = lambda run: None,
        on_end: Callable[[int], None] = lambda run: None,
    ) -> None:
        self._runs, self._earliest = runs, earliest
        self._on_attempt, self._on_end = on_attempt, on_end
        self._lanes: dict[str, _Lane] = {}
        self._to_advance: set[str] = set()

    def add(self, destination: str, run: int, due: float = 0.0) -> None:
        if (record := self._runs.get(run)) and record.state not in WAITING:
            due = -1.0  # an earlier daemon started it, so it is first already
        heapq.heappush(self._lanes.setdefault(destination, _Lane()).held, (due, run))
        self._to_advance.add(destination)

    def advance(self) -> None:
        self._to_advance.update(self._lanes)
        while self._to_advance:  # a callback may add to any lane
            destination = self._to_advance.pop()
            lane = self._lanes.get(destination)
            if lane and self._reclaim(lane) and not self._release_next(lane):
                del self._lanes[destination]

    def _reclaim(self, lane: _Lane) -> bool:
        """Take back the released run unless it is still first. Returns whether none is out."""
        if lane.released is None:
            return True
        run = self._runs.get(lane.released)
        has_ended = run is None or run.state in FINAL
        if run and run.state not in WAITING and not has_ended:
            return False
        was_tried = run is not None and run.attempt > lane.attempts
        if run and run.state in WAITING:
            is_first = run.due <= self._runs.now or not lane.held or run.due <= lane.held[0][0]
            if is_first and not was_tried:
                return False
            heapq.heappush(lane.held, (run.due, run.id))
            self._runs.hold(run)
        released, lane.released = lane.released, None
        if was_tried:
            self._on_attempt(released)
        if has_ended:
            self._on_end(released)
        return True

    def _release_next(self, lane: _Lane) -> bool:
        now = self._runs.now
        while lane.held:
            due, number = heapq.heappop(lane.held)
            run = self._runs.get(number)
            if run is None or run.state in FINAL:
                self._on_end(number)
            elif run.state not in WAITING:
                lane.released, lane.attempts = number, run.attempt - 1
                return True
            elif (earliest := self._earliest(number)) > max(due, now):
                heapq.heappush(lane.held, (earliest, number))
            else:
                lane.released, lane.attempts = number, run.attempt
                # The bound matters only if the clock was set back.
                self._runs.release(run, min(due, now + LONGEST_RETRY_DELAY) if due > now else 0.0)
                return True
        return False
