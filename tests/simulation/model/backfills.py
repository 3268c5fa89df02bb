"""Past slots: which a backfill takes, and when each has its turn."""

import math

from tests.simulation.model import schedules
from tests.simulation.model.common import OPEN, ROUNDING
from tests.simulation.model.facts import Run


class BackfillRules:
    """A part of HostModel."""

    def on_backfilled(self, host, name, first, last, options, reply):
        job, what = self.job(name), f"backfill {name}"
        keys = job.keys if job.keys and job.keys["enabled"] else {}
        slots = schedules.slots(keys, first - 1, last)
        going = [run for run in self.runs.values() if run.job == name and self._is_going(run)]
        is_sure = slots and not any(run.trigger == "backfill" for run in going)
        if self._check_refusal(reply, False if is_sure else None if keys else True, what):
            return
        taken = range(reply["first"], reply["first"] + reply["count"]) if reply["count"] else []
        runs = [self.add(Run(it, name, "backfill", latest=math.inf)) for it in taken]
        for run in runs:
            run.as_of = self.slot_in(self.records[run.id])
        for run in (*going, *runs):  # a command that adds no run sets the number too
            run.parallel.add(options.get("parallel", 1))
        wanted = [it for it in slots if options.get("all") or it not in job.good_slots]
        left = {run.as_of for run in going}  # one that is being run may be left to that run
        left |= {slot.time for slot in job.slots if slot.decided is None}  # in its jitter or spread
        got = [run.as_of for run in runs]
        is_right = got == [it for it in wanted if it in got or it not in left]
        self.require(is_right, "a backfill takes each wanted slot once", f"{what}: {got}, {wanted}")
        self.counts["slots backfilled"] += len(runs)
        job.backfills += runs

    def _is_going(self, run):
        """Of a run that may be the first of a flow."""
        is_first = run.flow and run.flow.id == run.id
        return not run.flow.course.is_over if is_first else bool(run.states & OPEN)

    def _going_until(self, run):
        if self._is_going(run):
            return math.inf
        return max(end.at for end in run.flow.course.ends.values()) if run.flow else run.ended

    def judge_backfills(self):
        for job in self.jobs.values():
            runs = [
                run
                for run in job.backfills
                if not run.is_reopened and not (run.flow and run.flow.is_retried)
            ]
            begun = [run for run in runs if run.processes]
            for run in begun:
                if (start := run.processes[0].began) >= self.judged:
                    self._check_turn(job, run, start, runs)
            held = [run for run in runs if run.states & OPEN and not run.processes]
            going = sum(self._is_going(run) for run in job.backfills if run not in held)
            spare = min((min(run.parallel) for run in job.backfills), default=0) - going
            for run in held[: max(0, spare)]:
                run.latest = min(run.latest, self.now) if not run.accidents else math.inf

    def _check_turn(self, job, run, start, runs):
        others = [
            it for it in runs if it is not run and self._going_until(it) > start + 2 * ROUNDING
        ]
        beside = [it for it in others if it.processes and it.processes[0].began <= start]
        most = max(
            max(it.parallel)
            for it in job.backfills
            if it.id >= min([run, *others], key=lambda it: it.id).id
        )
        self.require(
            len(beside) < most,
            "a backfill keeps within --parallel",
            f"{run} beside {[*map(str, beside)]}",
        )
        passed = [it for it in others if it.id < run.id and it not in beside]
        is_firm = not any(it.accidents for it in passed) and not any(
            "worker" in it for it in job.history
        )
        self.require(len(passed) < (1 if is_firm else most), "a backfill goes oldest first", run)
