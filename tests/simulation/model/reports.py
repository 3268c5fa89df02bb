"""What one host's reports must say."""

import math
import re

from schedd.control import reports
from tests.simulation.host import instant
from tests.simulation.model.common import (
    APPEARS,
    FAILED,
    OPEN,
    ROUNDING,
    STARTS,
)
from tests.simulation.model.facts import (
    state_after,
)
from tests.simulation.model.files import file_of


class ReportRules:
    """A part of HostModel."""

    def check(self):
        """Call when the world has settled after a step."""
        records = self.host.runs()
        for record in records:
            if record["job"] == "@notify":
                self.require(record["state"] != "cancelled", "queued alerts are kept", record["id"])
        self._take_in({it["id"]: it for it in records if not it["job"].startswith("@")})
        self.replay()
        doubted = (run.id for run in self.runs.values() if len(run.states) > 1)
        changed = {it["id"] for it in self._changed} | self.records.keys() & doubted
        for record in map(self.records.get, sorted(changed)):
            self._check_record(self.runs[record["id"]], record)
        for run in self.open_runs():
            self.require(run.id in self.records, "no run is lost", run)
        listed = self.host.report(reports.list_jobs)["jobs"]
        for summary in listed:
            if summary["name"] in self.jobs:
                self._check_summary(self.jobs[summary["name"]], summary)
        self.check_drain_shows()
        if self.is_up:
            self.judge_flows()
            for job in self.jobs.values():
                self._check_slots(job)
                job.was_cancelled = False
            self.recent.clear()

    def _take_in(self, records):
        """Note the records that are new, and those that have to be looked at again."""
        for run in [run for run in self.runs.values() if run.is_tentative]:
            facts = self.records[run.id], records.get(run.id, {})
            if any(facts[0][key] != facts[1].get(key) for key in ("job", "trigger", "slot")):
                del self.runs[run.id]
                self.flows.pop(run.id, None)
                run.states = set()
        starts = self.new_starts()
        self.tried |= {it.run for it in starts}
        self.launched |= {(it.run, it.attempt) for it in starts}
        unsettled = {run.id for run in self.open_runs()} | {it.run for it in starts}
        unsettled |= {it.id for it in self.runs.values() if len(it.states) > 1 or it.is_tentative}
        self._changed = [
            record
            for record in records.values()
            if record != self.records.get(record["id"])
            or record["id"] in unsettled
            or record["id"] not in self.runs
            if self.host.is_up or not self._may_be_foreseen(record)
        ]
        exact = [at for it in (*starts, *self.alive) for at in (it.began, it.ends)]
        starts += self.expect_heads(self._changed, exact)
        self.tried |= {it.run for it in starts}
        began = {it.run: it.began for it in sorted(starts, key=lambda it: -it.began)}
        for record in self._changed:
            run, at = self.runs.get(record["id"]), self.now
            if not run or (record["flow"] and not run.flow):
                at = max(at, instant(record["created"]) - self.host.offset + ROUNDING)
                if record["flow"] and record["flow"] != record["id"]:
                    at = self.true_time(record["created"], exact)
                if record["flow"] == record["id"] and run:  # its flow began as it started
                    at = began.get(record["id"], at)
                at = min(at, began.get(record["id"], self.world.now))
                self.expect(at, APPEARS, self.on_record, record)
            if (
                record["flow"]
                and record["state"] not in OPEN
                and not self._ends_with_attempt(record)
            ):
                at = max(at, self.true_time(record["finished"], exact))
                self.expect(at, STARTS + 2, self.on_concluded, record)
        self._with_results = {
            record["job"]
            for record in self._changed
            if (record["attempt"] > 1 and record["state"] not in OPEN) or record["state"] in FAILED
        }
        self.known, self.records = self.records, records

    def _may_be_foreseen(self, record):
        """A report of a stopped daemon carries flows on, but stores none of it."""
        is_new = record["id"] not in self.runs and record["id"] not in self.tried
        return is_new and record["trigger"] in ("dependency", "backfill") and not record["attempt"]

    def _ends_with_attempt(self, record):
        return record["attempts"] and record["state"] not in ("skipped", "cancelled")

    def _check_record(self, run, record):
        self.counts["records"] += 1
        if run.flow and run in run.flow.former and record != run.flow.former[run]:
            self.take_up(run)
        if run.flow:
            self._stirred[run.flow] = None
        job, state, allowed = self.job(run.job), record["state"], set(run.states)
        if run.is_testing:
            allowed |= OPEN
        has_waited = allowed & {"waiting", "cancelled"} and not (run.attempts or run.is_cancelled)
        if run.slot and has_waited and "downtime" in self.recent:
            allowed.add("missed")
        if has_waited:
            allowed |= self.fates_of_held(run)
        if run.is_tentative:
            allowed |= {"waiting", "skipped", "missed"}
        if state in ("skipped", "missed"):
            job.is_failing = job.is_failing or None
        if not self.is_up and job.file is not job.keys:
            return  # a report may go by either version of the file
        if not self.is_up and run.processes and run.processes[-1].is_head:
            return
        rule = "the history is right" if self.is_up else "the history is right with the daemon down"
        self.require(state in allowed, rule, f"{run} is {state}, and not {sorted(allowed)}")
        if self.is_up:
            run.states, run.is_tentative = {"waiting" if run.is_testing else state}, False
            if state not in OPEN and run.ended > self.now:
                run.ended = self.true_time(record["finished"]) if record["finished"] else self.now
            self._open[run] = None
        if state == "waiting":
            self.require(record.get("waiting_for"), "a waiting run says for what", run)
        elif state not in ("running", "succeeded"):
            self.require(record["reason"], "a run that did not succeed says why", run)
        self._check_attempts(run, record)

    def _check_attempts(self, run, record):
        ended = [it for it in run.attempts if it.ends <= self.now and it.outcome != "lost"]
        ended = [it for it in ended if not it.is_head]
        if ended and ended[-1:] == run.processes[-1:] and not run.accidents:
            took, last = record["duration"], ended[-1]
            is_right = took is None or abs(took - (last.ends - last.began)) < ROUNDING
            is_right |= last.began <= self.clock_stepped
            self.require(is_right, "a duration is an attempt's", f"{run} took {took}")
        listed = record.get("attempts", [])
        for process in ended:
            found = [
                it
                for it in listed
                if it["started"] and abs(instant(it["started"]) - process.started) < ROUNDING
            ]
            states = {state_after(process), "cancelled" if process.stopped_at else None}
            is_kept = any(it["state"] in states and it["number"] == process.attempt for it in found)
            self.require(is_kept, "every attempt is kept", f"{self.describe(process)}: {found}")
        if not run.accidents:
            listed = [it for it in listed if it["started"]]  # not an `only_if` that gave up
            detail = f"{run} lists {len(listed)} of {len(run.attempts)}"
            self.require(len(listed) <= len(run.attempts), "no attempt is made up", detail)

    def _check_summary(self, job, summary):
        self.require(
            not summary["error"] or "no such job" in summary["error"], "valid files", summary
        )
        if job.file is not job.keys:
            return
        down = "" if self.is_up else " with the daemon down"
        states = [it["state"] for it in self.records.values() if it["job"] == job.name]
        for state in OPEN:
            detail = f"{job.name} has {states.count(state)} {state}, and shows {summary[state]}"
            self.require(summary[state] == states.count(state), f"counts are right{down}", detail)
        if job.is_unsure and self.is_up:
            job.is_paused, job.is_unsure = summary["paused"], False
            details = self.host.job(job.name)
            job.failures = details["failures_in_a_row"]
            job.is_paused_with_all = "with --all" in (details["pause_reason"] or "")
        if not job.is_unsure:
            self.require(summary["paused"] == job.is_paused, f"pauses are right{down}", job.name)
        if job.is_failing:
            self.require(summary["trouble"], f"a failure shows{down}", job.name)
        elif job.is_failing is False and self.is_up and not summary["overdue"]:
            self.require(not summary["trouble"], "a success ends trouble", summary["trouble"])
        if self.is_up:
            self._check_held_back(job, summary)
            self._check_overdue(job, summary)
            if job.name in self._with_results:
                self._check_last_results(job)

    def _check_held_back(self, job, summary):
        records = [it for it in self.records.values() if it["job"] == job.name]
        records = [it for it in records if it["trigger"] != "backfill"]
        latest = max(records, key=lambda it: it["id"], default=None)
        has_steps = any(file_of(name) == job.name != name for name in self.jobs)
        if (
            latest
            and latest["held_back"]
            and job.keys["depends_on"]
            and not self.runs[latest["id"]].flow.is_retried
            and not any(
                it["state"] in OPEN or _may_end_after(it, latest, has_steps) for it in records
            )
        ):
            self.require(summary["held_back"], "a job that is held back shows", job.name)
        elif not any(
            it["held_back"]
            for it in self.records.values()
            if it["job"] in (job.name, file_of(job.name))
        ):
            self.require(
                not summary["held_back"], "only a job that is held back shows so", job.name
            )

    def _check_overdue(self, job, summary):
        within = (
            job.keys.get("expect_success_within", math.inf) if job.keys["enabled"] else math.inf
        )
        if self.clock_stepped > self.began or any("for_each" in it for it in job.history):
            return
        latest = max(job.succeeded, job.changed) + self.time_drained()
        if self.now < job.succeeded + within - ROUNDING or within == math.inf:
            self.require(not summary["overdue"], "overdue only without a success", job.name)
        elif self.is_drained:
            self.check_not_overdue_in_drain(job, summary, within)
        elif self.now > latest + within + ROUNDING and not self.recent:
            self.require(summary["overdue"], "overdue shows", job.name)
            age = _seconds_in(summary["trouble"].rpartition("no success for ")[2])
            least = self.now - max(job.succeeded, job.changed)
            self.require(age > 0.9 * least - 1, "the age of an overdue job is current", job.name)
            if job.is_failing:
                failing = self.host.report(reports.list_jobs, only="failing")["jobs"]
                is_listed = job.name in [it["name"] for it in failing]
                self.require(is_listed, "a job can be both failing and overdue", job.name)

    def _check_last_results(self, job):
        details = self.host.job(job.name)
        success, failure = details["last_success"], details["last_failure"]
        rule = "the last success and failure are such"
        self.require(not success or success["state"] == "succeeded", rule, success)
        self.require(not failure or failure["state"] != "succeeded", rule, job.name)
        self.require(failure or not job.is_failing, rule, f"{job.name} has no last failure")

    def check_drained(self):
        self.require(not self.open_runs(), "backlogs drain", [*map(str, self.open_runs())])
        self.require(not self.open_flows(), "flows end", [it.id for it in self.open_flows()])
        for job in filter(lambda job: job.file, self.jobs.values()):
            totals = self.host.job(job.name)["totals"]
            self.require(
                totals["succeeded"] == self._successes(job), "totals", f"{job.name} {totals}"
            )

    def _successes(self, job):
        runs = [run for run in self.runs.values() if run.job == job.name]
        unattempted = sum(run.states == {"succeeded"} and not run.attempts for run in runs)
        return unattempted + sum(it.outcome == "succeeded" for it in self.starts_of[job.name])


def _seconds_in(duration):
    units = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
    return sum(
        float(size) * units[unit] for size, unit in re.findall(r"([\d.]+)([a-z]+)", duration)
    )


def _may_end_after(record, other, has_steps):
    """Of two that end in one instant, the older may be the later if no process ended it."""
    if record["finished"] == other["finished"]:
        has_no_process = has_steps or record["state"] == "cancelled"
        return has_no_process and record["created"] < other["created"]
    return (record["finished"] or "") > other["finished"]
