"""The flows of one host: their plans, what commands do to them, and what one does to another."""

import math
from dataclasses import dataclass, field

from schedd.control import reports
from tests.simulation.model import schedules
from tests.simulation.model.common import FAILED, OPEN, ROUNDING, Violation
from tests.simulation.model.course import UNFINISHED, Course
from tests.simulation.model.facts import ARMED_AHEAD
from tests.simulation.model.files import file_of, group_of, plan_of

_SHOWN_AS = {
    "failed": FAILED,
    "absent": {"other_flow"},
    "held back": {"held_back"},
    "superseded": {"skipped"},
}


@dataclass(eq=False)
class Flow:
    id: int
    job: str
    trigger: str
    slot: int | None
    data: object
    is_independent: bool
    began: float
    courses: list = field(default_factory=list)  # those that nothing has ruled out
    runs: list = field(default_factory=list)
    former: dict = field(default_factory=dict)  # run -> its record, as a retry set it aside
    retried_at: float = -math.inf
    has_grown: bool = False  # its first run began before the job had a child
    versions: set = field(default_factory=set)  # of steps, besides those of the plan
    approved: set = field(default_factory=set)
    may_be_approved: set = field(default_factory=set)
    cancels: dict = field(default_factory=dict)  # by file of steps, or None for the whole flow
    cancelled: set = field(default_factory=set)  # the same, if a daemon watched
    stoppable: set = field(default_factory=set)  # files that may have been replaced or removed
    dropping: set = field(default_factory=set)  # steps that may drop the items with no run yet

    @property
    def course(self):
        return self.courses[0]

    @property
    def is_retried(self):
        return self.retried_at > -math.inf

    def runs_of(self, name):
        runs = [run for run in self.runs if run.job == name and run not in self.former]
        return sorted(runs, key=lambda run: (-1 if run.item is None else run.item, run.id))

    def former_states(self, name, but_items):
        runs = (run for run in self.former if run.job == name and run.item not in but_items)
        return {"failed" for run in runs if run.is_kept_item and run.states <= FAILED}

    def has_begun(self, run):
        """Whether it is the run of a file of steps, and has started since the last retry."""
        return any(it.is_head for it in run.processes) and run.states != {"waiting"}

    def must_stop(self, name, plan):
        """After one cancel a step with when = "always" goes on, and after two none does."""
        whole, group = self.cancels.get(None, 0), group_of(name)
        count = max(self.cancels.get(group, 0), whole * (whole > 1)) if group else whole
        return name in plan and count > (plan[name]["when"] == "always")

    def may_stop(self, name, plan=None):
        if plan is None:  # it is a file of steps
            return name in self.stoppable or self.cancels.get(name) or self.cancels.get(None)
        return file_of(name) in self.stoppable or self.must_stop(name, plan)


class FlowRules:
    """A part of HostModel."""

    def open_flows(self):
        return [flow for flow in self.flows.values() if not flow.course.is_over]

    def in_force(self):
        return {
            name: job.keys for name, job in self.jobs.items() if job.keys and not job.is_retired
        }

    def upstream(self, name):
        versions = self.job(name).history
        above = {it for keys in versions for it in keys["depends_on"]} | {group_of(name)} - {None}
        return {name}.union(*map(self.upstream, above))

    def note_graph(self):
        """The jobs in force have changed."""
        self.graphs.append((self.now, jobs := self.in_force()))
        for flow in self.flows.values():  # a removal takes effect a moment before it is noted
            if self.judged < flow.began < self.now < flow.began + 0.02 and flow.job in jobs:
                flow.courses.append(Course(self, flow, plan_of(jobs, flow.job)))

    def _plans_since(self, since, first):
        untils = [at for at, _ in self.graphs[1:]] + [math.inf]
        graphs = [
            jobs for (_, jobs), until in zip(self.graphs, untils, strict=True) if until >= since
        ]
        return [plan_of(jobs, first) for jobs in reversed(graphs) if first in jobs]

    def join_flow(self, run, flow_id):
        """A run's record has come to name a flow."""
        if flow_id == run.id:
            is_independent = run.trigger in ("enqueue", "backfill") or (
                run.trigger == "manual" and (run.as_of, run.data) != (None, None)
            )
            flow = Flow(run.id, run.job, run.trigger, run.as_of, run.data, is_independent, self.now)
            plans = self._plans_since(self.judged - ARMED_AHEAD, run.job)
            distinct = [plan for number, plan in enumerate(plans) if plan not in plans[:number]]
            flow.courses = [Course(self, flow, plan) for plan in distinct]
            flow.has_grown = bool(run.processes)
            self.flows[run.id] = flow
            self.counts["flows"] += 1
        flow = self.flows.get(flow_id)
        self.require(flow and flow.courses, "no run comes from nowhere", run)
        run.flow = flow
        flow.runs.append(run)
        self._stirred[flow] = None

    def give_steps(self, flow, name):
        """A job runs as its file is by then, which may have come to have steps."""
        jobs = self.in_force()
        for course in flow.courses:
            if name in course.plan and "steps" not in course.plan[name]:
                plan, steps = {}, jobs[name]["steps"]
                for each, keys in course.plan.items():
                    plan |= {it: jobs[it] for it in steps if each == name}
                    plan[each] = keys | {"steps": steps} if each == name else keys
                course.plan = plan

    def needs_approval(self, run):
        plans = [course.plan for course in run.flow.courses] if run.flow else []
        is_marked = any(plan.get(run.job, {}).get("approve") for plan in plans)
        return is_marked and run.job not in run.flow.approved

    def is_stopped(self, run):
        return run.flow and all(run.flow.must_stop(run.job, it.plan) for it in run.flow.courses)

    # Judging

    def judge_flows(self):
        stirred, self._stirred = [*self.open_flows(), *self._stirred], {}
        flows = sorted(set(stirred), key=lambda flow: flow.id)
        for flow in flows:
            self._judge(flow)
        self.judge_joins()
        self._check_supersession()
        self.judge_backfills()
        self.judged = self.now
        for job in self.jobs.values():
            job.lately = job.history[-1:]

    def _judge(self, flow):
        possible, objection = [], None
        for course in flow.courses:
            try:
                strays = [run for run in flow.runs if run.job not in course.plan]
                strays = [
                    str(run) for run in strays if run not in flow.former and not flow.is_retried
                ]
                self.require(not strays, "a flow keeps its links", f"flow {flow.id} has {strays}")
                course.judge()
                possible.append(course)
            except Violation as violation:
                objection = objection or violation
        if not possible:
            raise objection
        flow.courses = possible
        if len(possible) == 1 and self._outlines.get(flow) != (
            outline := (len(flow.course.ends), flow.retried_at)
        ):
            self._outlines[flow] = outline
            self._check_flow_report(flow)
        if flow.course.is_over:
            flow.cancels = {}
            if flow.course.state() == "succeeded":
                self.job(flow.job).good_slots.add(flow.slot)

    def _check_flow_report(self, flow):
        course, report = flow.course, self.host.report(reports.show_flow, flow.id)
        rule, state = "the report of a flow is right", report["state"]
        wanted = {course.state()} if course.is_over else OPEN
        self.require(state in wanted, rule, f"flow {flow.id} is {state}, and not {wanted}")
        steps = {step["job"]: step["state"] for step in report["steps"]}
        self.require(steps.keys() == course.plan.keys(), rule, f"flow {flow.id} has {[*steps]}")
        for name, state in steps.items():
            end = course.ends.get(name)
            is_right = state in (_SHOWN_AS.get(end.state, {end.state}) if end else OPEN)
            self.require(is_right, rule, f"{name} in flow {flow.id} is {state}, and not {end}")

    def check_previous_slot(self, process, sources):
        versions = [keys for name in sources for keys in self.job(name).history]
        wanted = {process.slot and schedules.before(keys, process.slot) for keys in versions}
        is_right = process.previous_slot in wanted or schedules.UNKNOWN in wanted
        self.require(is_right, "a run has the slot before its own", f"{self.describe(process)}")

    # Superseding and merging

    def _newer_results(self, flow, parents):
        """The parents' runs in newer flows that supersede."""
        for other in self.flows.values():
            if other.id > flow.id and not other.is_independent:
                ends = other.course.ends
                yield from ((other, ends[it]) for it in parents if it in ends)

    def _can_be_superseded(self, flow):
        return not flow.is_independent and flow.trigger != "catch_up"

    def may_supersede(self, flow, run, keys):
        rivals = [
            it for it in self.runs.values() if it.job == run.job and it.flow not in (None, flow)
        ]
        is_merging = any(it["overlap"] == "wait" for it in self.job(run.job).lately)
        is_asked_for = any(
            abs(it.created - run.ended) < 2 * ROUNDING or self.recent for it in rivals
        )
        if is_merging and is_asked_for:
            return True
        parents = {it for each in self.job(run.job).history for it in each["depends_on"]}
        newer = (it for it in self.flows.values() if it.id > flow.id and not it.is_independent)
        ends = [
            it.ended
            for other in newer
            for it in other.runs
            if it.job in parents and not it.states & OPEN
        ]
        is_joined = len(parents) > 1 and any(
            it.flow and not it.flow.is_independent and it.id > run.id for it in rivals
        )
        return self._can_be_superseded(flow) and (
            is_joined or any(at < run.ended + 2 * ROUNDING for at in ends)
        )

    def _check_supersession(self):
        """A child that still waits to start must give way to a parent's newer result."""
        waiting = {}
        for run in self.runs.values():
            flow, job = run.flow, self.job(run.job)
            start = run.processes[0].began if run.processes else math.inf
            has_waited = self.judged <= start if run.processes else run.states == {"waiting"}
            if not (flow and has_waited) or run.id == flow.id or run.item is not None:
                continue
            if run.accidents or flow.is_retried or any("worker" in it for it in job.history):
                continue
            if not run.processes and all(it["overlap"] == "wait" for it in job.history):
                other = waiting.setdefault((run.job, run.trigger), run)
                self.require(other is run, 'overlap = "wait" merges', f"{run} and {other} wait")
            parents = flow.course.plan[run.job]["depends_on"]
            for other, end in self._newer_results(flow, parents):
                course = other.course
                is_linked = course.plan.get(run.job, {}).get("depends_on") == parents
                is_exact = all(it in course.plan for it in parents) and not course.outside.get(
                    run.job
                )
                is_late = run.created + ROUNDING < end.at < start - 2 * ROUNDING
                if is_linked and is_exact and is_late and end.state in ("succeeded", "failed"):
                    is_spared = not self._can_be_superseded(flow) or len(other.courses) > 1
                    self.require(
                        is_spared, "a newer result supersedes", f"{run}, by flow {other.id}"
                    )

    # Commands

    def cancel_file(self, run):
        """The run of a file of steps is cancelled while it runs."""
        flow = run.flow
        if not self.is_up:  # the command may first find that it has ended
            flow.stoppable.add(run.job)
            if self.known[run.id]["state"] != "running":
                return
        flow.cancels[run.job] = flow.cancels.get(run.job, 0) + 1
        flow.cancelled.add(run.job)
        self._stop_steps(flow)

    def cancel_flow(self, flow):
        """Its first run has ended, and is cancelled."""
        flow.cancels[None] = flow.cancels.get(None, 0) + 1
        flow.cancelled.add(None)
        self._stop_steps(flow)

    def _stop_steps(self, flow):
        for run in flow.runs:
            if run.states & OPEN and not run.is_cancelled and self.is_stopped(run):
                self.cancel(run)
            elif run.states & OPEN and any(flow.must_stop(run.job, it.plan) for it in flow.courses):
                flow.stoppable.add(file_of(run.job))

    def on_approved(self, host, record, reply):
        run = self.runs[record["id"]]
        flow = run.flow
        asked = flow.runs if flow and flow.id == run.id else [run]
        awaiting = [it for it in asked if self.known[it.id]["awaits_approval"]]
        if not self._check_refusal(reply, not awaiting, f"approve {run}"):
            self.require(
                sorted(reply) == [it.id for it in awaiting], "approve takes the right runs", reply
            )
            self.counts["approvals"] += len(awaiting)
            flow.approved |= {it.job for it in awaiting}
            flow.may_be_approved |= flow.approved

    def retry_of_flow(self, flow, step, reply):
        """`retry RUN`, with or without `--from`."""
        course, should_refuse = flow.course, None
        has_unfinished = any(end.state in UNFINISHED for end in course.ends.values())
        first = self.runs[flow.id]
        later = sum(it.job == flow.job and it.id > flow.id for it in self.flows.values())
        is_plain = self.job(flow.job).keys and first.key is None and len(flow.courses) == 1
        if step is None and not has_unfinished:
            should_refuse = True
        elif course.is_over and is_plain and later < (100 if course.state() in UNFINISHED else 3):
            plan = plan_of(self.in_force(), flow.job)
            if step is None:
                should_refuse = (
                    False
                    if any(course.ends[it].state in UNFINISHED for it in plan if it in course.ends)
                    else None
                )
            elif flow.data is None:
                should_refuse = step not in plan
        if not self._check_refusal(reply, should_refuse, f"retry flow {flow.id} from {step}"):
            self._carry_on(flow, step)

    def retry_of_flows(self, name, reply):
        """`retry JOB`, or with None `retry --all`. Returns how many flows it took."""
        taken = [flow for flow in self.flows.values() if self._has_come_back(flow)]
        for flow in self.flows.values():
            course = flow.course
            has_failed = any(end.state == "failed" for end in course.ends.values())
            is_queued = flow.trigger in ("enqueue", "backfill")
            names = [it for it in course.plan if name in (None, it)]
            is_latest = any(self._latest_flow(it) is flow for it in names)
            if flow in taken:
                is_right = has_failed and names and (is_queued or is_latest)
                self.require(is_right, "retry takes the right runs", f"it took flow {flow.id}")
            elif has_failed and course.is_over and name in (None, flow.job):
                plan = plan_of(self.in_force(), flow.job)
                is_due = any(course.ends[it].state == "failed" for it in plan if it in course.ends)
                is_due &= is_queued or self._latest_flow(flow.job) is flow
                is_due &= not (is_queued and flow.slot in self.job(flow.job).good_slots - {None})
                is_due &= self.runs[flow.id].key is None and len(flow.courses) == 1
                self.require(
                    not is_due, "retry takes the right runs", f"it left flow {flow.id}: {reply}"
                )
        for flow in taken:
            self._carry_on(flow, None)
        return len(taken)

    def _latest_flow(self, name):
        runs = [run for run in self.runs.values() if run.job == name and run.trigger != "backfill"]
        runs = [run for run in runs if run.flow or self.known[run.id]["attempt"]]
        ended = [run for run in runs if run.states != {"waiting"}]
        return max(ended, key=lambda run: run.id).flow if ended else None

    def _has_come_back(self, flow):
        ended = [run for run in flow.runs if not run.states & OPEN]
        if any(self.records[run.id] != self.known[run.id] for run in ended):
            return True
        new = (it for it in self.records.values() if it["id"] not in self.runs)
        return any(it["flow"] == flow.id and it["job"] in flow.course.ends for it in new)

    def _carry_on(self, flow, step):
        """What failed or was cancelled is undecided again, and so is all that follows it."""
        self.counts["retries of flows"] += 1
        course, jobs = flow.course, self.in_force()
        flow.courses = [course] if course.is_over else flow.courses
        if course.is_over and flow.job in jobs:
            course.plan, flow.versions = plan_of(jobs, flow.job), set()
        flow.versions |= {jobs[it]["version"] for it in course.plan if it in jobs}
        chosen = {step, *course.plan[step].get("steps", ())} if step in course.plan else set()
        again = chosen | {
            it for it, end in course.ends.items() if end.state in UNFINISHED and it in course.plan
        }
        following = course.followers(again)
        undecided = again | following | course.plan.keys() - course.ends.keys()
        groups = {group_of(it) for it in undecided} & course.ends.keys()
        for name in again | following | groups:
            self._set_aside(flow, name, name in following, name in chosen)
        for each in flow.courses:
            each.forget(again | following | groups)
        flow.retried_at, flow.cancels = self.now, {}
        flow.cancelled.discard(None)
        self._stirred[flow] = None

    def _set_aside(self, flow, name, is_following, is_chosen):
        runs = flow.runs_of(name)
        has_started = any(run.attempts or run.item is not None for run in runs)
        if is_following or not has_started:
            flow.approved.discard(name)
        for table in (flow.cancelled, flow.stoppable, flow.dropping):
            table.discard(name)
        for run in flow.runs:
            if run.job == name:
                run.is_kept_item = (
                    run.item is not None
                    and not (is_following or is_chosen)
                    and (run in runs or run.is_kept_item)
                )
                if not (run.is_kept_item and run.states == {"succeeded"}):
                    flow.former[run] = self.known[run.id]

    def take_up(self, run):
        """A retry of its flow has come to a run that it had set aside."""
        del run.flow.former[run]
        run.processes, run.is_concluded = [], False
        self.reopen(run)
