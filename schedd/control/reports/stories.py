"""The sentences in which `why` answers: of a run, of a slot with no record, and of a chain."""

import json
from collections.abc import Sequence
from datetime import tzinfo
from typing import TYPE_CHECKING, NamedTuple

from schedd.control.connection import daemon_down
from schedd.control.reports.overview import held_by
from schedd.control.reports.view import View
from schedd.model import FAILED, Run
from schedd.store import definitions, lookup, reader
from schedd.text import duration, plural, wall_time

if TYPE_CHECKING:
    from schedd.config.job import Job
    from schedd.schedule import Schedule

_MOST_ANCESTORS = 50
_CAUSES = {
    "schedule": "was due at {}",
    "catch_up": "was due at {}, and that slot was caught up later",
    "boot": "was due at boot, at {}",
    "manual": "was triggered by hand at {}",
    "enqueue": "was enqueued at {}",
    "dependency": "was due at {}, when the jobs that it depends on had succeeded",
}


class Story(NamedTuple):
    answer: str
    text: str
    details: Sequence[str] = ()
    run: Run | None = None

    def adding(self, *details: str) -> "Story":
        return self._replace(details=[*self.details, *filter(None, details)])


def how_to_start(view: View) -> list[str]:
    return [] if view.is_current else [str(daemon_down(view.instance))]


class Teller(NamedTuple):
    view: View
    name: str
    zone: tzinfo

    def at(self, instant: float) -> str:
        return wall_time(instant, self.zone)

    def tense(self, instant: float) -> str:
        return "was" if instant < self.view.now else "is"

    def neighbours(self, timetable: "Schedule", when: float, since: float) -> list[str]:
        before, after = timetable.previous(when), timetable.next_after(when)
        return [
            f"Its schedule: {timetable.describe()}.",
            f"The slot before: {self.at(before)}." if before and before > since else "",
            f"The next slot: {self.at(after)}." if after else "It has no later slot.",
        ]

    def of_run(self, run: Run, when: float) -> Story:
        if run.state in ("skipped", "missed"):
            return self._of_unrun(run, when)
        cause = f"{self.name} {_CAUSES[run.trigger].format(self.at(run.slot or run.created))}."
        if run.state in ("waiting", "claimed"):
            obstacle = held_by(self.view, run.job, run.due) if run.state == "waiting" else None
            story = Story(
                "waiting", f"{cause} Run {run.id} waits for {obstacle or 'its turn'}.", (), run
            )
            ended = f"Attempt {run.attempt} ended: {run.reason}." if run.reason else ""
            return story.adding(ended)
        reason = f": {run.reason}" if run.reason else ""
        if run.started is None:
            outcome = f"was {run.state} before it was known to start{reason}"
            outcome = f"could not start{reason}" if run.state == "failed" else outcome
        else:
            took = duration(max(0, (run.finished or self.view.now) - run.started))
            verb = f"was {run.state}" if run.state in ("lost", "cancelled") else run.state
            end = f"{verb.replace('_', ' ')}{f' after {took}' if run.finished else ''}{reason}"
            end = f"has been running for {took}" if run.state == "running" else end
            outcome = f"started at {self.at(run.started)} and {end}"
        story = Story(run.state, f"{cause} Run {run.id} {outcome}.", (), run)
        delay = run.created - run.slot if run.slot and run.trigger == "schedule" else 0
        return story.adding(
            f"That was attempt {run.attempt}." if run.attempt > 1 else "",
            f"It had to wait for {run.waited_for}." if run.waited_for else "",
            f"Jitter or spread put it {duration(delay)} after its slot." if delay >= 1 else "",
            self._downtime(run.slot) if run.slot and run.trigger == "catch_up" else "",
            f"It ran on {run.host}." if run.host else "",
        )

    def _of_unrun(self, run: Run, when: float) -> Story:
        slot = when if run.count > 1 else run.slot or run.created
        text = (
            f"{self.name} was due at {self.at(slot)}, and the slot was {run.state}: {run.reason}."
        )
        story = Story(run.state, text, (), run)
        if run.count > 1 and run.slot and run.last_slot:
            story = story.adding(
                f"It is one of {plural(run.count, 'slot')} in a row, from {self.at(run.slot)} to "
                f"{self.at(run.last_slot)}."
            )
        return story.adding(self._downtime(slot))

    def of_unrecorded_slot(self, job: "Job", slot: int) -> Story:
        view, name, at = self.view, self.name, self.at(slot)
        state = reader.job_state(view.database, name)
        paused_at = state.paused_at if state else None
        paused = f"It is {state.pause_reason}, so the slot will be skipped." if state else ""
        if slot > view.now:
            story = Story("due", f"{name} will be due at {at}.")
            return story.adding("" if paused_at is None else paused, *how_to_start(view))
        if state is None or slot <= state.cursor:
            text = f"{name} was due at {at}, and the record of that slot has been pruned."
            if state and state.era:
                text = f"{text[:-1]}, or the clock was set back past it."
            return Story("pruned", text).adding(self._downtime(slot))
        if view.is_current:
            delay = "is starting, or about to be recorded"
            if job.spread:
                delay = f'waits for its turn in the pool "{job.spread}"'
            elif job.jitter:
                delay = f"waits for its jitter, of up to {duration(job.jitter)}"
            return Story("due", f"{name} was due at {at}, and {delay}.")
        if paused_at is not None and paused_at < slot:
            fate = paused
        elif job.catch_up == "none" or view.now - slot > job.catch_up_within:
            fate = "The next daemon will record the slot as missed."
        else:
            only = "" if job.catch_up == "all" else ", if it is still the latest"
            deadline = self.at(slot + job.catch_up_within)
            fate = f"A daemon that starts by {deadline} will catch it up{only}."
        story = Story("daemon_down", f"{name} was due at {at}, and the daemon was down.")
        return story.adding(self._downtime(slot), fate, *how_to_start(view))

    def _downtime(self, instant: float) -> str:
        """Empty if a daemon ran at the time."""
        before, after = reader.uptimes_around(self.view.database, instant)
        if before is None or instant <= before.until or (after is None and self.view.is_current):
            return ""
        left = "was stopped at" if before.clean else "crashed or was killed some time after"
        back = f", and started again at {self.at(after.since)}" if after else ""
        return f"The daemon {left} {self.at(before.until)}{back}."

    def of_chain(self, job: "Job", when: float) -> Story | None:
        """None for a job that depends on no other."""
        if not job.depends_on:
            return None
        stored = definitions.get(self.view.database, self.name)
        if stored and stored.conflict and when >= self.view.now:
            return Story("broken", f"{self.name} follows no other job: {stored.conflict}")
        lines: list[str] = []
        failed: list[str] = []
        awaited = self._trace(self.name, job.depends_on, when, lines, failed, set())
        is_now = when >= self.view.now
        then, verb = ("", "is") if is_now else (f" at {self.at(when)}", "was")
        if failed:
            text = f"{self.name} {verb} held back{then}: {', '.join(failed)} did not succeed."
            return Story("held_back", text, lines)
        text = f"{self.name} {verb} waiting{then} for {', '.join(awaited)} to succeed."
        if not awaited:
            text = f"{self.name} {verb} free to run{then}: all that it depends on had succeeded."
        return Story("held_back" if len(awaited) < len(job.depends_on) else "not_due", text, lines)

    def _trace(
        self,
        child: str,
        parents: list[str],
        when: float,
        lines: list[str],
        failed: list[str],
        seen: set[str],
    ) -> list[str]:
        """The parents that the child awaits. What holds those up is followed to its cause."""
        database, awaited = self.view.database, []
        versions = reader.versions(database, child)
        own = lookup.last_by(database, child, "started", when)
        since = max((own and own.started) or 0, versions[0].since if versions else 0)
        state = reader.job_state(database, child)
        for parent in parents:
            run = lookup.last_by(database, parent, "finished", when)
            if run and (run.finished or 0) <= since:
                run = None
            is_done = run is not None and run.state == "succeeded"
            if state and when >= self.view.now:  # the engine's own word is better than a deduction
                is_done = parent in state.parents_done.split("/")
            if is_done:
                lines.append(f"{parent} has succeeded{self._in_run(run)}.")
                continue
            awaited.append(parent)
            if parent in seen:
                continue
            seen.add(parent)
            if run and run.state in (*FAILED, "cancelled"):
                failed.append(parent)
                outcome = run.state.replace("_", " ").replace("lost", "was lost")
                outcome = outcome.replace("cancelled", "was cancelled")
                lines.append(f"{parent} {outcome}{self._in_run(run)}: {run.reason}.")
                continue
            last = f"since {child} last ran" if own else f"since {child} was added"
            lines.append(f"{parent} has not succeeded {last}{self._condition(parent, when)}.")
            row = reader.job(database, parent)
            if row and row.keys and len(seen) < _MOST_ANCESTORS:
                above = json.loads(row.keys).get("depends_on") or []
                self._trace(parent, above, when, lines, failed, seen)
        return awaited

    def _in_run(self, run: Run | None) -> str:
        return f" in run {run.id}, at {self.at(run.finished)}" if run and run.finished else ""

    def _condition(self, name: str, when: float) -> str:
        view, state = self.view, reader.job_state(self.view.database, name)
        if when < view.now:
            return ""
        if view.running[name] or view.waiting[name]:
            return f": it is {'running' if view.running[name] else 'waiting to run'}"
        if state and state.paused_at is not None:
            return f": it is {state.pause_reason}"
        return ": it is disabled" if reader.is_disabled(view.database, name) else ""
