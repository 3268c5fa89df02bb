"""Storing the runs that other hosts report, so that the history and the policies count them."""

from collections.abc import Sequence
from itertools import groupby

from schedd.engine import admission, transitions
from schedd.engine.actions import Reported, Request
from schedd.engine.events import Origin
from schedd.engine.state import EngineState
from schedd.lifecycle import FINAL, SKIPPED, Event, State, event_for
from schedd.model import RunRecord


def import_runs(engine: EngineState, reports: Sequence[Reported], origin: Origin) -> None:
    """Store runs of one job as they are reported."""

    def kind(report: Reported) -> tuple[State, bool, bool]:  # runs that need the same writes
        return report.state, report.run.state == "new", report.run.state in FINAL

    for (state, _, is_correction), group in groupby(reports, kind):
        runs = [report.run for report in group]
        for run in runs if is_correction else ():
            stored = engine.store.get(run.id)
            if stored and stored.reopened == run.reopened:  # a result that was retried still counts
                engine.store.uncount(run.id)
        transitions.apply(engine, "copy", runs, origin=origin, reported=state)
        if runs[-1].slot and state not in SKIPPED and (job := engine.state_of(runs[0].job)):
            job.skipped_range = job.overlaps = 0
    engine.store.add_attempts([attempt for report in reports for attempt in report.attempts])


def import_skipped(engine: EngineState, report: Reported, origin: Origin) -> None:
    """Record a range of slots that were skipped or missed."""
    run = report.run
    if entry := engine.jobs.get(run.job):
        request, event = Request(run.job, "schedule", run.slot), event_for(report.state)
        code, reason = run.reason_code or "elsewhere", run.reason or ""
        admission.record_skipped(
            engine, entry, request, event, code, reason, run.last_slot, run.count, origin
        )


def give_up(engine: EngineState, run: RunRecord, event: Event, reason: str, origin: Origin) -> None:
    transitions.end_unstarted(engine, event, [run], "elsewhere", reason, origin)
