"""How each step of a flow stands, from the engine's records of it."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from schedd.control.reports.view import View, moment
from schedd.control.reports.waiting import APPROVAL, DAEMON, waiting_for
from schedd.lifecycle import FAILED, shown_state
from schedd.model import Flow, Item, RunRecord, Step, failure_text
from schedd.store import flow_lookup, lookup
from schedd.system.wire import decode_output
from schedd.text import abridged, plural, wall_time

if TYPE_CHECKING:
    from schedd.control.reports import types

_MOST_FAILED_ITEMS = 10
_MOST_NAMED = 3
_MOST_CANDIDATES = 10
_SHOWN = {"superseded": "skipped", "absent": "other_flow"}


class Progress(NamedTuple):
    state: str
    waiting_for: str | None = None


class Steps:
    """Describes the steps of one flow."""

    def __init__(self, view: View, flow: Flow) -> None:
        self.view, self.flow, self.plan = view, flow, flow.nodes
        self.records = view.steps(flow)

    @cached_property
    def _runs(self) -> dict[int, RunRecord]:
        ids = filter(None, (step.run for step in self.records.values()))
        return {run.id: self.view.current(run) for run in lookup.by_ids(self.view.database, ids)}

    def run(self, name: str) -> RunRecord | None:
        """The step's run. None if it is undecided, though it may have run before a retry."""
        step = self.records[name]
        return None if step.state in ("ahead", "joining") else self._runs.get(step.run or 0)

    @property
    def is_armed(self) -> bool:
        """Whether the flow's first run is only armed for a slot that is about to come."""
        first = self.run(self.flow.job)
        return first is not None and lookup.is_armed(first)

    def short(self, name: str, seen_from: str) -> str:
        """A step's name, as the others of its file and the file itself know it."""
        return name.removeprefix(f"{self.plan[seen_from].group or seen_from}:")

    def progress(self, name: str) -> Progress:
        view, step = self.view, self.records[name]
        if step.has_ended:
            return Progress(_SHOWN.get(step.state, step.state))
        if step.state != "open":
            return Progress("waiting", self._undecided(name))
        if self.flow.is_copy:
            is_asking = self.flow.awaits_approval(step)
            return Progress("waiting", APPROVAL if is_asking else self._host())
        if step.items and self._running_items(step):
            return Progress("running")
        run = lookup.waiting_item(view.database, step.flow, name) if step.items else self.run(name)
        if run is not None and lookup.is_armed(run):
            return Progress("waiting", "its slot")
        if run is not None and (state := shown_state(run.state)) in ("waiting", "running"):
            return Progress(state, waiting_for(view, run))
        if not view.is_current:
            return Progress("waiting", DAEMON)
        return Progress("running") if step.items else Progress("waiting", self._host())

    def _undecided(self, name: str) -> str:
        if self.records[name].state == "joining":
            return "the cluster to agree on its parents' results"
        if parents := self.unended_parents(name):
            return f"{listed([self.short(parent, name) for parent in parents])} to end"
        if self.view.operator and (unseen := {*self.plan[name].parents} - self.records.keys()):
            return f"{listed(sorted(unseen))} to end"
        group = self.plan[name].group
        if group and self.progress(group).state == "waiting":
            return f"{group} to start"
        return self._host() if self.view.is_current else DAEMON

    def _host(self) -> str:
        is_here = self.flow.host in (None, self.view.host)
        return "its turn" if is_here else f"word from {self.flow.host}, which carries the flow on"

    def unended_parents(self, name: str) -> list[str]:
        inside = filter(self.records.__contains__, self.plan[name].parents)
        return [parent for parent in inside if not self.records[parent].has_ended]

    def reason(self, name: str) -> str | None:
        step, run = self.records[name], self.run(name)
        if step.state == "absent":
            return step.reason or self._other_flow(name)
        text = step.reason if step.has_ended else run and (run.cancel_request or run.reason)
        return failure_text(text, run.last_line if run else None) if text else None

    def _other_flow(self, name: str) -> str:
        text = "it runs in the flow of the parent that ends last"
        awaited = awaited_parents(self.view, name)
        is_latest = self.view.job_facts(self.flow.job).state.last_run == self.flow.id
        return f"{text}, and waits for {awaited}" if awaited and is_latest else text

    def report(self, name: str) -> types.Step:
        step, node, run = self.records[name], self.plan[name], self.run(name)
        state, waits_for = self.progress(name)
        started, finished = (run.started, run.finished) if run else (None, None)
        if step.items and not self.flow.is_copy:
            started, finished = flow_lookup.item_span(self.view.database, self.flow, step)
        finished = finished if step.has_ended else None
        return {
            "job": name,
            "step_of": node.group,
            "after": list(node.parents),
            "when": node.when,
            "for_each": node.for_each,
            "state": state,
            "run": run.id if run and not step.items else None,
            "slot": moment(step.slot if step.source else self.flow.slot),
            "started": moment(started),
            "finished": moment(finished),
            "duration": round(max(0, finished - started), 6) if started and finished else None,
            "reason": self.reason(name),
            "waiting_for": waits_for,
            "awaits_approval": waits_for == APPROVAL,
            "items": self._items(step) if step.items else None,
        }

    def _running_items(self, step: Step) -> int:
        own = (run for run in self.view.active if (run.flow, run.job) == (step.flow, step.job))
        return sum(run.state == "running" for run in own)

    def _items(self, step: Step) -> types.Items:
        if self.flow.is_cleared or self.flow.is_copy:  # neither has its items here
            return {"total": step.items, "counts": {}, "failed": []}
        database = self.view.database
        unstored = self._unstored_items(step)
        counts = Counter[str](flow_lookup.item_counts(database, step))
        counts.update(item.state for item in unstored)
        counts["running"] = self._running_items(step)
        to_end = 0 if step.has_ended else step.open_items + step.items - step.next_item
        counts["waiting"] = min(to_end - counts["running"], step.items - counts.total())
        counts["cancelled"] += step.items - counts.total()  # before they had runs
        failed = [item for item in unstored if item.state in FAILED]
        if any(counts[state] for state in FAILED):
            failed += flow_lookup.failed_items(database, step, _MOST_FAILED_ITEMS)
        first = sorted(failed)[:_MOST_FAILED_ITEMS]
        return {
            "total": step.items,
            "counts": dict(+counts),
            "failed": [self._failed_item(step, item) for item in first],
        }

    def _failed_item(self, step: Step, item: Item) -> types.FailedItem:
        stored = lookup.by_id(self.view.database, item.run or 0)
        run = stored and self.view.current(stored)
        reason = failure_text(run.reason, run.last_line) if run and run.reason else None
        if run and run.state == "succeeded":  # and its result could not be kept
            reason = step.reason
        return {
            "item": item.number,
            "run": item.run,
            "state": item.state,
            "reason": reason,
            "data": decode_output(stored.data) if stored else None,
        }

    def doing(self, name: str) -> str:
        """The rest of a sentence that begins with the name of a step that has not ended."""
        step, (_, waits_for) = self.records[name], self.progress(name)
        text = f"waits for {waits_for}" if waits_for else "is running"
        if not step.items or self.flow.is_copy:
            return text
        failed = flow_lookup.count_failed_items(self.view.database, step)
        failed += sum(item.state in FAILED for item in self._unstored_items(step))
        ended = f"{step.next_item - step.open_items:,} of {plural(step.items, 'item')} ended"
        return f"{text} ({ended}{f', {failed:,} failed' if failed else ''})"

    def _unstored_items(self, step: Step) -> list[Item]:
        return self.view.unstored.items.get((step.flow, step.job), [])

    def unblocked(self, names: list[str]) -> list[str]:
        """Those of the steps that have not ended, and follow no other such step."""
        unended = (name for name in names if not self.records[name].has_ended)
        return [name for name in unended if not self.unended_parents(name)]


def activity(view: View, run: RunRecord) -> str | None:
    """What the steps are doing. None unless the run is that of a file of steps, and running."""
    flow = view.flow(run.flow) if lookup.is_running_group(run) else None
    if flow is None or run.job not in flow.nodes:
        return None
    steps, members = Steps(view, flow), flow.nodes[run.job].members
    failed = [steps.short(it, run.job) for it in members if steps.records[it].state in FAILED]
    going = steps.unblocked(members)
    parts = [f"{listed(failed)} failed"] if failed else []
    parts += [f"{steps.short(name, run.job)} {steps.doing(name)}" for name in going[:_MOST_NAMED]]
    if going[_MOST_NAMED:]:
        parts.append(f"and {plural(len(going) - _MOST_NAMED, 'more step')}")
    if not going and not view.is_current:
        parts.append(f"its end waits for {DAEMON}")
    return "; ".join(parts) or None


def current_flow(view: View, name: str, step_of: str | None) -> Steps | None:
    """The newest flow that has yet to settle the job; or else the latest that has."""
    last_runs = (view.job_facts(it).state.last_run for it in filter(None, (name, step_of)))
    numbers = [run.flow for run in lookup.by_ids(view.database, last_runs)]
    numbers += [flow.id for flow in flow_lookup.open_with(view.database, name, _MOST_CANDIDATES)]
    flows = filter(None, map(view.flow, set(numbers)))
    found = [Steps(view, flow) for flow in flows if name in flow.nodes]

    def rank(steps: Steps) -> tuple[bool, bool, int]:
        return not steps.records[name].has_ended, steps.flow.trigger != "backfill", steps.flow.id

    begun = (it for it in found if not it.is_armed and it.records[name].state != "absent")
    return max(begun, key=rank, default=None)


def awaited_parents(view: View, child: str) -> str | None:
    """The parents in other flows that the child waits for, in words."""
    slots = view.job_facts(child).state.awaited_slots()
    named = [f"{it} (its slot {wall_time(slot)})" if slot else it for it, slot in slots.items()]
    return f"{listed(named)} to succeed" if named else None


def listed(names: list[str]) -> str:
    return abridged(names, _MOST_NAMED)
