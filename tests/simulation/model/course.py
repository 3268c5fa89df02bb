"""What docs/flows.md says must become of each step of one flow, given what became of its parents.

This judges at a moment when the daemon has nothing left to do. A step is judged until it has
ended, and from then on nothing more may happen to it unless someone asks for a retry.
"""

import math
from typing import NamedTuple

from tests.simulation.model.common import FAILED, OPEN, ROUNDING
from tests.simulation.model.facts import PROMPT
from tests.simulation.model.files import ancestors, file_of, group_of

UNFINISHED = {"failed", "cancelled", "held back"}


class End(NamedTuple):
    """How a step ended. It is "absent" if it is for another flow to run."""

    state: str  # or "succeeded", "skipped", "superseded", or one of UNFINISHED
    at: float
    slot: int | None = None
    result: object = None
    is_failure: bool = False  # its own, or one that held it back


def decision(when, parents):
    states, has_failure = {it.state for it in parents}, any(it.is_failure for it in parents)
    if when == "always" or (has_failure if when == "failure" else states <= {"succeeded"}):
        return "run"
    return "held back" if when == "success" and states & UNFINISHED else "skipped"


def overall(ends, plan):
    """The state and the result of a flow or of a file of steps."""
    states = {end.state for end in ends.values()}
    if states & {"failed", "cancelled"}:
        return "failed" if "failed" in states else "cancelled", None
    regular = [end for name, end in ends.items() if plan[name]["when"] == "success"]
    results = [end.result for end in regular if end.state == "succeeded"]
    if states & {"superseded", "held back"} or not results:
        return "skipped", None
    return "succeeded", results[-1]


class Course:
    """A flow with one of the plans that it may have begun with."""

    def __init__(self, model, flow, plan):
        self.model, self.flow, self.plan = model, flow, plan
        self.ends = {}  # by step
        self.outside = {}  # step -> its parents in other flows
        self._marks = {}  # step that has ended -> what it had done by then
        self._judged = set()  # processes

    @property
    def is_over(self):
        return self.plan.keys() <= self.ends.keys()

    def state(self):
        state, _ = overall({it: self.ends[it] for it in self.plan if not group_of(it)}, self.plan)
        return "cancelled" if None in self.flow.cancelled and state != "failed" else state

    def followers(self, names):
        found = {it for it in self.plan if not ancestors(self.plan, it).isdisjoint(names)}
        return found | {step for it in found for step in self.plan[it].get("steps", ())}

    def forget(self, names):
        for name in names:
            for table in (self.ends, self._marks, self.outside):
                table.pop(name, None)

    def judge(self):
        for name in self.plan:
            self._name = name
            runs = self.flow.runs_of(name)
            marks = [(run.id, len(run.attempts), *run.states) for run in runs]
            if name in self.ends:
                is_same = marks == self._marks.setdefault(name, marks)
                self._require(is_same, "what has ended is not repeated", marks)
            elif end := self._judge_step(name, runs):
                self.ends[name], self._marks[name] = end, marks
        for name in self.plan:
            self._name = name
            for run in self.flow.runs_of(name):
                for process in run.processes:
                    if process not in self._judged:
                        self._judged.add(process)
                        self._judge_process(name, run, process)

    def _require(self, condition, rule, detail=""):
        self.model.require(condition, rule, f"{self._name} in flow {self.flow.id}: {detail}")

    # Whether it runs

    def _judge_step(self, name, runs):
        """Returns its End, if it has ended."""
        if group := group_of(name):
            own = self.flow.runs_of(group)
            if not (own and self.flow.has_begun(own[-1])):  # the file's record is its steps' too
                are_kept = all(run.is_kept_item and not run.states & OPEN for run in runs)
                self._require(are_kept, "no step starts early", f"{group} has not started")
                return self._end_with(group, own)
        return self._judge_decision(name, runs)

    def _end_with(self, group, runs):
        end = self.ends.get(group) or self._judge_decision(group, runs)
        self.ends.update({group: end} if end else {})
        states = {"failed": "held back", "cancelled": "held back", "succeeded": "skipped"}
        return end and end._replace(state=states.get(end.state, end.state), result=None)

    def _judge_decision(self, name, runs):
        keys, flow, self._name = self.plan[name], self.flow, name
        inside = [it for it in keys["depends_on"] if it in self.plan]
        if awaited := [it for it in inside if it not in self.ends]:
            return self._require(not runs, "no step starts early", f"it follows {awaited}")
        parents = {it: self.ends[it] for it in inside if self.ends[it].state != "absent"}
        outside = self.outside[name] = [it for it in keys["depends_on"] if it not in parents]
        due = max([flow.retried_at, *(end.at for end in parents.values())])
        if group := group_of(name):
            due = max(due, flow.runs_of(group)[-1].processes[-1].began)
        if outside and not parents:
            self._require(not runs, "no step starts early", "no parent ran in this flow")
        if not runs:
            may_be_absent = outside and not (parents and flow.is_independent)
            self._require(may_be_absent, "no step is dropped without a record")
            return End("absent", due)
        run = runs[0]
        if (
            parents
            and run.created > self.model.judged
            and not (self.model.recent or run.is_reopened)
        ):
            self._require(run.created < due + PROMPT, "a step follows at once", run)
        self._judge_slot(name, runs, parents, outside)
        wanted = decision(keys["when"], parents.values())
        said, is_failure = self._said(run), any(end.is_failure for end in parents.values())
        if outside:
            self.model.note_join(flow, name, keys, parents, run, said)
            is_open = (wanted == "run") == (keys["when"] == "success")  # the others may yet decide
            wanted = said if is_open or (said != "run" and wanted != "run") else wanted
            is_failure |= any(word in self._reason(run) for word in _WORDS_FOR_FAILURE)
        if wanted == "run":
            return self._judge_runs(name, runs)
        is_right = said == wanted and len(runs) == 1
        self._require(is_right, "`when` decides", f"{run} must be {wanted}: {self._reason(run)}")
        return End(wanted, run.ended, run.as_of, None, is_failure and wanted == "held back")

    def _reason(self, run):
        return self.model.records[run.id]["reason"] or ""

    def _said(self, run):
        """What the history says was decided."""
        reason = self._reason(run)
        if run.states != {"skipped"} or run.processes or reason.startswith(_NOT_BY_PARENTS):
            return "run"
        return "held back" if self.model.records[run.id]["held_back"] else "skipped"

    def _judge_slot(self, name, runs, parents, outside):
        if not outside:
            above = self.flow.runs_of(group_of(name) or self.flow.job)[-1]
            slots = {end.slot for end in parents.values()} or {above.as_of}
        else:  # or it is that of the slowest parent
            slots = {self.flow.slot} if self.flow.is_independent else {runs[0].as_of}
        for run in runs:
            self._require(run.as_of in slots, "a run has its flow's slot", run)

    # How it goes

    def _judge_runs(self, name, runs):
        keys, flow = self.plan[name], self.flow
        own, items = (
            [it for it in runs if it.item is None],
            [it for it in runs if it.item is not None],
        )
        is_approved = not keys.get("approve") or name in flow.may_be_approved
        for run in runs:
            has_gone_on = run.processes or run.item is not None or run.states & {"succeeded"}
            self._require(is_approved or not has_gone_on, "a step waits for its approval", run)
            if self.model.records[run.id]["awaits_approval"]:
                is_needed = keys.get("approve") and name not in flow.approved
                self._require(is_needed, "only `approve` waits for approval", run)
        if keys.get("for_each") and (items or own[-1].states <= {"succeeded", "failed"}):
            return self._judge_items(name, own, items)
        self._require(
            len(own) == 1 + bool(keys.get("for_each") and len(own) == 2) and not items,
            "a step has one run",
            [*map(str, runs)],
        )
        run = own[-1]
        if "steps" in keys and flow.has_begun(run):
            return self._judge_file(name, run)
        return self._end_of(name, run)

    def _end_of(self, name, run):
        [state] = run.states
        if state in OPEN:
            return None
        if run.is_concluded:
            state = self._judge_conclusion(name, run, state)
        result = run.attempts[-1].result if state == "succeeded" else None
        state = "failed" if state in FAILED else "skipped" if state == "missed" else state
        return End(state, run.ended, run.as_of, result, state == "failed")

    def _judge_conclusion(self, name, run, state):
        """Of a run that its flow has ended, and not an attempt or a command."""
        flow, job, reason = self.flow, self.model.job(name), self._reason(run)
        if state == "cancelled":
            is_right = (
                flow.may_stop(name, self.plan)
                or job.was_cancelled
                or run.is_cancelled
                or not job.file
            )
        elif state != "skipped":
            is_right = False
        elif reason.startswith(("superseded", "merged")):
            is_right, state = self.model.may_supersede(flow, run, self.plan[name]), "superseded"
        else:
            is_right = not all(keys["enabled"] for keys in job.lately)
        self._require(is_right, "a step is not dropped", f"{run} is {state}: {reason}")
        return state

    def _judge_file(self, name, run):
        steps, [state] = self.plan[name]["steps"], run.states
        if awaited := [it for it in steps if it not in self.ends]:
            return self._require(state == "running", "a flow lasts until its last step", awaited)
        wanted, result = overall({it: self.ends[it] for it in steps}, self.plan)
        if wanted != "failed" and (
            name in self.flow.cancelled or (state == "cancelled" and self.flow.may_stop(name))
        ):
            wanted, result = "cancelled", None
        rule, record = "a flow ends, and in the right state", self.model.records[run.id]
        self._require(state == wanted, rule, f"it is {state}, and not {wanted}")
        self._require(record["result"] == result, "a flow has its last step's result", record)
        if state == "failed":
            failed = [it.partition(":")[2] for it in steps if self.ends[it].state == "failed"]
            is_named = any(f"step {it} " in record["reason"] for it in failed)
            self._require(is_named, "a failed flow names the step", record["reason"])
        return End(state, run.ended, run.as_of, result, state == "failed")

    def _list_of(self, name, items):
        """The result that `for_each` names. That from another flow shows in the inputs."""
        parent = self.plan[name]["for_each"]
        if parent not in self.outside[name]:
            return self.ends[parent].result
        given = (process.inputs["results"] for run in items for process in run.processes)
        return next((results.get(parent) for results in given), _UNKNOWN)

    def _judge_items(self, name, own, items):
        values, runs = self._list_of(name, items), [*own, *items]
        at, slot = max(run.ended for run in runs), runs[0].as_of
        if not items:
            [state] = own[-1].states
            is_right = values is _UNKNOWN or (
                values == [] if state == "succeeded" else not isinstance(values, list)
            )
            self._require(is_right, "each item has a run", f"it is {state}, for {values}")
            return End(state, at, slot, [] if state == "succeeded" else None, state == "failed")
        values = [None] * (items[-1].item + 1) if values is _UNKNOWN else values
        numbers = [run.item for run in items]
        is_right = isinstance(values, list) and {*numbers} <= {*range(len(values))}
        self._require(
            is_right and len({*numbers}) == len(numbers), "each item has one run", numbers
        )
        ends = [self._end_of(name, run) for run in items]
        if None in ends:
            return None
        states = {end.state for end in ends}
        self._require("superseded" not in states, "items are never superseded")
        if len(items) < len(values):
            is_dropped = self.flow.may_stop(name, self.plan) or name in self.flow.dropping
            self._require(is_dropped, "each item has a run", f"{numbers} of {len(values)}")
            states |= self.flow.former_states(name, numbers) | {"cancelled"}
        state = next(it for it in ("failed", "cancelled", "succeeded", "skipped") if it in states)
        results = [end.result for end in ends] if state == "succeeded" else None
        return End(state, at, slot, results, state == "failed")

    # What it is given

    def _judge_process(self, name, run, process):
        flow, model, keys = self.flow, self.model, self.plan[name]
        what = model.describe(process)
        parents = [self.ends.get(it) for it in keys["depends_on"] if it in self.plan]
        latest = max((end.at if end else math.inf for end in parents), default=0)
        self._require(process.began >= latest - 2 * ROUNDING, "no step starts early", what)
        if process.is_head or (name == flow.job and process.inputs is None and flow.has_grown):
            return
        model.counts["steps"] += 1
        self._require(process.inputs is not None, "a step is told its flow", what)
        self._require(process.inputs["data"] == flow.data, "a step has its flow's data", what)
        if run.item is not None:
            data = self._list_of(name, [run])[run.item]
        else:
            data = flow.data if file_of(name) == flow.job and not keys["depends_on"] else None
        self._require(process.data == data, "a run has its own data", f"{what}: {process.data}")
        if group_of(name):
            self._require(
                model.keys_of(process)["version"] in {keys["version"], *flow.versions},
                "a flow keeps its steps",
                what,
            )
        above = ancestors(self.plan, name)
        joins = [it for it in {name, file_of(name), *above} if self.outside.get(it)]
        model.check_previous_slot(process, model.upstream(name if joins else flow.job))
        self._judge_results(name, process, above, joins)

    def _judge_results(self, name, process, above, joins):
        given = {
            f"{group_of(name)}:{key}" if f"{group_of(name)}:{key}" in self.plan else key: result
            for key, result in process.inputs["results"].items()
        }
        what = f"{self.model.describe(process)} got {given}"
        ends = {it: self.ends[it] for it in above if it in self.ends}
        for parent, end in ends.items():
            if end.state == "succeeded" and (parent in given or end.at < process.began + ROUNDING):
                is_right = given.pop(parent, _UNKNOWN) == end.result
                self._require(
                    is_right, "no step joins two flows", f"{what}, and not {end.result} of {parent}"
                )
        others = {parent for join in joins for parent in self.outside[join]}
        self._require(given.keys() <= others, "no step joins two flows", what)
        for join in {name, file_of(name)} & {*joins}:
            results = {it: given[it] for it in self.outside[join] if it in given}
            is_whole = (
                len(results) == len(self.outside[join]) or self.plan[join]["when"] != "success"
            )
            self._require(is_whole, "a join has every parent's result", what)
            self.model.check_join(self.flow, join, results, what)


_UNKNOWN = object()
_NOT_BY_PARENTS = ("superseded", "merged", "it is disabled")
_WORDS_FOR_FAILURE = (" failed", " timed out", " was lost")
