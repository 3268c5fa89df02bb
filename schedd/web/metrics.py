"""/metrics, in Prometheus's text format.

Prometheus's own library takes a second to write the 180,000 lines of 10,000 jobs.
"""

from collections.abc import Iterator, Mapping
from itertools import compress

from schedd.lifecycle import FINAL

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


def exposition(
    is_up: bool, is_drained: bool, jobs: list[str], values: Mapping[str, str]
) -> Iterator[str]:
    """The text in parts. `values` has each gauge and final state, as from `activity.figures`."""
    labels = [job.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n") for job in jobs]
    zeros = ",".join(["0.0"] * len(jobs))

    def samples(metric: str, name: str, more_labels: str = "") -> str:
        start, middle = f'{metric}{{job_name="', f'"{more_labels}}} '
        if jobs and values[name] == zeros:  # as most are
            return start + f"{middle}0.0\n{start}".join(labels) + f"{middle}0.0\n"
        figures = values[name].split(",")
        known = [*filter(None, figures)]
        pieces = [start, "", middle, "", "\n"] * len(known)
        pieces[1::5], pieces[3::5] = compress(labels, figures), known
        return "".join(pieces)

    for name, meaning, value in (
        ("schedd_daemon_up", "1 if the daemon answers.", is_up),
        ("schedd_drained", "1 while this host is drained.", is_drained),
    ):
        yield _header(name, meaning, "gauge") + f"{name} {value:.1f}\n"
    for name, meaning in _MEANINGS.items():
        if name == "runs":
            yield _header(metric := "schedd_job_runs_total", meaning, "counter")
            yield from (samples(metric, state, f',state="{state}"') for state in FINAL)
        else:
            yield _header(metric := f"schedd_job_{name}", meaning, "gauge")
            yield samples(metric, name)


def _header(metric: str, meaning: str, kind: str) -> str:
    return f"# HELP {metric} {meaning}\n# TYPE {metric} {kind}\n"
