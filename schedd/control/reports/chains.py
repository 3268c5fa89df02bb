"""What a job with `depends_on` was waiting for, followed up the chain to the cause."""

import json

from schedd.control.reports.sentences import OUTCOMES, Explainer, Explanation
from schedd.lifecycle import FAILED
from schedd.model import RunRecord
from schedd.store import definitions, lookup, reader

_MOST_ANCESTORS = 50


def of_chain(explainer: Explainer, parents: list[str], when: float) -> Explanation | None:
    """None for a job that depends on no other."""
    if not parents:
        return None
    name, trace = explainer.name, _Trace(explainer, when)
    stored = definitions.get(explainer.view.database, name)
    if stored and stored.conflict and trace.is_now:
        return Explanation("broken", f"{name} follows no other job: {stored.conflict}")
    awaited = trace.awaited(name, parents)
    then, verb = ("", "is") if trace.is_now else (f" at {explainer.at(when)}", "was")
    if trace.failed:
        text = f"{name} {verb} held back{then}: {', '.join(trace.failed)} did not succeed."
        return Explanation("held_back", text, trace.lines)
    if not awaited:
        return Explanation("due", f"{name} {verb} free to run{then}.", trace.lines)
    text = f"{name} {verb} waiting{then} for {', '.join(awaited)} to succeed."
    return Explanation("held_back" if len(awaited) < len(parents) else "not_due", text, trace.lines)


class _Trace:
    def __init__(self, explainer: Explainer, when: float) -> None:
        self._explainer, self._when, self._database = explainer, when, explainer.view.database
        self._seen = {explainer.name}
        self.is_now = when >= explainer.view.now
        self.lines: list[str] = []
        self.failed: list[str] = []

    def awaited(self, child: str, parents: list[str]) -> list[str]:
        database = self._database
        versions, state = reader.versions(database, child), reader.job_state(database, child)
        own = lookup.last_by(database, child, "started", self._when)
        since = max((own and own.started) or 0, versions[0].since if versions else 0)
        awaited = []
        for parent in parents:
            run = lookup.last_by(database, parent, "finished", self._when)
            if run and (run.finished or 0) <= since:
                run = None
            is_done = run is not None and run.state == "succeeded"
            if state and self.is_now:  # the engine's own word is better than a deduction
                is_done = not state.awaited([parent])
            if not is_done:
                awaited.append(parent)
            if parent in self._seen:
                continue
            self._seen.add(parent)
            if is_done:
                self.lines.append(f"{parent} succeeded{self._in(run)}.")
            elif run and run.state in (*FAILED, "cancelled"):
                self.failed.append(parent)
                outcome = OUTCOMES.get(run.state, run.state)
                self.lines.append(f"{parent} {outcome}{self._in(run)}: {run.reason}.")
            else:
                last = f"{child} last ran" if own else f"{child} was added"
                self.lines.append(f"{parent} has not succeeded since {last}{self._doing(parent)}.")
                self._go_up(parent)
        return awaited

    def _go_up(self, name: str) -> None:
        versions = reader.versions(self._database, name)
        version = reader.version_at(versions, self._when)
        if version and len(self._seen) < _MOST_ANCESTORS and not self._is_under_way(name):
            self.awaited(name, json.loads(version.keys).get("depends_on") or [])

    def _in(self, run: RunRecord | None) -> str:
        return (
            f" in run {run.id}, at {self._explainer.at(run.finished)}"
            if run and run.finished
            else ""
        )

    def _is_under_way(self, name: str) -> bool:
        view = self._explainer.view
        return self.is_now and bool(view.running[name] or view.waiting[name])

    def _doing(self, name: str) -> str:
        state = reader.job_state(self._database, name)
        if not self.is_now:
            return ""
        if self._explainer.view.running[name]:
            return ": it is running"
        if state and state.paused_at is not None:
            return f": it is {state.pause_reason}"
        if reader.is_disabled(self._database, name):
            return ": it is disabled"
        return ": it is waiting to run" if self._is_under_way(name) else ""
