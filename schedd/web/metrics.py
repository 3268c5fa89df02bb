"""/metrics, in Prometheus's text format."""

import json
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

from prometheus_client import generate_latest
from prometheus_client.core import Metric

from schedd.lifecycle import FINAL


class Figures(NamedTuple):
    job: str
    last_success_timestamp_seconds: float
    last_duration_seconds: float | None
    last_lateness_seconds: float | None
    failing: int
    overdue: int
    paused: int
    broken: int
    totals: str  # JSON, read only if the row has changed
    running: int
    queue_depth: int
    held_back: int
    approvals: int


_MEANINGS = {
    "runs": "Runs that have ended, by state. Pruning the history does not lower it.",
    "last_success_timestamp_seconds": "When the job last succeeded; 0 if it never has.",
    "last_duration_seconds": "How long the last run took that succeeded or failed.",
    "last_lateness_seconds": "How long after it was due that run started, if it was scheduled.",
    "failing": "1 from a failure, a missed slot or a run of skipped slots until a success.",
    "overdue": "1 while expect_success_within is exceeded.",
    "paused": "1 while the job is paused.",
    "broken": "1 while the job's file has a mistake.",
    "running": "Runs that are running.",
    "queue_depth": "Runs that wait, for capacity or for their time.",
    "held_back": "1 while a failure or a cancel further up its flow has kept the job from running.",
    "approvals": "Runs that await approval.",
}


def _add_samples(metrics: dict[str, Metric], figures: Figures) -> list[int]:
    """Returns how many lines each metric has gained."""
    totals, labels = Counter(json.loads(figures.totals)), {"job_name": figures.job}
    values = figures._asdict()
    gained = []
    for name, metric in metrics.items():
        before = len(metric.samples)
        if name == "runs":
            for state in FINAL:
                metric.add_sample(f"{metric.name}_total", labels | {"state": state}, totals[state])
        elif values[name] is not None:
            metric.add_sample(metric.name, labels, round(values[name], 6))
        gained.append(len(metric.samples) - before)
    return gained


class _Collected(NamedTuple):
    metric: Metric

    def collect(self) -> Iterable[Metric]:
        return [self.metric]


class Exposition:
    """Remembers each job's lines: writing all of them anew takes a second for 10,000 jobs."""

    def __init__(self) -> None:
        self._known: dict[tuple[Any, ...], list[bytes]] = {}

    def render(self, is_up: bool, rows: Iterable[list[Any]], is_drained: bool = False) -> bytes:
        known = self._known
        jobs = {row: known.get(row, []) for row in map(tuple, rows)}
        metrics = {
            name: Metric(f"schedd_job_{name}", meaning, "counter" if name == "runs" else "gauge")
            for name, meaning in _MEANINGS.items()
        }
        changed = {row: _add_samples(metrics, Figures(*row)) for row in jobs if not jobs[row]}
        texts = [iter(generate_latest(_Collected(m)).splitlines(True)) for m in metrics.values()]
        headers = [b"".join(islice(lines, 2)) for lines in texts]
        for row, counts in changed.items():
            jobs[row] = list(map(b"".join, map(islice, texts, counts)))
        self._known = jobs

        up = Metric("schedd_daemon_up", "1 if the daemon answers.", "gauge")
        up.add_sample(up.name, {}, is_up)
        drained = Metric("schedd_drained", "1 while this host is drained.", "gauge")
        drained.add_sample(drained.name, {}, is_drained)
        of_host = (generate_latest(_Collected(metric)) for metric in (up, drained))
        by_metric = map(b"".join, zip(headers, *jobs.values(), strict=True))
        return b"".join([*of_host, *by_metric])
