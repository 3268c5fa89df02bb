"""A plan against what a real daemon then does."""

import time
from collections import Counter
from datetime import UTC, datetime

import pytest

from schedd.control.forecast import forecasts
from schedd.control.forecast.scenario import add_history, present_scenario
from schedd.control.reports.view import open_view
from schedd.lifecycle import FINAL
from tests.forecast.helpers import timed_events
from tests.forecast.history import write_history
from tests.support import new_home, until

STRETCH = 8
# In units of time: each job's interval and duration. No end is within half a unit before a slot
# that it has a bearing on.
JOBS = {
    "skips": (2, 2.5, {}),
    "waits": (2, 3.25, {"overlap": "wait"}),
    "replaces": (4, 5, {"overlap": "replace"}),
    "allows": (2, 3, {"overlap": "allow"}),
    "lock-a": (4, 1.5, {"lock": "db"}),
    "lock-b": (2, 1, {"lock": "db"}),
    "pool-a": (4, 0.5, {"spread": "pool"}),
    "pool-b": (4, 0.5, {"spread": "pool"}),
    "child": (None, 0.5, {"depends_on": "pool-a", "lock": "db"}),
}
STEPS = {"one": 1, "two": 1.5}


def differences(home, unit):
    durations = {name: length * unit for name, (_, length, _) in JOBS.items()}
    durations |= {f"flow:{name}": length * unit for name, length in STEPS.items()}
    write_history(home.instance, durations)
    start = (int(time.time()) + 2 * unit) // (4 * unit) * 4 * unit + 4 * unit

    def every(units):
        first, last = (
            datetime.fromtimestamp(it, UTC) for it in (start, start + STRETCH * unit - 1)
        )
        return {"schedule": f"every {units * unit}s", "start_at": first, "end_at": last}

    for name, (interval, _, keys) in JOBS.items():
        timing = every(interval) if interval else {}
        home.write_job(name, command=f"sleep {durations[name]}", **timing, **keys)
    steps = {name: {"command": f"sleep {length * unit}"} for name, length in STEPS.items()}
    home.write_job("flow", **every(2), steps=steps)
    home.start()
    with open_view(home.instance) as view:
        scenario = present_scenario(view)
        add_history(view, scenario, scenario.jobs.values())
    figures = forecasts.whole(scenario, start + 2 * STRETCH * unit, forecasts.THOROUGH)
    kinds = {"start": "start", "opens": "start", "skip": "skip", "stopped": "stopped"}
    planned = sorted(
        (job, kinds[event.kind], (at - start) / unit)
        for at, job, event in timed_events(figures.forecast)
        if event.kind in kinds
    )

    def has_ended():
        states = {state for (state,) in home.rows("SELECT state FROM runs")}
        return time.time() > start + STRETCH * unit and states <= set(FINAL)

    until(has_ended, "the last run", timeout=40 * unit)
    seen = []
    for job in scenario.jobs:
        for run in home.runs(job):
            if run.state == "skipped":
                seen += [
                    (job, "skip", slot) for slot in range(run.slot, run.last_slot + 1, 2 * unit)
                ]
            elif run.trigger != "manual":
                seen.append((job, "start", run.started or 0))
                seen += [(job, "stopped", run.finished)] if run.state == "cancelled" else []
    seen = sorted((job, kind, (at - start) / unit) for job, kind, at in seen)
    if [it[:2] for it in planned] != [it[:2] for it in seen]:
        return planned, seen
    assert Counter(kind for _, kind, _ in seen) == {"start": 27, "skip": 7, "stopped": 1}
    return [(a, b) for a, b in zip(planned, seen, strict=True) if abs(a[2] - b[2]) > 0.24]


@pytest.mark.slow
def test_the_starts_and_skips_are_those_of_a_real_daemon(scratch):
    """A busy machine's runs take longer than planned. A wrong plan is wrong at any pace."""
    for unit in (2, 6, 18):
        with new_home(scratch / str(unit)) as home:
            if not (found := differences(home, unit)):
                return
    pytest.fail(str(found))
