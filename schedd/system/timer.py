"""Timers that a loop can wait on, set to an instant and not to a delay."""

import errno
import math
import os
import time

from schedd.system import kernel

_ABSOLUTE = 1
_CANCEL_ON_SET = 2
_NEVER = 2**33  # in the year 2242
_LEAST_STEP = 0.001


class Timer:
    """Becomes readable at an instant of the given clock, and never before."""

    def __init__(self, clock: int, flags: int = 0) -> None:
        self._descriptor = kernel.timerfd_create(clock)
        self._flags = _ABSOLUTE | flags

    def fileno(self) -> int:
        return self._descriptor

    def set(self, at: float | None) -> None:
        # Zero would switch the timer off.
        instant = _NEVER if at is None else min(max(at, 1e-9), _NEVER)
        seconds, nanoseconds = divmod(math.ceil(instant % 1 * 1e9), 10**9)
        kernel.timerfd_settime(self._descriptor, self._flags, int(instant) + seconds, nanoseconds)

    def close(self) -> None:
        os.close(self._descriptor)


class WallTimer(Timer):
    """Also becomes readable when the clock is set or the machine resumes, even if set to None."""

    def __init__(self) -> None:
        super().__init__(time.CLOCK_REALTIME, _CANCEL_ON_SET)
        self._stepped = False
        self._offset = _wall_offset()
        self.set(None)

    def set(self, at: float | None) -> None:
        try:
            super().set(at)
        except OSError as error:
            if error.errno != errno.ECANCELED:
                raise
            self._stepped = True
        if self._stepped:
            # The kernel tells of a step once, and has just told this call: wake the reader.
            self._stepped = False
            self.set(0)
            self._stepped = True

    def read(self) -> bool:
        """Clear the timer. True if the clock was set since the last call."""
        # The kernel sets the clock, and lets timers ring, a moment before it tells of the step.
        (least, most), self._offset = self._offset, (offset := _wall_offset())
        has_moved = offset[0] > most + _LEAST_STEP or offset[1] < least - _LEAST_STEP
        stepped, self._stepped = self._stepped or has_moved, False
        try:
            os.read(self._descriptor, 8)
        except OSError as error:
            if error.errno not in (errno.EAGAIN, errno.ECANCELED):
                raise
            return stepped or error.errno == errno.ECANCELED
        return stepped


def _wall_offset() -> tuple[float, float]:
    """Bounds on the wall clock's lead over the monotonic one, which only a step changes."""
    before, wall = time.monotonic(), time.time()
    return wall - time.monotonic(), wall - before
