"""/metrics, in Prometheus's text format."""

from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

from prometheus_client import generate_latest
from prometheus_client.core import Metric

from schedd.model import FINAL

# A row of `activity.figures` is a job's name, a value for each of these, and the counts of FINAL.
_GAUGES = {
    "last_success_timestamp_seconds": "When the job last succeeded; 0 if it never has.",
    "last_duration_seconds": "How long the last run took that succeeded or failed.",
    "last_lateness_seconds": "How long after it was due that run started, if it was scheduled.",
    "failing": "1 from a failure, a missed slot or a run of skipped slots until a success.",
    "overdue": "1 while expect_success_within is exceeded.",
    "paused": "1 while the job is paused.",
    "broken": "1 while the job's file has a mistake.",
    "running": "Runs that are running.",
    "queue_depth": "Runs that wait, for room or for their time.",
}
_RUNS = "Runs that have ended, by state. Pruning the history does not lower it."

Row = tuple[Any, ...]


class _Collected(NamedTuple):
    metrics: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.metrics


def _text(*metrics: Metric) -> bytes:
    return generate_latest(_Collected(list(metrics)))


class Exposition:
    """Remembers each job's lines: writing all of them anew takes a second for 10,000 jobs."""

    def __init__(self) -> None:
        self._known: dict[Row, list[bytes]] = {}

    def render(self, is_up: bool, rows: Iterable[list[Any]]) -> bytes:
        known = self._known
        jobs = {row: known.get(row) or [] for row in map(tuple, rows)}
        changed = [(row, parts) for row, parts in jobs.items() if not parts]
        headers = []
        for column, (name, meaning) in enumerate(_GAUGES.items(), 1):
            gauge = Metric(f"schedd_job_{name}", meaning, "gauge")
            for row, _ in changed:
                if row[column] is not None:
                    gauge.add_sample(gauge.name, {"job_name": row[0]}, row[column])
            lines = iter(_text(gauge).splitlines(keepends=True))
            headers.append(b"".join(islice(lines, 2)))
            for row, parts in changed:
                parts.append(b"" if row[column] is None else next(lines))

        runs = Metric("schedd_job_runs", _RUNS, "counter")
        for row, _ in changed:
            for state, count in zip(FINAL, row[-len(FINAL) :], strict=True):
                runs.add_sample(f"{runs.name}_total", {"job_name": row[0], "state": state}, count)
        lines = iter(_text(runs).splitlines(keepends=True))
        headers.append(b"".join(islice(lines, 2)))
        for _, parts in changed:
            parts.append(b"".join(islice(lines, len(FINAL))))

        self._known = jobs
        up = Metric("schedd_daemon_up", "1 if the daemon answers.", "gauge")
        up.add_sample(up.name, {}, is_up)
        return _text(up) + b"".join(map(b"".join, zip(headers, *jobs.values(), strict=True)))
