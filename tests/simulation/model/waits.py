"""Schedules that count from a run or a boot, as docs/schedules.md promises them."""

import math

from tests.simulation.model import schedules
from tests.simulation.model.common import ROUNDING
from tests.simulation.model.facts import ARMED_AHEAD, PROMPT

_AWAITED = ("schedule", "catch_up", "boot", "manual")


def check_rested(model, process, keys, since, leeway):
    """No run of the job that began after `since` was going, or had ended less than a wait ago."""
    if not (wait := schedules.after_run(keys)):
        return
    slot = process.began - (process.started - process.slot)  # in true time
    for other in model.starts_of[process.job]:
        is_counted = other.run and other.outcome not in ("lost", "snoozed") and not other.is_head
        if is_counted and since < other.began < slot - leeway and other is not process:
            is_retried = other.outcome != "succeeded" and model.trigger_of(other) == "enqueue"
            if not is_retried and model.trigger_of(other) != "backfill":
                is_right = slot >= other.ends + wait - ROUNDING
                what = f"{model.describe(process)} follows {model.describe(other)}"
                model.require(is_right, "a slot comes a whole wait after a run", what)
    model.counts["waits after a run"] += 1


class WaitRules:
    """A part of HostModel."""

    def _follow_waits(self, job, until):
        """A job with nothing under way has a slot within its wait."""
        wait = job.keys and job.keys["enabled"] and schedules.after_run(job.keys)
        runs = (
            [run for run in self.open_runs(job.name) if run.trigger != "backfill"] if wait else ()
        )
        is_busy = any(run.trigger in _AWAITED or run.states != {"waiting"} for run in runs)
        is_busy |= any(run.is_testing or run.accidents for run in runs)
        is_held = job.is_paused or job.is_unsure or not self.is_working
        if not wait or is_busy or is_held or job.keys.keys() & {"except", "start_at", "end_at"}:
            job.idle_since = math.inf
            return
        own = (run for run in self.runs.values() if run.job == job.name)
        latest = max((run.ended for run in own if run.ended <= until), default=-math.inf)
        # Slots that are skipped in a row share a record, so a `run-once` hides when each was.
        held = (it.ends for it in self.starts_of[job.name] + self.alive if it.job == job.name)
        job.idle_since = min(job.idle_since, self.now)
        since = max(job.idle_since, job.changed, self.clock_stepped, latest, *held)
        due_by = since + wait + 1 + schedules.longest_delay(job.keys) + PROMPT
        self.require(until < due_by, "a slot follows each run", f"{job.name} is owed one")

    def _check_wait(self, process, job, run):
        if run.processes or run.is_reopened:
            return
        if run.trigger == "boot":
            keys = self.keys_of(process) if not process.is_head else job.keys
            is_late_enough = process.began >= self.booted + schedules.after_boot(keys) - 1
            is_edited = job.changed > run.created
            self.require(is_late_enough or is_edited, "a wait after the boot holds", run)
            self.counts["waits after a boot"] += 1
        is_calm = job.changed < run.created - ARMED_AHEAD and self.clock_stepped < self.began
        if run.slot and is_calm and not run.accidents:
            check_rested(self, process, job.keys, -math.inf, ARMED_AHEAD)

    def _expect_boot_run(self, job, is_new_boot):
        """After a boot; or after an edit, if its time is still ahead."""
        wait = job.keys and schedules.after_boot(job.keys)
        if wait and (is_new_boot or self.now < self.booted + wait):
            self.boots_unused.add(job.name)
            is_plain = job.keys["enabled"] and not job.keys.keys() & {"start_at", "end_at"}
            if is_new_boot and is_plain:
                self.owed[job.name, "boot"] = self.now
        for run in self.open_runs(job.name):
            if run.trigger == "boot" and "waiting" in run.states and not run.attempts:
                run.states, run.latest = run.states | {"cancelled"}, math.inf
            elif wait and is_new_boot and run.is_waiting_slot:  # the boot's run takes its place
                run.states, run.latest = run.states | {"skipped"}, math.inf

    def _time_boot_run(self, run, job):
        if job.keys and (wait := schedules.after_boot(job.keys)):
            is_moved = "except" in job.keys or self.clock_stepped > self.booted
            run.latest = math.inf if is_moved else self.booted + wait + job.keys.get("jitter", 0)
