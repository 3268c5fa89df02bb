"""Times by which runs must be dead, counted on a clock that includes a suspend."""

import time
from collections.abc import Callable

from schedd.runner.host import Stop
from schedd.runner.loop import Loop
from schedd.system.timer import Timer

_GRACE_SHARE = 0.25  # TERM comes at most this part of the time before the deadline
_KILL_SECONDS = 0.2  # and KILL this long before it


class Deadlines:
    def __init__(self, loop: Loop, stop: Callable[[list[int], Stop], None]) -> None:
        self._stop = stop
        self._by_run: dict[int, tuple[float, float, str]] = {}  # TERM at, KILL at, reason
        self._timer = Timer(time.CLOCK_BOOTTIME)
        self._timer_at = float("inf")
        loop.watch(self._timer.fileno(), self._expire)

    def set(self, run: int, at: float, kill_after: float, reason: str) -> None:
        seconds = max(0.0, at - _now())
        kill_at = at - min(_KILL_SECONDS, seconds * _GRACE_SHARE)
        term_at = kill_at - min(kill_after, seconds * _GRACE_SHARE)
        self._by_run[run] = (term_at, kill_at, reason)
        if term_at < self._timer_at:
            self._timer_at = term_at
            self._timer.set(term_at)

    def forget(self, runs: list[int]) -> None:
        for run in self._by_run.keys() & runs:
            del self._by_run[run]

    def _expire(self) -> None:
        now = _now()
        for run, (term_at, kill_at, reason) in list(self._by_run.items()):
            if term_at <= now:
                del self._by_run[run]
                self._stop([run], Stop("stopped", reason, grace=max(0, kill_at - now)))
        self._timer_at = min((times[0] for times in self._by_run.values()), default=float("inf"))
        self._timer.set(self._timer_at)


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)
