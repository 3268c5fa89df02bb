"""The engine as other packages see it: commands go in, and events and actions come out.

A caller sets the time with `advance`, gives its commands, calls `tick`, commits the store, and only
then carries out `take_actions`. If the commit fails it builds another engine from the store.
"""

import math
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal, TypeVar

from schedd.config import one_off
from schedd.config.job import Job
from schedd.config.limits import HOST
from schedd.config.settings import Settings
from schedd.engine import (
    admission,
    after_run,
    backfill,
    backlog,
    capacity,
    clock,
    downtime,
    draining,
    eventlog,
    health,
    imports,
    launches,
    outcomes,
    per_key,
    plans,
    recovery,
    registry,
    run_once,
    slots,
    slow,
    steering,
    timing,
)
from schedd.engine.actions import Action, FlowCopy, Notice, Reported, Request, Retry, RunContext
from schedd.engine.coordinator import Coordinator, Limit
from schedd.engine.events import (
    GroupStopped,
    JobCancelled,
    JobChanged,
    JobPaused,
    JobResumed,
    Origin,
    RangeExtended,
    RunsClaimed,
    RunsEnded,
    RunsStarted,
    RunsWaiting,
)
from schedd.engine.flows import context, handover, joins, listeners, progress, retries, sources
from schedd.engine.flows.loaded import LoadedFlow
from schedd.engine.flows.rules import overall
from schedd.engine.state import Allocation, EngineState
from schedd.engine.steering import CANCELLED, Cancelled
from schedd.engine.storage import Storage
from schedd.lifecycle import FINAL
from schedd.model import ONE_OFF, Flow, JobState, RunRecord, Step, runs_elsewhere
from schedd.runner.protocol import AttemptResult, Snapshot, Start

if TYPE_CHECKING:
    from schedd.schedule import Schedule

__all__ = ["CANCELLED", "Allocation", "Cancelled", "Engine", "overall"]

E = TypeVar("E")

# Of each kind of work in one tick, so that many jobs at once never hold up the caller's loop.
_STEPS = 200

# In this order: a pause follows from the count of failures that `health` keeps.
_LISTENERS: dict[type, tuple[Callable[..., None], ...]] = {
    RunsClaimed: (listeners.on_claimed, after_run.on_activity),
    RunsWaiting: (after_run.on_activity,),
    RunsStarted: (eventlog.on_started, health.on_started, slow.on_started),
    RunsEnded: (
        eventlog.on_ended,
        health.on_ended,
        steering.pause_after_failures,
        listeners.on_ended,
        backfill.on_ended,
        per_key.on_ended,
        after_run.on_ended,
    ),
    JobChanged: (joins.on_job_changed,),
    GroupStopped: (listeners.on_group_stopped,),
    JobCancelled: (listeners.on_job_cancelled,),
    RangeExtended: (health.on_extended,),
    JobPaused: (eventlog.on_paused,),
    JobResumed: (eventlog.on_resumed,),
}


class Engine:
    """The records that it returns are for reading: only its commands change them."""

    def __init__(
        self,
        store: Storage,
        settings: Settings,
        jobs: Iterable[Job],
        now: float,
        monotonic: float,
        coordinator: Coordinator | None = None,
    ) -> None:
        """Restore the last commit. A daemon then calls `end_downtime`; other callers do not."""
        state = EngineState(store, settings, coordinator or Coordinator(), now, monotonic, now)
        self._state = state
        self._notices: list[Notice] = []
        for kind, functions in _LISTENERS.items():
            state.listeners[kind] = [partial(listener, state) for listener in functions]
        self.subscribe(Notice, self._notices.append)
        recovery.restore(state, jobs)

    def subscribe(self, kind: type[E], listener: Callable[[E], None]) -> None:
        self._state.listeners.setdefault(kind, []).append(listener)

    # Time

    @property
    def now(self) -> float:
        return self._state.now

    @property
    def monotonic(self) -> float:
        return self._state.monotonic

    def end_downtime(self) -> None:
        recovery.end_downtime(self._state)

    def advance(self, now: float, monotonic: float) -> None:
        clock.advance(self._state, now, monotonic)

    def tick(self) -> None:
        """Do what is due: advance flows, start waiting runs, serve slots and check health."""
        state = self._state
        draining.end_if_due(state)
        # Waiting runs go first: they asked for capacity before any slot that is due now.
        self.advance_flows()
        backlog.dispatch(state, _STEPS)
        timing.recount(state)
        slots.serve(state, _STEPS)
        if state.changed_flows:  # so that a flow's first steps start with the same commit
            self.advance_flows()
            backlog.dispatch(state, _STEPS)
        timing.recount(state)
        self.check_health(_STEPS)

    def advance_flows(self, most_flows: int = _STEPS) -> None:
        """Decide what follows from the runs that have ended. It starts nothing."""
        if self._state.changed_flows:
            progress.advance(self._state, most_flows)
        if self._state.changed_backfills:
            backfill.advance(self._state)

    def check_health(self, most_jobs: int) -> None:
        """Notice overdue jobs and slow runs, and send alerts that were held back."""
        state = self._state
        draining.end_if_due(state)
        for name in state.health_checks.pop(state.now, most_jobs):
            health.check(state, state.jobs[name])
        for name in state.warnings.pop(state.now, most_jobs):
            slow.check(state, state.jobs[name])

    def deadline(self) -> float:
        """The wall time of the next tick: infinity if only a command can bring work."""
        state = self._state
        has_changes = state.changed_flows or state.changed_backfills or state.recounts
        if state.ready or state.freed or has_changes:
            return state.now
        timers = state.deciding.first(), state.delays.first(), state.health_checks.first()
        others = state.warnings.first(), state.store.drain.ends
        return min(slots.arming_time(state), *timers, *others)

    # Effects

    def take_actions(self) -> list[Action]:
        """What to carry out, once the store is committed."""
        actions, self._state.actions = self._state.actions, []
        return actions

    def take_notices(self) -> list[Notice]:
        """What to queue for delivery, before the store is committed."""
        notices = self._notices.copy()
        self._notices.clear()
        return notices

    def notify(self, notice: Notice) -> None:
        self._state.emit(notice)

    def log(self, level: Literal["info", "warning", "error"], event: str, **fields: object) -> None:
        self._state.log(level, event, **fields)

    # Jobs and settings

    @property
    def settings(self) -> Settings:
        return self._state.settings

    def configure(self, settings: Settings) -> None:
        state, old = self._state, self.settings
        if (settings.max_running, settings.locks) != (old.max_running, old.locks):
            self.disarm_all()  # a slot that was armed within the old limits is decided anew
        state.settings = settings
        if ONE_OFF in state.jobs:
            self.define(one_off.built_in_job(settings))
        state.freed.update(dict.fromkeys(state.waiters))  # a limit may have been raised

    def define(self, job: Job) -> None:
        registry.define(self._state, job)

    def undefine(self, name: str) -> None:
        registry.undefine(self._state, name)

    def relate(self, related: Collection[str], conflicted: Collection[str]) -> None:
        registry.relate(self._state, related, conflicted)

    def job_names(self) -> Collection[str]:
        return self._state.jobs.keys()

    def job(self, name: str) -> Job | None:
        """The definition that is in force."""
        entry = self._state.jobs.get(name)
        return entry.job if entry else None

    def job_state(self, name: str) -> JobState | None:
        """The job's state, which outlasts its definition."""
        return self._state.state_of(name)

    def troubled(self) -> Collection[str]:
        """The jobs that are failing or overdue."""
        return self._state.troubled

    def forget(self, name: str) -> None:
        """Drop from memory the state of a removed job, which the caller deletes from the store."""
        self._state.inactive.pop(name, None)

    # Requests

    def check(self, request: Request) -> None:
        """Raise what `submit` would."""
        admission.check(self._state, request)

    def submit(
        self, request: Request, items: Sequence[str | None] = (None,), first_id: int | None = None
    ) -> RunRecord:
        """Ask for a run for each item of data. `first_id` is for ids that were reserved before."""
        return admission.submit(self._state, request, items, first_id)

    def join_equal(self, request: Request, data: str | None) -> RunRecord | None:
        return admission.join_equal(self._state, request, data)

    def reschedule(self, run: RunRecord, due: float) -> None:
        admission.reschedule(self._state, run, due)

    def close_after_restore(self, alive: Collection[int], reason: str) -> None:
        """Record as lost what may have run since the backup, apart from `alive` runs."""
        retries.abandon_all(self._state)
        recovery.close_after_restore(self._state, alive, reason)

    def start_boot_jobs(self) -> None:
        recovery.start_boot_jobs(self._state)

    def pause(
        self, name: str, reason: str, origin: Origin = "host", has_note: bool = False
    ) -> bool:
        """Pause a job. Returns False if it was paused already; a note still updates the reason."""
        return steering.pause(self._state, name, reason, origin, has_note)

    def resume(self, name: str, origin: Origin = "host") -> bool:
        """Resume a job. Returns False if it was not paused."""
        return steering.resume(self._state, name, origin)

    @property
    def is_drained(self) -> bool:
        return self._state.store.drain.is_on

    def drain(self, until: float | None = None) -> bool:
        """Start nothing more here. Returns False if the host was drained already."""
        return draining.drain(self._state, until)

    def undrain(self) -> bool:
        """Returns False if the host was not drained."""
        return draining.undrain(self._state)

    def cancel_run(
        self, run: RunRecord, reason: str = CANCELLED, origin: Origin = "host"
    ) -> Cancelled:
        """Cancel a run or, if it has ended and is the first of a flow, what follows from it.

        The result leaves out the steps' runs, which are stopped as their flow goes on.
        """
        if (run.state in FINAL or runs_elsewhere(run)) and retries.cancel_flow(self._state, run):
            return Cancelled(0, [])
        return steering.cancel_run(self._state, run, reason, origin)

    def cancel_job(
        self,
        name: str,
        created_by: float = math.inf,
        origin: Origin = "host",
        reason: str = CANCELLED,
    ) -> Generator[None, None, Cancelled]:
        """Cancel a job's open runs, yielding between batches."""
        return steering.cancel_job(self._state, name, created_by, origin, reason)

    def retry_run(self, run: RunRecord, retry: Retry) -> None:
        """Retry a run or, if it belongs to a flow, the unfinished steps of that flow."""
        retries.retry_run(self._state, run, retry)

    def retry_job(self, name: str, retry: Retry) -> Iterator[None]:
        """Retry every failed enqueued run, and the newest other one unless a newer succeeded."""
        return retries.retry_job(self._state, name, retry)

    def hold(self, name: str, lock: str | None) -> Allocation:
        """Take capacity for a `run-once`, even past the limits. `obstacle_to` checks those."""
        return run_once.hold(self._state, name, lock)

    def is_settled(self, held: Allocation) -> bool:
        return run_once.is_settled(self._state, held)

    def obstacle_to(self, held: Allocation, concurrency: int) -> str | None:
        return run_once.obstacle_to(self._state, held, concurrency)

    def release_hold(self, held: Allocation) -> None:
        capacity.release(self._state, held)

    # Flows

    def approve(self, run: RunRecord) -> list[RunRecord]:
        """Approve a step's run or, given a flow's first run, all that await it in the flow."""
        return progress.approve(self._state, run)

    def backfill(
        self, name: str, slots: Sequence[int], parallel: int, first_id: int, by: str | None = None
    ) -> None:
        """Ask for a run for each of these past slots. The ids were reserved before."""
        backfill.add(self._state, name, slots, parallel, first_id, by)

    def scheduled_above(self, name: str) -> list[Job]:
        """The scheduled jobs whose slots this one works on, the least frequent first."""
        return sources.scheduled_above(self._state, name)

    def deciding_step(self, flow: Flow) -> Step | None:
        """The step that gave a flow the state in which it has ended."""
        return progress.outcome(LoadedFlow(self._state, flow))[1]

    def context(self, job: Job, run: RunRecord) -> RunContext:
        return context.of_run(self._state, job, run)

    def inputs(self, flow: Flow, name: str) -> Iterator[str]:
        """The JSON text of the inputs that a job has in a flow, in pieces."""
        return context.inputs(self._state, flow, name)

    # For a coordinator: flows

    def settle_join(self, child: str, state: str, parents: list[str]) -> None:
        """Adopt the cluster's state of the child's join. The arguments are as in `swap_join`."""
        joins.agree(self._state, child, state, parents)

    def wake_flow(self, flow: int) -> None:
        self._state.changed_flows[flow] = None

    def take_over_flow(self, copy: FlowCopy, reason: str) -> None:
        handover.take_over(self._state, copy, reason)

    def stop_in_flow(self, flow: Flow, name: str) -> None:
        handover.stop(self._state, flow, name)

    def give_up_flow(self, flow: Flow, reason: str) -> None:
        handover.give_up(self._state, flow, reason)

    def follow(self, run: RunRecord, children: list[str]) -> None:
        handover.follow(self._state, run, children)

    def leave_out(self, run: RunRecord, reason: str) -> None:
        handover.leave_out(self._state, run, reason)

    def supersede(self, name: str, begun: float) -> None:
        handover.supersede(self._state, name, begun)

    # Runners

    @property
    def runner(self) -> str:
        """The runner that takes new work; empty while there is none."""
        return self._state.runner

    def use_runner(self, runner: str) -> None:
        self._state.runner = runner

    @property
    def active(self) -> Mapping[int, Allocation]:
        """For each run that a runner has, its allocation."""
        return self._state.allocations

    def started(self, starts: Iterable[Start]) -> None:
        outcomes.started(self._state, starts)

    def ended(self, results: Iterable[AttemptResult]) -> None:
        outcomes.ended(self._state, results)

    def lost(self, run: int, reason: str | None = None) -> None:
        outcomes.lost(self._state, run, reason or recovery.LOST)

    def reconcile(
        self,
        runner: str,
        snapshot: Snapshot,
        *,
        is_final: bool = True,
        lost_reason: str | None = None,
    ) -> None:
        reason = lost_reason or recovery.LOST
        recovery.reconcile(self._state, runner, snapshot, is_final=is_final, lost_reason=reason)

    def disarm_all(self) -> None:
        for allocation in dict.fromkeys(self._state.allocations.values()):
            launches.disarm(self._state, allocation)

    # For a forecast

    def decide_when_due(self) -> None:
        """Arm no slot ahead of its time. That changes no result, only how prompt a start is."""
        self._state.arms_ahead = False

    def waiting_order(self) -> list[tuple[str, ...]]:
        """Each resource that is waited for, followed by its waiting jobs in order."""
        return sorted((*resource, *line) for resource, line in self._state.waiters.items() if line)

    # For a coordinator: what it needs to know

    def allocations(self) -> Collection[Allocation]:
        """All that holds capacity, a `run-once` included."""
        held = self._state.holders
        return [each for (kind, _), line in held.items() if kind == "job" for each in line]

    def going(self, run: int) -> RunRecord | None:
        """The run, if it has been claimed and has not ended. That of a file of steps counts."""
        allocation = self._state.allocations.get(run) or self._state.groups.get(run)
        return allocation.runs[run] if allocation else None

    def limits(self, job: Job) -> list[Limit]:
        return capacity.limits(self._state, job)

    def spare_processes(self) -> int:
        """How far the host is from `max_running`."""
        return self.settings.max_running - len(capacity.holders(self._state, HOST))

    def startable_count(self, name: str) -> int:
        """How many enqueued runs the job could start now, in one process."""
        return backlog.startable_count(self._state, self._state.jobs[name])

    def waiting_slots(self, name: str) -> int:
        """How many of the job's slots wait here. 0 in a drain, so as not to block other hosts."""
        state, entry = self._state, None if self.is_drained else self._state.jobs.get(name)
        kinds = capacity.waiting_slots, capacity.slots_awaiting_condition
        return sum(len(slots_of(state, entry)) for slots_of in kinds) if entry else 0

    def children(self, name: str) -> list[Job]:
        """The jobs for which this one's results count."""
        return plans.children_of(self._state, name)

    def timetable(self, name: str) -> "Schedule | None":
        """The schedule by which the job's slots fall, if it is in force and enabled."""
        entry = self._state.jobs.get(name)
        return timing.timetable(entry) if entry else None

    # For a coordinator: its answers

    def wake(self, name: str, at: float | None = None) -> None:
        """Have the job's waiting runs looked at again, now or at a later time."""
        state = self._state
        if at is not None:
            state.delays.bring_forward(name, at)
        elif (entry := state.jobs.get(name)) and entry.has_waiting:
            state.mark_ready(name)

    def replan(self, name: str, accounted_until: float = 0.0) -> None:
        """Look again at the job's next slot, passing over those that others account for."""
        entry = self._state.jobs[name]
        timing.advance_cursor(entry.state, accounted_until)
        timing.plan(self._state, entry)

    def miss_slots(self, name: str, until: float, reason: str) -> None:
        """Record the job's slots up to this time as missed, whatever its `catch_up` says."""
        downtime.account(self._state, self._state.jobs[name], until, "downtime", reason)
        self.replan(name)

    def expire_waiting(self, name: str, down_since: float) -> None:
        downtime.expire_waiting(self._state, self._state.jobs[name], down_since)

    def stop_oldest(self, name: str, reason: str) -> None:
        launches.stop_oldest(self._state, name, reason)

    def import_runs(self, reports: Sequence[Reported], origin: Origin) -> None:
        imports.import_runs(self._state, reports, origin)

    def import_skipped(self, report: Reported, origin: Origin) -> None:
        imports.import_skipped(self._state, report, origin)

    def give_up(
        self, run: RunRecord, event: Literal["lose", "skip"], reason: str, origin: Origin
    ) -> None:
        """End a waiting run of which the other hosts will report no result."""
        imports.give_up(self._state, run, event, reason, origin)
