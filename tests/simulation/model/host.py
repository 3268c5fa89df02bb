"""What the docs say must happen on one host.

Where they leave a choice, or an accident hides what the daemon knew, the model holds a set of
possible states, and the next report settles which it was.
"""

import math
from collections import defaultdict

from tests.simulation.host import instant
from tests.simulation.model import schedules
from tests.simulation.model.backfills import BackfillRules
from tests.simulation.model.common import (
    ACTS,
    BATCH_SECONDS,
    FAILED,
    OPEN,
    ORPHAN_SECONDS,
    ROUNDING,
    Model,
    rate_of,
)
from tests.simulation.model.drains import DrainRules
from tests.simulation.model.facts import (
    ARMED_AHEAD,
    PATIENCE,
    PROMPT,
    REMINDER,
    Job,
    Run,
    state_after,
)
from tests.simulation.model.files import file_of, group_of, jobs_of
from tests.simulation.model.flows import FlowRules
from tests.simulation.model.heads import HeadRules
from tests.simulation.model.joins import JoinRules
from tests.simulation.model.operations import OperationRules
from tests.simulation.model.reports import ReportRules
from tests.simulation.model.slots import SlotRules
from tests.simulation.model.waits import WaitRules

_LINKING = (
    "schedule",
    "except",
    "holidays",
    "start_at",
    "end_at",
    "timezone",
    "enabled",
    "depends_on",
    "steps",
    "when",
)
_LONGEST_BETWEEN_TRIES = 60


class HostModel(
    SlotRules,
    OperationRules,
    ReportRules,
    HeadRules,
    FlowRules,
    JoinRules,
    BackfillRules,
    WaitRules,
    DrainRules,
    Model,
):
    def __init__(self, world, settings, ignored):
        super().__init__(world, ignored)
        [self.host] = world.hosts
        self.settings = self.settings_file = settings
        self.jobs, self.runs, self.records = {}, {}, {}
        self.is_up, self.is_stalled, self.is_new_boot = True, False, False
        self.down_since, self.unaware_until = math.inf, -math.inf
        self.offset, self.highest_wall = 0.0, self.now
        self.steps_back = []  # (the wall time before, the size)
        self.clock_stepped = self.rate_unsure_until = -math.inf
        self.repeats_from, self.newest_at_step = math.inf, 0
        self.recent = set()  # kinds of accident since the last check with the daemon up
        self.first_attempts = {}
        self.free_since = {}  # (job, trigger) -> since when nothing has been in its way
        self.owed = {}  # (job, what) -> since when
        self.boots_unused, self.booted = set(), self.host.booted
        self.drains = []  # [since, until or None]
        self._open = {}
        self.files_seen = defaultdict(list)  # job -> its keys, as soon as they are noted
        self.tried = set()  # runs
        self.launched, self.heads = set(), {}  # by run and attempt
        self.flows, self._stirred, self.graphs = {}, {}, []
        self._outlines = {}  # flow -> how far it had come when its report was last read
        self.judged = self.relinked = -math.inf
        self.joined, self.used, self._unjudged_joins = {}, {}, []
        self.successes, self.alerts = defaultdict(list), {}

    @property
    def is_working(self):
        return self.is_up and not self.is_stalled and self.now >= self.unaware_until

    def job(self, name):
        if name not in self.jobs:
            self.jobs[name] = Job(name)
        return self.jobs[name]

    def named(self, name):
        return list(self.jobs.values()) if name is None else [self.job(name)]

    def open_runs(self, job=None):
        self._open = {run: None for run in self._open if run.states & OPEN}
        return [run for run in self._open if job in (None, run.job)]

    def add(self, run):
        self.runs[run.id], run.created = run, self.now
        self._open[run] = None
        return run

    def slot_in(self, record):
        return record["slot"] and int(instant(record["slot"]))

    def note(self, host, event, *facts):
        if event == "written" and facts[1]:
            self.files_seen[facts[0]].append(facts[1])
        if event == "enqueued":  # a call that gets no answer takes a moment to find that out
            return self.expect(self.now, ACTS, self.on_enqueued, host, *facts)
        super().note(host, event, *facts)

    def trigger_of(self, process):
        return process.run and self.runs[process.run].trigger

    # As time passes

    def advance(self, until):
        """Nothing changes from `self.now` to `until`."""
        waiting = [run for run in self.open_runs() if "waiting" in run.states]
        for job in self.jobs.values():
            self._follow_slots(job, until, waiting)
            self._follow_waits(job, until)
        if not self.is_working:
            self.free_since = {}
            self.owed = dict.fromkeys(self.owed, until)
            return
        self._check_progress(waiting, until)
        self._owe_warnings(until)
        for (name, what), since in self.owed.items():
            rule = "alerts go out" if " " in what else f"{what} runs appear"
            patience = PATIENCE.get(what.split()[-1], PROMPT)
            self.require(until < since + patience, rule, f"{name} is owed a {what}")

    def _owe_warnings(self, until):
        for process in self.alive if self.clock_stepped < self.began else ():
            job, run = self.job(process.job), self.runs.get(process.run)
            if not (run and job.keys and "warn_after" in job.keys) or job.was_slow:
                continue
            is_plain = not (process.is_condition or "warm" in process.spec or run.accidents)
            is_told = run.trigger != "backfill" and all("notify" in it for it in job.history)
            at = max(self.now, process.began + job.keys["warn_after"])
            if is_plain and is_told and at < until - PROMPT:
                self.owed.setdefault((job.name, "slow message"), at)

    def _check_progress(self, waiting, until):
        before, self.free_since, free = self.free_since, {}, {}
        for run in waiting:
            job, kind = self.job(run.job), (run.job, run.trigger)
            if kind not in free:
                free[kind] = not (self._hold_on(job, run) or job.is_unsure or self._limit_on(run))
            if (
                free[kind]
                and run.states == {"waiting"}
                and not (run.is_testing or self.needs_approval(run) or self._is_key_full(run))
            ):
                since = max(before.get(run, self.now), run.latest, self._rate_surely_allows_at(job))
                self.free_since[run] = min(since, until)
                detail = f"{run} could have started at {self.clock(since)}"
                # A backfill leaves a live slot the capacity that it has taken just ahead.
                patience = PROMPT + (0.25 if run.trigger == "backfill" else 0)
                self.require(until < since + patience, "what may start does start", detail)

    def _hold_on(self, job, run):
        if job.keys is None:
            return "removed"
        if not job.keys["enabled"]:
            return "disabled"
        if self.is_drained:
            return "drained"
        return "paused" if job.is_paused and run.trigger != "manual" else None

    def _limit_on(self, run):
        if self.is_host_full(self.host, self.settings):
            return "max_running"
        return self.full_limit(
            run.job, self.job(run.job).keys, run.trigger, self.alive, self.settings
        )

    def _is_key_full(self, run):
        if not (key := run.options.get("key")):
            return False
        rivals = (self.runs[it.run] for it in self.alive if it.job == run.job and it.run)
        return sum(it.options.get("key") == key for it in rivals) >= run.options.get("per_key", 1)

    def _rate_surely_allows_at(self, job):
        if not (rate := rate_of(job.keys)):
            return -math.inf
        starts = [it.began for it in self.starts_of[job.name]]
        starts = sorted(starts + [it.ends for it in self.tries_of[job.name]])  # each may be one
        latest = starts[-rate[0]] if len(starts) >= rate[0] else -math.inf
        return max(latest, self.rate_unsure_until) + rate[1]

    # Files

    def on_written(self, host, name, keys):
        defined = jobs_of(name, keys) if keys else {}
        self.versions |= {(each, it["version"]): it for each, it in defined.items()}
        for each in [name, *defined, *(it for it in self.jobs if file_of(it) == name)]:
            self.job(each).file = defined.get(each)
        if self.is_up:
            self._read_files()

    def _read_files(self):
        for job in self.jobs.values():
            self._read(job)
        self.note_graph()

    def on_configured(self, host, settings):
        self.settings_file = settings
        if self.is_up:
            self.settings = settings

    def _read(self, job):
        before = {} if job.is_retired else job.keys or {}
        if (job.file or {}) == before:
            return
        if any(before.get(key) != (job.file or {}).get(key) for key in _LINKING):
            self.relinked = self.now
        if job.file is None:
            for flow in self.open_flows():
                flow.stoppable |= {job.name} if not group_of(job.name) else set()
        job.is_retired = job.file is None and group_of(job.name) is not None
        if job.is_retired:  # the flows that began with it keep it
            return
        # A removal takes effect a moment before it is noted.
        job.slots = [it for it in job.slots if job.file or it.time < self.now + self.offset - 0.02]
        self._disturb_slots(job, "edited")
        if job.file is None:
            job.was_cancelled = True
            if "steps" in before:  # a flow may have ended in that moment
                self._doubt_health(job)
            for run in self.open_runs(job.name):
                run.has_lost_its_job = True
                if run.trigger != "enqueue":
                    self._close_waiting(run, "cancelled")
        if job.keys is None and job.history:  # it may have used up its alerts before it left
            job.alerted = self.now
        job.keys, job.changed = job.file, self.now
        job.history += [job.keys] if job.keys else []
        job.lately += [job.keys] if job.keys else []
        job.awaits_recovery = False
        self.owed = {key: since for key, since in self.owed.items() if key[0] != job.name}
        self._expect_boot_run(job, is_new_boot=False)

    def _close_waiting(self, run, state):
        if "waiting" in run.states:
            run.states = run.states - {"waiting"} | {state}
            run.ended = run.ended if run.is_concluded else self.now

    # The daemon and the machine

    def on_went_down(self, host):
        self.is_up, self.down_since = False, min(self.down_since, self.now)
        for slot in (slot for job in self.jobs.values() for slot in job.slots):
            if slot.due_by > self.now - ROUNDING:  # it died while it was deciding
                slot.decided = None
        self.recent.add("downtime")

    def on_stalled(self, host, is_stalled):
        self.is_stalled = is_stalled
        self.recent.add("downtime")

    def on_came_up(self, host):
        self.is_up, self.settings = True, self.settings_file
        for job in self.jobs.values():
            if job.file != job.keys:
                self._doubt_results(job)
        self._read_files()
        for job in self.jobs.values():
            if self.is_new_boot:
                self._expect_boot_run(job, is_new_boot=True)
            if self.is_new_boot and job.keys and job.keys.get("schedule") == "@reboot":
                self.boots_unused.add(job.name)
                if job.keys["enabled"] and not job.keys.keys() & {"start_at", "end_at"}:
                    self.owed[job.name, "boot"] = self.now
        self.is_new_boot, self.down_since = False, math.inf
        if self.repeats_from == math.inf:
            self._expect_repeats()

    def _doubt_results(self, job):
        """Either version of a file may be applied to results from the downtime."""
        for process in self.starts_of[job.name] + self.tries_of[job.name]:
            if self.down_since <= process.ends <= self.now and not process.is_head:
                job.is_unsure, job.is_failing = True, None
                run = self.runs[process.run]
                if process.outcome != "succeeded" and not run.is_cancelled:
                    run.states = run.states | {"waiting", state_after(process)} - {"snoozed"}
                    run.states |= {"skipped"} if process.outcome == "unmet" else set()
                    self._open[run] = None
                    self._doubt_timing(run)

    def _doubt_timing(self, run):
        run.accidents += 1
        run.earliest, run.latest = -math.inf, math.inf

    def on_lost_power(self, host):
        self.is_new_boot, self.booted = True, self.now
        self.on_lost_runners(host)
        for run in self.open_runs():
            if "waiting" in run.states and run.trigger != "enqueue" and run.earliest <= self.now:
                run.states = run.states | {"lost"}  # it may have been claimed
                run.latest = math.inf

    def on_lost_runners(self, host):
        self.recent.add("loss")
        self.rate_unsure_until = max(self.rate_unsure_until, self.now)
        for job in self.jobs.values():
            job.is_unsure, job.is_failing = True, None
        for run in self.open_runs():
            run.accidents += 1

    def on_clock_stepped(self, host, seconds):
        before = self.now + self.offset
        self.offset += seconds
        self.clock_stepped = self.relinked = self.now
        self.recent.add("downtime")
        unseen = 0 if self.is_up else abs(seconds)  # a daemon that is down cannot measure it
        self.rate_unsure_until = max(self.rate_unsure_until, self.now) + unseen
        for job in self.jobs.values():
            if seconds < 0:
                job.slots = [slot for slot in job.slots if slot.time < before + seconds]
            elif job.keys:
                self._add_slots(job, before, before + seconds)
            self._disturb_slots(job, "down")
            self._disturb_slots(job, "stepped")
            for slot in job.slots:
                slot.due_by = slot.time - self.offset + schedules.longest_delay(slot.keys)
        for run in self.open_runs():
            if run.is_delayed_by_wall_time:
                run.latest -= seconds
                run.earliest -= seconds if run.earliest > self.now else 0
            else:
                run.earliest -= max(0, seconds)
                run.latest += unseen
        if seconds < 0:
            self.highest_wall = max(self.highest_wall, before)
            self.steps_back.append((before, -seconds))
            self.repeats_from = math.inf
            if self.is_up:
                self._expect_repeats()

    # Runs that the daemon makes by itself

    def on_record(self, record):
        run = self.runs.get(record["id"]) or self._add_unasked(record)
        if record["flow"] and not run.flow:
            if record["flow"] != run.id:  # whose time may have been rounded the other way
                self.on_record(self.records[record["flow"]])
            self.join_flow(run, record["flow"])

    def on_concluded(self, record):
        """A run of a flow has ended. Whether the flow was right to end it is judged later."""
        run, state = self.runs[record["id"]], record["state"]
        if (
            run.flow
            and run in run.flow.former
            and not (run.processes and run.processes[-1].began > run.flow.retried_at)
        ):
            self.take_up(run)
        if (
            "waiting" in run.states
            and state not in run.states
            and not (run.slot and state == "missed")
        ):
            run.states, run.is_concluded, run.ended = run.states | {state}, True, self.now
            if (finished := instant(record["finished"]) - self.offset) < self.now - ROUNDING:
                run.ended = finished  # before the daemon went down
            if state not in ("skipped", "cancelled"):
                self._doubt_health(self.job(run.job))

    def _doubt_health(self, job):
        job.is_unsure, job.is_failing, job.awaits_recovery = True, None, False

    def _add_unasked(self, record):
        job, trigger = self.job(record["job"]), record["trigger"]
        is_follower = trigger in ("dependency", "backfill")
        slot = None if is_follower else self.slot_in(record)
        run = self.add(Run(record["id"], job.name, trigger, slot))
        run.as_of, run.item = self.slot_in(record), record["item"]
        run.is_tentative = not self.host.is_up and not record["attempt"]
        self.owed.pop((job.name, trigger), None)
        if slot:
            self.check_is_slot(job.name, slot, job.history)
            if job.keys and job.keys["overlap"] == "replace":
                for other in self.open_runs(job.name):  # it may be on its way to the runner
                    if other is not run and "waiting" in other.states:
                        other.states.add("cancelled")
                for flow in self.open_flows():
                    flow.stoppable |= (
                        {job.name} if "steps" in flow.course.plan.get(job.name, ()) else set()
                    )
        elif is_follower and not record["flow"]:  # a round of a join that was not completed
            is_join = any(len(keys["depends_on"]) > 1 for keys in job.history)
            self.require(is_join and record["state"] == "skipped", "no run comes from nowhere", run)
            run.states = {"skipped"}
        elif is_follower:
            self.require(record["flow"] != run.id, "no run comes from nowhere", run)
        elif trigger == "boot":
            self.require(job.name in self.boots_unused, "@reboot runs once a boot", run)
            self.boots_unused.discard(job.name)
            self._time_boot_run(run, job)
        else:
            is_asked_for = trigger == "enqueue" and "unanswered enqueue" in self.recent
            self.require(is_asked_for, "no run comes from nowhere", run)
            run.data = self._unanswered.pop(0)
        if "loss" in self.recent and trigger != "enqueue":
            run.states.add("lost")
            self._doubt_timing(run)
        is_unrun = record["state"] in ("skipped", "missed") and not (
            is_follower or run.id in self.tried
        )
        if is_unrun and (slot or job.is_paused or job.is_unsure):
            run.states, run.ended = {record["state"]}, self.now  # it is judged with its slots
        if job.was_cancelled:
            run.states.add("cancelled")
        return run

    # Attempts

    def on_run_once(self, process):
        """It is judged by its file, which a daemon that is down has yet to read."""
        keys = self.keys_of(process)
        limit = self.full_limit(process.job, keys, "manual", self.alive, self.settings_file)
        self.require(not limit, limit, f"a run-once of {process.job}")

    def on_start(self, process):
        what, job, run = self.describe(process), self.job(process.job), self.runs.get(process.run)
        self.require(run, "every attempt is in the history", what)
        if run.flow and run in run.flow.former:
            self.take_up(run)
        self.require(process.slot == run.as_of, "a run has its flow's slot", what)
        if not (run.flow or process.is_head):
            self.check_previous_slot(process, self.upstream(job.name))
            self.require(process.data == run.data, "a run has its own data", what)
        if not run.is_testing:
            self._check_start(process, job, run, what)
        run.is_testing, run.is_tentative = process.is_condition, False
        run.states = {"waiting"} if process.is_condition else {"running"}
        run.is_delayed_by_wall_time = run.is_concluded = False
        run.processes.append(process)
        run.attempts += [] if process.is_condition else [process]
        self._open[run] = None
        if process.is_head:
            self.require(run.flow, "a step is told its flow", what)
            self.give_steps(run.flow, job.name)

    def _check_start(self, process, job, run, what):
        if run.slot:
            self._check_slot(process, what)
        self._check_wait(process, job, run)
        self.require(not self.is_stopped(run), "a cancelled flow starts nothing", what)
        self.require("waiting" in run.states, "only a waiting run starts", f"{what}: {run.states}")
        hold = self._hold_on(job, run)
        if hold == "paused" and (job.is_unsure or self.now < job.paused_by_failure + ARMED_AHEAD):
            hold = None
        if hold == "drained" and "warm" in process.spec:
            hold = hold if self.now > self.drains[-1][0] + BATCH_SECONDS else None
        self.require(not hold, f"a {hold} job starts nothing", what)
        if process.is_head:
            self.require("steps" in job.keys, "a run starts as its file says", what)
        elif not group_of(job.name):  # a step is judged with its flow
            self.require(self.keys_of(process) is job.keys, "a run starts as its file says", what)
        if not process.is_head:
            is_right = process.is_condition == ("only_if" in self.keys_of(process))
            self.require(is_right, "only_if goes first", what)
        self.require(self.now >= run.earliest - ROUNDING, "a delay holds", what)
        self.require(not self._is_key_full(run), "per_key", what)
        if job.keys:
            is_over = not process.is_head and self.exceeds_host(process, self.settings)
            self.require(not is_over, "max_running", what)
            limit = self.full_limit(run.job, job.keys, run.trigger, self.alive, self.settings)
            self.require(not limit, limit, what)
            counted = [it for it in self.starts_of[job.name] if it.began > self.clock_stepped]
            counted = [it for it in counted if it.outcome != "snoozed"]  # which is no attempt
            allowed = self.rate_allows_at(job.keys, counted)
            self.require(self.now >= allowed - ROUNDING, "rate_limit", what)
        if run.trigger in ("enqueue", "backfill") and "warm" not in process.spec:
            self._check_order(run, what)
        run.has_lost_its_job = False

    def _check_order(self, run, what):
        def rank(run):
            if run.trigger == "enqueue":
                return 2, -run.priority, run.id
            return (int(run.trigger == "backfill"),)

        for other in self.open_runs(run.job):
            is_ready = (
                other in self.free_since and max(other.latest, other.created) < self.now - ROUNDING
            )
            is_missed = self.records.get(other.id, {}).get("state") in ("missed", "skipped")
            if (
                is_ready
                and other.states == {"waiting"}
                and not is_missed
                and rank(run) > rank(other)
            ):
                heads = (it for it in self.heads.values() if it.run == other.id)  # of one instant
                self.require(
                    any(it.began == self.now for it in heads),
                    "order",
                    f"{what} went before {other}",
                )

    def on_unwatched_end(self, process):
        if self.is_up:
            self.unaware_until = self.now + ORPHAN_SECONDS
            self.recent.add("downtime")

    def on_end(self, process):
        job, run = self.job(process.job), self.runs[process.run]
        state, keys = state_after(process), job.keys or self.keys_of(process)
        may_be_replaced = any(it["overlap"] == "replace" for it in self._in_force_during(process))
        if group := group_of(job.name):
            may_be_replaced = any(it["overlap"] == "replace" for it in self.job(group).history)
        may_be_replaced |= bool(run.flow and file_of(job.name) in run.flow.stoppable)
        own_retries = run.options.get(
            "retries", keys["retries"]
        )  # within the file's, if it has any
        keys = keys | run.options | {"retries": min(own_retries, keys["retries"] or own_retries)}
        if process.is_condition and state == "succeeded":
            return
        run.is_testing, run.ended, wait_until = False, self.now, run.wait_until
        run.wait_until = math.inf
        if process.is_condition and process.outcome != "unmet":
            run.attempts.append(process)
        if state == "succeeded":
            run.states = {state}
            self.successes[job.name].append(process)
            job.good_slots |= set() if run.flow else {run.as_of}
        elif state == "snoozed":  # it uses no attempt, and is no failure
            run.attempts.pop()
            run.earliest = self.now + process.result
            run.latest = (
                run.earliest if self.is_working or self.clock_stepped < process.began else math.inf
            )
            run.states = {"cancelled" if run.is_cancelled else "waiting"}
            run.states |= {"cancelled"} if may_be_replaced else set()
        elif process.is_condition and state == "lost":  # the job itself has yet to start
            run.attempts.pop()
            self._doubt_timing(run)
            run.states = (
                {"waiting", "lost", "cancelled"}
                if run.is_cancelled or may_be_replaced
                else {"waiting", "lost"}
            )
        elif process.outcome == "unmet":
            run.states = self._states_after_unmet(run, keys, wait_until)
            run.states |= {"cancelled"} if may_be_replaced or not job.keys else set()
        elif state == "cancelled" or run.is_cancelled:
            is_wanted = run.is_cancelled or may_be_replaced
            self.require(is_wanted, "a run is stopped only on request", self.describe(process))
            run.states = {state, "cancelled"}
        else:
            run.states = self._states_after_failure(run, keys, state)
            is_final = process.outcome == "failed" and process.exit_code in keys.get(
                "no_retry_codes", ()
            )
            if (
                is_final
                or process.outcome == "bad_result"
                or (state == "failed" and process.exception)
            ):
                run.states = {state} if job.keys else run.states | {state}
            if state == "lost" and "timeout" in process.spec | keys:
                run.states |= {"timed_out", "waiting"}
            if state != "failed" and may_be_replaced:
                run.states.add("cancelled")
        if run.has_lost_its_job and run.trigger != "enqueue":
            self._close_waiting(run, "cancelled")
        self._open[run] = None
        self._follow_result(job, run)

    def _in_force_during(self, process):
        history = self.job(process.job).history
        return history[history.index(self.keys_of(process)) :]

    def _states_after_unmet(self, run, keys, wait_until):
        if run.is_cancelled:
            return {"cancelled"}
        if "wait_up_to" not in keys:  # a skip must not hide an attempt that failed
            return (
                {"failed", "skipped"}
                if run.accidents
                else {"failed" if run.retries_used else "skipped"}
            )
        run.wait_until = min(wait_until, self.now + keys["wait_up_to"])
        run.earliest, run.latest = -math.inf, min(self.now + _LONGEST_BETWEEN_TRIES, run.wait_until)
        if (
            run.accidents
            or self.clock_stepped > self.began
            or abs(self.now - wait_until) < ROUNDING
        ):
            run.latest = math.inf
            return {"waiting", "failed"}
        return {"failed" if self.now > wait_until else "waiting"}

    def _states_after_failure(self, run, keys, state):
        if state == "lost" and run.trigger == "enqueue":
            run.earliest = -math.inf
            run.latest = self.now if run.accidents <= 1 else math.inf
            return {"waiting"} if run.accidents <= 1 else {"waiting", "lost"}
        is_sure = not run.accidents and self.job(run.job).keys is not None
        if run.retries_used >= keys["retries"]:
            return {state} if self.job(run.job).keys else {state, "cancelled"}
        delay = keys["retry_delay"] * keys["retry_backoff"] ** run.retries_used
        run.retries_used += 1
        run.earliest = self.now + min(delay, keys["retry_max_delay"])
        is_timed = self.is_working or self.clock_stepped < run.attempts[-1].began
        run.latest = run.earliest if is_sure and is_timed else math.inf
        if state == "lost":
            run.earliest = -math.inf
        return {"waiting"} if is_sure else {"waiting", state}

    def _follow_result(self, job, run):
        """What the end of a run means for its job, and for alerts."""
        if run.states == {"waiting"} or run.trigger == "backfill":
            return
        for step in job.keys.get("steps", ()) if job.keys and "succeeded" in run.states else ():
            self.job(step).is_failing = None  # the success of its file ends a step's trouble
        if run.item is not None:  # the items count once, together
            return self._doubt_health(job)
        is_sure = len(run.states) == 1 and job.keys is not None and job.keys is job.file
        is_sure &= self.now >= self.unaware_until  # or an earlier end may be seen after this one
        if not is_sure:
            job.is_unsure, job.is_failing, job.awaits_recovery = True, None, False
            job.succeeded = self.now if "succeeded" in run.states else job.succeeded
        elif run.states == {"succeeded"}:
            job.failures, job.is_failing, job.succeeded = 0, False, self.now
            self._owe_alert(job, "success")
            if job.awaits_recovery:
                self._owe_alert(job, "recovery")
            job.awaits_recovery = False
        elif run.states <= FAILED:
            job.failures, job.is_failing = job.failures + 1, True
            most = job.keys.get("pause_after_failures", math.inf)
            is_enough = job.failures >= min(job.keys.get("alert_after", 1), most)
            run.is_tolerated = not (is_enough or job.is_unsure or run.is_reopened or run.flow)
            is_sure = is_enough and not (job.is_unsure and "alert_after" in job.keys)
            if is_sure and self.now > job.alerted + REMINDER and self.clock_stepped < self.began:
                self._owe_alert(job, "failure")
            if (not job.is_paused or job.is_paused_with_all) and job.failures >= most:
                job.is_paused, job.paused_by_failure = True, self.now
                job.is_paused_with_all = False
                job.is_unsure |= not self.is_working

    def _owe_alert(self, job, event):
        if "notify" in job.keys and event in job.keys["notify_on"]:
            self.owed.setdefault((job.name, f"{event} message"), self.now)
        if "ping" in job.keys and event != "recovery":
            self.owed.setdefault((job.name, "result ping"), self.now)

    def on_delivery(self, process):
        self.counts["deliveries"] += 1
        is_ping = process.job == "@ping"
        told = process.data if is_ping else process.data.get("message") if process.data else None
        self.require(told, "built-in jobs run only to deliver", self.describe(process))
        if told and not is_ping and process.attempt == 1:
            self._check_message(told, process)
        for name, _ in (told.get("jobs") or [(told["job"], "")]) if told else ():
            job, event = self.job(name), told["event"]
            if event != "start":
                self.owed.pop((job.name, "result ping" if is_ping else f"{event} message"), None)
            job.was_slow |= event == "slow"
            if event == "failure" and not is_ping:
                # The message may be of trouble that has ended while it waited.
                is_current = job.succeeded < instant(told["time"]) - self.offset
                job.alerted, job.awaits_recovery = self.now, bool(job.is_failing and is_current)

    def _check_message(self, told, process):
        run, what = self.runs.get(told["run_id"]), f"{told['event']}: {told['reason']}"
        if run is None or told["event"] in ("overdue", "approval"):
            return
        self.require(run.trigger != "backfill", "a backfill sends no alerts", what)
        job = self.job(run.job)
        if told["event"] == "slow" and self.clock_stepped < self.began and not run.accidents:
            least = min(keys.get("warn_after", math.inf) for keys in job.history)
            is_slow = any(
                min(it.ends, self.now) - it.began >= least - ROUNDING for it in run.processes
            )
            self.require(is_slow or run.flow, "only a slow run is told as such", what)
        if told["event"] == "failure" and told["reason"].startswith("run ") and not run.is_reopened:
            is_early = run.is_tolerated and job.changed < run.ended
            self.require(not is_early, "alert_after holds an alert back", what)
        if run.flow and told["event"] == "failure":
            key = run, told["attempt"], run.flow.retried_at, told["reason"]
            first = self.alerts.setdefault(key, process.run)
            is_edited = self.job(run.job).changed > run.created  # a new channel is told anew
            self.require(first == process.run or is_edited, "a failed flow sends one alert", what)
