"""The engine for one group of jobs in simulated time, with a runner that only pretends.

Every attempt succeeds after its job's usual duration, every `only_if` is met, and every approval
is given at once.
"""

import heapq
import json
import math
import re
from collections import Counter, deque
from collections.abc import Hashable, Mapping, Sequence
from typing import Literal, NamedTuple

from schedd.config.job import Job
from schedd.control.forecast.arrivals import Arrivals
from schedd.control.forecast.scenario import Scenario
from schedd.engine.actions import Order, StartRuns
from schedd.engine.api import Engine
from schedd.engine.events import RangeExtended, RunsClaimed, RunsEnded
from schedd.model import RunRecord
from schedd.runner.protocol import AttemptResult, Start
from schedd.store import lookup
from schedd.store.database import Database
from schedd.store.excerpt import CopiedStore

IDLE = "idle"  # the state of a group that has nothing open, and remembers nothing that matters
_LATEST_SLOT = 5.0  # so long ago, a slot may be one that a running daemon is about to serve
_MOST_WAITING = 64  # in a state that is worth recognising
_PARENTS_A_RUN = 64  # each result that enters a join is compared with those of all its parents
_RUN = re.compile(r"\brun \d+( of )?")
_FLOW = re.compile(r", in flow \d+")


class Event(NamedTuple):
    time: float
    # A run that is "going" began before the forecast, and one that is "stopped" ends early. That of
    # a file of steps has no process, so it has words of its own.
    kind: Literal["start", "going", "end", "stopped", "opens", "is_open", "closes", "skip"]
    job: int  # its place in the group
    cause: str = ""  # why it is skipped or stopped, or what it waited for
    amount: float = 0  # the seconds that it waited, or the number of slots that are skipped
    late: float = 0  # how long ago the first of those slots was

    @property
    def change(self) -> int:
        """In the number of processes."""
        return (self.kind in ("start", "going")) - (self.kind in ("end", "stopped"))


def duration_of(scenario: Scenario, job: Job) -> float:
    """Rounded up to a binary fraction, so that sums are exact and busy intervals soon repeat."""
    seconds = min(scenario.durations.get(job.name, 0.0), job.timeout or math.inf)
    parts = 8 if seconds > 1 else 64
    return max(1, math.ceil(seconds * parts)) / parts


class Simulator:
    """Its database is an empty one in memory, which the caller rolls back afterwards."""

    def __init__(
        self,
        scenario: Scenario,
        names: Sequence[str],
        arrivals: Mapping[str, Arrivals],
        database: Database,
        rests_until: float = 0.0,
    ) -> None:
        """Until `rests_until`, a drain holds every slot, so the engine may see to them all then."""
        self._scenario, self._arrivals, self._database = scenario, arrivals, database
        self._places = {name: place for place, name in enumerate(names)}
        self._jobs = [scenario.jobs[name] for name in names if name in scenario.jobs]
        self._has_flows = any(job.depends_on or job.steps for job in self._jobs)
        self._joins = [job for job in self._jobs if job.depends_on[1:] and not job.step_of]
        self._joined: Counter[str] = Counter()  # by parent, how wide the joins are that it enters
        for job in self._joins:
            self._joined.update(dict.fromkeys(job.depends_on, len(job.depends_on)))
        self._waits = {  # after each run
            job.name: job.timetable.after_run
            for job in self._jobs
            if job.enabled and job.timetable and job.timetable.after_run
        }
        self._rests_until = 0.0 if self._waits else rests_until  # a skip begins the next wait
        self._needs_approval = any(job.approve for job in self._jobs)
        self._events: list[Event] = []
        self._going: dict[int, tuple[RunRecord, float, float]] = {}  # with its start and its end
        self._ends: list[tuple[float, int, int]] = []  # a heap: time, order of starts, run
        self._stopping: list[int] = []
        self._to_check = deque(arrivals)
        self._starts = 0
        self._remembers_until = -math.inf  # a `rate_limit` counts past starts
        self._results = _results(scenario, self._jobs)
        self.now = self.busy_until = scenario.now
        self.effort = 0  # about one for each run or skipped slot
        self._engine = self._restore(names)

    # The present

    def _restore(self, names: Sequence[str]) -> Engine:
        scenario = self._scenario
        self._store = store = CopiedStore(self._database, scenario.present, names)
        stored = [scenario.stored[name] for name in names if name in scenario.stored]
        began = scenario.now if scenario.recover else scenario.now - _LATEST_SLOT
        self._engine = engine = Engine(
            store, scenario.settings, stored, began, began - scenario.booted
        )
        engine.decide_when_due()
        engine.relate([job.name for job in stored if job.is_related], scenario.stored_conflicts)
        for run in filter(lookup.is_running_group, store.active()):
            self._events.append(Event(scenario.now, "is_open", self._places[run.job]))
        engine.subscribe(RunsClaimed, self._on_claimed)
        engine.subscribe(RunsEnded, self._on_ended)
        engine.subscribe(RangeExtended, lambda it: self._note_skip(it.record, it.added))
        # A commit may be newer than the view's time.
        store.clock.seen = min(store.clock.seen, scenario.now)
        if scenario.recover:
            scenario.recover(engine)
            engine.end_downtime()
        self._advance(scenario.now)
        self._adopt_runs()
        for job in stored:
            if job.name not in scenario.jobs:
                engine.undefine(job.name)
            elif job.shared and not scenario.recover:  # other hosts have seen to its past slots
                engine.replan(job.name, self._before_next_slot(job.name, scenario.now))
        changed = [job for job in self._jobs if job != scenario.stored.get(job.name)]
        for job in changed:
            engine.define(job)
        self._pools_changed = bool(changed) or len(stored) != len(self._jobs)
        if self._pools_changed:
            engine.relate([job.name for job in self._jobs if job.is_related], scenario.conflicts)
        for job in self._jobs:
            if job.rate_limit and job.name in scenario.present.rows:
                self._remember_start(job)
        return engine

    def _adopt_runs(self) -> None:
        engine, now = self._engine, self.now
        for number, allocation in list(engine.active.items()):
            run, job = allocation.runs[number], allocation.job
            if lookup.is_armed(run) and run.created > now:
                engine.ended([AttemptResult(number, "unstarted", None, now)])
                continue
            start = min(run.started or now, now) if run.state == "running" else now
            length = duration_of(self._scenario, job) if job and not run.cancel_request else 0.0
            self._events.append(Event(now, "going", self._places[run.job]))
            self._begin(run, start, max(now, start + length))

    # Time

    def run_until(self, end: float, most_effort: float) -> list[Event]:
        """Do all that falls before `end`. If the effort runs out first, `now` is left earlier."""
        engine = self._engine
        while (time := max(self.now, self._next_work())) < end:
            if self.effort >= most_effort and time > self.now:
                end = time
                break
            self.now = self.busy_until = time
            self._advance(time)
            while self._next_end() <= time:
                self._end(heapq.heappop(self._ends)[2])
            engine.tick()
            self._carry_out()
        self.now = end
        events, self._events = self._events, []
        return events

    def rest(self, end: float) -> bool:
        """Go on to `end` if a drain leaves nothing to do before it."""
        is_resting = end <= self._rests_until and end <= self._next_work() and not self._events
        if is_resting:
            self.now = end
        return is_resting

    def _next_work(self) -> float:
        deadline = self._engine.deadline()
        if deadline > self._engine.now:
            deadline = max(deadline, self._rests_until)
        return min(deadline, self._next_end())

    def skip_to(self, time: float) -> None:
        """Pass over an interval that ends in the same `state` as it begins."""
        by, self.now, self.busy_until = time - self.now, time, time
        if not by:
            return
        self._going = {run: (it, a + by, b + by) for run, (it, a, b) in self._going.items()}
        self._ends = [(end + by, order, run) for end, order, run in self._ends]
        self._store.postpone(by)
        self._advance(time)
        for name, arrivals in self._arrivals.items():
            slot = state.next_slot if (state := self._engine.job_state(name)) else None
            if name in self._waits or (slot and slot < time and arrivals.due(slot) < time):
                self._engine.replan(name, self._before_next_slot(name, time))

    def _advance(self, time: float) -> None:
        self._engine.advance(time, time - self._scenario.booted)

    def _before_next_slot(self, name: str, time: float) -> float:
        slot = self._arrivals[name].first_from(time) if name in self._arrivals else None
        return min(math.ceil(time), slot or math.inf) - 1

    def _next_end(self) -> float:
        while self._ends and self._ends[0][2] not in self._going:
            heapq.heappop(self._ends)
        return self._ends[0][0] if self._ends else math.inf

    # The state

    def is_in_step(self) -> bool:
        """Whether the past has ceased to bear on when slots are due, so that `Arrivals` knows."""
        if self._engine.is_drained:
            return False
        # One that was out of step last time is asked first, which spares a large pool a search.
        for _ in range(len(self._to_check)):
            if not self._is_in_step(self._to_check[0]):
                return False
            self._to_check.rotate(-1)
        return True

    def _is_in_step(self, name: str) -> bool:
        state, job = self._engine.job_state(name), self._scenario.jobs[name]
        assert state is not None
        slots = filter(None, (self._arrivals[name].first_from(self.now), state.run_slot))
        if state.next_slot != min(slots, default=None) or state.fixed_after > state.cursor:
            return False
        has_old_turn = (state.next_slot or math.inf) <= self._scenario.now
        return not (job.spread and self._pools_changed and has_old_turn)

    def state(self) -> Hashable | None:
        """All that the group's future depends on besides its slots; None if that is not known."""
        now, places = self.now, self._places
        if self._remembers_until > now or (self._has_flows and self._going):
            return None
        children = (self._engine.job_state(job.name) for job in self._joins)
        if any(it and it.parents_awaited for it in children):
            return None
        waiting = self._store.all_waiting(_MOST_WAITING)
        if not (waiting or self._going or self._waits):
            self.busy_until = max(self.busy_until, self._remembers_until)
            return IDLE
        is_plain = all(row[1:3] == ("schedule", "ready") for row in waiting)
        if (waiting and self._has_flows) or not is_plain or len(waiting) == _MOST_WAITING:
            return None
        if any(run.flow or run.trigger != "schedule" for run, _, _ in self._going.values()):
            return None
        return (
            tuple((places[run.job], end - now) for run, _, end in self._going.values()),
            tuple(
                (places[job], created - now, self._cause_of_wait(job, obstacle))
                for job, _, _, created, obstacle in waiting
            ),
            tuple(self._engine.waiting_order()),
            tuple(map(self._wait_after_run, self._waits)),
        )

    def _wait_after_run(self, name: str) -> Hashable:
        """Its slot is a whole second, so the part of a second that has passed counts too."""
        state = self._engine.job_state(name)
        left = state.run_slot - self.now if state and state.run_slot else None
        return self._waits[name], left, self.now % 1

    # The runner

    def _carry_out(self) -> None:
        engine = self._engine
        engine.take_notices()
        for run in self._store.flows.all_awaiting_approval() if self._needs_approval else ():
            engine.approve(run)
        for action in engine.take_actions():
            if isinstance(action, StartRuns):
                end = self.now + duration_of(self._scenario, action.job)
                for run in action.runs:
                    self._begin(run, self.now, end)
                self._remember_start(action.job)
            elif isinstance(action, Order) and action.kind == "stop":
                assert isinstance(action.payload, list)
                self._stopping += action.payload[0]
        # A real process takes a moment to stop, in which the engine does all else that is due.
        if self._stopping and engine.deadline() > self.now:
            for number in filter(self._going.__contains__, self._stopping):
                self._end(number)
            self._stopping.clear()

    def _remember_start(self, job: Job) -> None:
        if job.rate_limit:
            self._remembers_until = max(self._remembers_until, self.now + job.rate_limit[1])

    def _begin(self, run: RunRecord, start: float, end: float) -> None:
        self._engine.started([Start(run.id, start, 0, 0)])
        self._going[run.id] = run, start, end
        self._starts += 1
        heapq.heappush(self._ends, (end, self._starts, run.id))

    def _end(self, number: int) -> None:
        run, start, _ = self._going.pop(number)
        if run.cancel_request:
            cause = _without_ids(run.cancel_request, "a later run")
            self._events.append(Event(self.now, "stopped", self._places[run.job], cause, 1))
            result = AttemptResult(number, "stopped", start, self.now)
        else:
            self._events.append(Event(self.now, "end", self._places[run.job]))
            value = self._results.get(run.job)
            result = AttemptResult(number, "succeeded", start, self.now, 0, result=value)
        self._engine.ended([result])

    # What the engine announces

    def _on_claimed(self, event: RunsClaimed) -> None:
        job = self._engine.job(event.job)
        assert job is not None
        self.effort += len(event.runs) * (2 if self._has_flows else 1)
        self.effort += len(event.runs) * (self._joined[job.name] // _PARENTS_A_RUN)
        if job.steps:
            self._remember_start(job)
        for run in event.runs:
            # An enqueued run or a retry is meant to wait.
            is_prompt = run.trigger in ("enqueue", "backfill") or run.attempt > 1
            cause = "" if is_prompt else self._cause_of_wait(run.job, run.waited_for)
            since = run.created
            if not is_prompt and self._was_held(run):
                cause, since = "the drain", min(since, run.slot or since)
            waited = self.now - since if cause else 0
            place = self._places[run.job]
            kind: Literal["opens", "start"] = "opens" if job.steps else "start"
            self._events.append(Event(self.now, kind, place, cause if waited else "", waited))

    def _was_held(self, run: RunRecord) -> bool:
        drain = self._scenario.present.drain
        return drain.is_on and run.created < drain.ends

    def _cause_of_wait(self, name: str, first_obstacle: str | None) -> str:
        state = self._engine.job_state(name)
        return _without_ids(first_obstacle or (state.blocked_by if state else ""))

    def _on_ended(self, event: RunsEnded) -> None:
        for run in event.runs:
            if run.flow and run.attempt and run.runner is None:
                self._events.append(Event(self.now, "closes", self._places[run.job]))
            elif run.state in ("skipped", "missed", "cancelled") and not run.attempt:
                self._note_skip(run, run)

    def _note_skip(self, record: RunRecord, slots: RunRecord) -> None:
        self.effort += 1
        cause = _without_ids(record.reason or "")
        if record.reason_code == "paused":
            cause = "paused"
        is_past = slots.count > 1 or record.reason_code in ("drained", "downtime")
        late = self.now - slots.slot if is_past and slots.slot else 0
        place = self._places[record.job]
        self._events.append(Event(self.now, "skip", place, cause, slots.count, late))


def _without_ids(reason: str, other_run: str = "an earlier run") -> str:
    """The engine's words, but for the ids of runs that do not exist."""
    return _RUN.sub(lambda found: "" if found[1] else other_run, _FLOW.sub("", reason))


def _results(scenario: Scenario, jobs: Sequence[Job]) -> dict[str, str]:
    """For each job that a `for_each` takes its items from, a list of the usual length."""
    return {
        job.for_each: json.dumps([None] * scenario.items.get(job.name, 1))
        for job in jobs
        if job.for_each
    }
