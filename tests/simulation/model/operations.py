"""What each operation must answer, and what it does to runs and jobs."""

import math

from schedd import NoAnswer, ScheddError
from tests.simulation.model import schedules
from tests.simulation.model.common import (
    EQUAL,
    FAILED,
    OPEN,
)
from tests.simulation.model.facts import (
    Run,
)


class OperationRules:
    """A part of HostModel."""

    def _check_refusal(self, reply, should_refuse, what):
        is_refused = isinstance(reply, ScheddError)
        if should_refuse is not None:
            self.require(is_refused == should_refuse, "refusals", f"{what} answered {reply!r}")
        return is_refused

    def on_enqueued(self, host, name, items, options, reply):
        if isinstance(reply, NoAnswer):
            self.recent.add("unanswered enqueue")
            self._unanswered = list(items)
            added = [it for it in self.records.values() if it["id"] not in self.runs]
            count = sum(record["trigger"] == "enqueue" for record in added)
            self.require(count in (0, len(items)), "all or none", f"{count} runs were added")
            return
        if self._check_refusal(
            reply, self.job(name).keys is None or ":" in name, f"enqueue {name}"
        ):
            return
        if items == [EQUAL] and self._meets_its_equal(name, options, reply):
            return
        holder = self._holder_of(name, options.get("id"))
        detail = f"enqueue {name} answered {reply}, and the key's run is {holder}"
        self.require(reply == holder.id if holder else reply not in self.runs, "keys", detail)
        for run_id in range(reply, reply + len(items)) if reply not in self.runs else ():
            run = self.add(Run(run_id, name, "enqueue", None, options.get("priority", 0)))
            run.key, run.is_delayed_by_wall_time = (
                options.get("id"),
                bool(options.keys() & {"delay", "debounce"}),
            )
            run.data, run.options = items[run_id - reply], options
            run.earliest = run.latest = self.now + options.get(
                "delay", options.get("debounce", -math.inf)
            )

    def _meets_its_equal(self, name, options, reply):
        equal = [
            run for run in self.open_runs(name) if run.data == EQUAL and "waiting" in run.states
        ]
        run, rule = self.runs.get(reply), "equal runs"
        if run is None:
            is_claimed = any("worker" in keys for keys in self.job(name).history)
            waiting = [it.id for it in equal if not (it.is_testing or it.is_reopened or is_claimed)]
            self.require(not waiting, rule, f"run {reply} was added while {waiting} waited")
            return False
        self.require(run in equal, rule, f"{run} stood for a new one")
        if "debounce" in options:
            due = self.now + options["debounce"]
            run.earliest, run.latest = max(run.earliest, due), max(run.latest, due)
            run.accidents += bool(run.attempts) and self.clock_stepped > self.began
            run.is_delayed_by_wall_time = not run.processes
        return True

    def _holder_of(self, name, key):
        runs = (run for run in self.runs.values() if key and (run.job, run.key) == (name, key))
        return next((run for run in runs if run.states != {"cancelled"}), None)

    def on_triggered(self, host, name, slot, data, reply):
        keys = None if name.startswith("@") or ":" in name else self.job(name).keys
        should_refuse = not (keys and keys["enabled"])
        if slot and not should_refuse and not schedules.is_slot(keys, slot):
            is_timed = keys.get("schedule", "@reboot") not in ("@reboot", *schedules.WAITS)
            should_refuse = is_timed or (
                None if keys["depends_on"] or "schedule" in keys else False
            )
        if not self._check_refusal(reply, should_refuse, f"trigger {name}") and keys:
            self.add(Run(reply, name, "manual", as_of=slot, data=data))

    def on_paused(self, host, name, reply):
        for job in self.named(name):
            if job.file:
                self._check_refusal(reply, False, f"pause {name}")
                job.is_paused_with_all = not name and (job.is_paused_with_all or not job.is_paused)
                job.is_paused, job.paused_by_failure = True, -math.inf
            elif job.keys:  # its file has gone, and no daemon has seen that
                job.is_unsure = True

    def on_resumed(self, host, name, reply):
        for job in self.named(name):
            if job.is_retired:
                job.is_unsure |= job.is_paused
            elif job.keys and job.is_paused and (name or job.is_paused_with_all):
                job.is_paused, job.failures = False, 0

    def on_cancelled_job(self, host, name, reply):
        for job in self.named(name):
            job.was_cancelled = True
            for flow in self.open_flows():
                flow.dropping.add(job.name)
                flow.stoppable |= {job.name} if name is None or not self.is_up else set()
            for run in self.open_runs(job.name):
                self.cancel(run)

    def on_cancelled_run(self, host, record, reply):
        run = self.runs.get(record["id"])
        is_over = run and not run.states & OPEN
        is_sure = run and not run.is_tentative and (is_over or run.states <= OPEN)
        flow = self.flows.get(record["id"]) if record["state"] not in OPEN else None
        if run and run.flow and not self.is_up:  # the command first carries the flow on
            is_sure = False
        elif flow:
            is_over = all(course.is_over for course in flow.courses)
            is_sure = is_over or not any(course.is_over for course in flow.courses)
        if not self._check_refusal(reply, is_over if is_sure else None, f"cancel {run}"):
            self.job(record["job"]).was_cancelled = True
            if flow:
                self.cancel_flow(flow)
            elif run:
                self.cancel(run)

    def cancel(self, run):
        run.is_cancelled = True
        if run.is_testing and run.processes[-1].ends < self.now:  # a warm worker gave it back
            run.is_testing = False
        if run.processes and run.processes[-1].is_head and run.states == {"running"}:
            self.cancel_file(run)
        elif not run.is_testing:
            self._close_waiting(run, "cancelled")

    def on_retried_job(self, host, name, reply):
        taken = []
        for job in filter(lambda job: job.keys, self.named(name)):
            runs = [run for run in self.runs.values() if run.job == job.name]
            failed = [run for run in runs if run.states <= FAILED]
            taken += [run for run in failed if run.trigger == "enqueue"]
            backfilled = [run for run in failed if run.trigger == "backfill"]
            taken += [run for run in backfilled if run.as_of not in job.good_slots]
            others = [run for run in failed if run.trigger not in ("enqueue", "backfill")]
            if newest := max(others, key=lambda run: run.id, default=None):
                is_overtaken = any(it.id > newest.id and self._overtakes(it) for it in runs)
                taken += [] if is_overtaken else [newest]
        taken = [run for run in taken if not run.flow]
        flows = self.retry_of_flows(name, reply)
        if isinstance(reply, int):
            detail = f"retry {name} took {reply}, and not {[run.id for run in taken]} and {flows}"
            self.require(reply == len(taken) + flows, "retry takes the right runs", detail)
        for run in taken:
            self.reopen(run)

    def _overtakes(self, run):
        """Whether it has succeeded or, not being enqueued, is being tried again."""
        record = self.known[run.id]
        is_retried = record["state"] in OPEN and record["attempt"] > (record["state"] == "running")
        return record["state"] == "succeeded" or (is_retried and run.trigger != "enqueue")

    def on_retried_run(self, host, record, step, reply):
        run = self.runs[record["id"]]
        if run.flow and (step or not (record["waiting_for"] or "").startswith("its retry")):
            return self.retry_of_flow(run.flow, step, reply)
        if step:
            return self._check_refusal(reply, True, f"retry {run} from {step}")
        should_refuse = not run.states <= FAILED | {"cancelled"}
        if run.states == {"waiting"} and (run.attempts or run.accidents):
            should_refuse = False if run.attempts and run.earliest > self.now else None
        if self._holder_of(run.job, run.key) not in (None, run):
            should_refuse = True
        if self.job(run.job).keys is None:
            should_refuse = should_refuse or None
        if not self._check_refusal(reply, should_refuse, f"retry {run}"):
            run.accidents += run.states == {"waiting"}  # it may or may not get its retries anew
            self.reopen(run)

    def reopen(self, run):
        if run.states != {"waiting"}:
            run.wait_until, run.is_reopened = math.inf, True
        run.states, run.retries_used, run.created = {"waiting"}, 0, self.now
        run.earliest = run.latest = -math.inf
        run.is_cancelled = run.has_lost_its_job = run.is_delayed_by_wall_time = False
        self._open[run] = None
