"""When a warm worker has served enough: by its number of runs, or by failures in a row."""

import time

from schedd.runner.bootstrap.channel import CANNOT_RUN
from schedd.runner.protocol import AttemptResult, Spec

_FIRST_BACKOFF, _LONGEST_BACKOFF = 1.0, 60.0


class Backoff:
    """How long a job's next worker lives before failures can replace it.

    Without this, a queue of runs that all fail would pay for an import every second run.
    """

    def __init__(self) -> None:
        self._seconds = 0.0
        self._raised = 0.0

    def seconds(self) -> float:
        return self._seconds if time.monotonic() < self._raised + 2 * _LONGEST_BACKOFF else 0.0

    def raise_above(self, seconds: float) -> None:
        """Lengthen the backoff, since a worker that was given `seconds` is being replaced."""
        doubled = 2 * min(seconds, self.seconds())
        self._seconds = min(max(doubled, self.seconds(), _FIRST_BACKOFF), _LONGEST_BACKOFF)
        self._raised = time.monotonic()


class Retirement:
    def __init__(self, spec: Spec, backoff: Backoff) -> None:
        self.runs = 0
        self.failures = 0  # in a row
        self._max_runs = spec.get("worker_max_runs")
        self._max_failures = spec.get("worker_max_failures", 0)
        self._backoff = backoff
        self._least_life = backoff.seconds()
        self._born = time.monotonic()

    def count(self, ended: AttemptResult) -> None:
        self.runs += 1
        if not ended.exception or f"{ended.exception}\t".encode() != CANNOT_RUN:
            self.failures = self.failures + 1 if ended.outcome == "failed" else 0

    def runs_left(self) -> int | None:
        return self._max_runs and self._max_runs - self.runs

    def failure_limit(self) -> int:
        """How many failures in a row retire the worker now; 0 if no number does."""
        return self._max_failures if time.monotonic() >= self._born + self._least_life else 0

    def decide(self) -> str | None:
        """The reason to retire the worker now, if any. The caller must then retire it."""
        if self.failures and self.failures >= self.failure_limit() > 0:
            self._backoff.raise_above(self._least_life)
            return f"{self.failures} runs in a row have failed"
        if self.runs_left() == 0:
            return "it has reached worker_max_runs"
        return None
