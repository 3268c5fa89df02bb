"""The sentences in which `why` answers: of a run, and of a slot that has no record."""

from collections.abc import Sequence
from datetime import tzinfo
from typing import TYPE_CHECKING, NamedTuple

from schedd.control.reports.runs import all_attempts
from schedd.control.reports.view import View
from schedd.control.reports.waiting import waiting_for
from schedd.lifecycle import SKIPPED, shown_state
from schedd.model import RunRecord, failure_text
from schedd.store import lookup, reader, sharing
from schedd.store.database import RESTORED_REASON
from schedd.text import duration, plural, wall_time

if TYPE_CHECKING:
    from schedd.config.job import Job
    from schedd.schedule import Schedule

_CAUSES = {
    "schedule": "was due at {}",
    "catch_up": "was due at {}, and that slot was put off, to be caught up",
    "boot": "was due after the boot, and its run was added at {}",
    "manual": "was triggered by hand at {}",
    "enqueue": "was enqueued at {}",
    "dependency": "was due at {}, after what it follows",
    "backfill": "was added to a backfill at {}",
}


OUTCOMES = {
    "timed_out": "timed out",
    "lost": "was lost",
    "cancelled": "was cancelled",
    "skipped": "was skipped",
}


class Explanation(NamedTuple):
    answer: str
    text: str
    details: Sequence[str] = ()
    run: RunRecord | None = None
    flow: int | None = None
    made_good: bool = False

    def adding(self, *details: str) -> "Explanation":
        return self._replace(details=[*self.details, *filter(None, details)])


class Explainer(NamedTuple):
    """Words the answers about one job, with times in that job's zone."""

    view: View
    name: str
    zone: tzinfo

    def at(self, instant: float) -> str:
        return wall_time(instant, self.zone)

    def neighbours(self, timetable: "Schedule", when: float, since: float) -> list[str]:
        """Sentences on the schedule, and on the slots before and after `when`."""
        if timetable.after_run and not timetable.rules:
            return [f"Its schedule: {timetable.describe()}.", self.counted_slot(timetable)]
        before, after = timetable.previous(when), timetable.next_after(when)
        return [
            f"Its schedule: {timetable.describe()}.",
            f"The slot before: {self.at(before)}." if before and before > since else "",
            f"The next slot: {self.at(after)}." if after else "It has no later slot.",
        ]

    def counted_slot(self, timetable: "Schedule | None") -> str:
        """When "after each run" has the job due next."""
        state = reader.job_state(self.view.database, self.name)
        if not (timetable and timetable.after_run and state and state.counted_from):
            return ""
        wait = duration(timetable.after_run)
        if state.run_slot:
            return f"Its wait of {wait} ends at {self.at(state.run_slot)}."
        if timetable.first_allowed(int(self.view.now) + timetable.after_run) is None:
            return "It has no later slot."
        return f"Its wait of {wait} begins when its present run has ended."

    def with_counted(self, timetable: "Schedule | None", second: int) -> "Schedule | None":
        """The schedule with this second as a slot, if the end of a run has made it one."""
        if timetable is None or not timetable.after_run:
            return timetable
        state = reader.job_state(self.view.database, self.name)
        record = lookup.of_slot(self.view.database, self.name, second)
        is_recorded = record is not None and second in (record.slot, record.last_slot)
        is_slot = is_recorded or (state is not None and state.run_slot == second)
        return timetable.with_counted(second) if is_slot else timetable

    def of_run(self, run: RunRecord, when: float) -> Explanation:
        if run.state in SKIPPED:
            return self._of_skipped(run, when)
        cause = f"{self.name} {_CAUSES[run.trigger].format(self.at(run.slot or run.created))}"
        cause += f", for the slot {self.at(run.as_of)}." if run.as_of and not run.flow else "."
        answer = shown_state(run.state)
        is_waiting, tried = answer == "waiting", run.attempt - (run.state == "claimed")
        ended = failure_text(run.reason, run.last_line) if is_waiting and run.reason else ""
        delay = run.created - run.slot if run.slot and run.trigger == "schedule" else 0
        return Explanation(answer, f"{cause} Run {run.id} {self._outcome(run)}.", (), run).adding(
            f"Attempt {tried} ended: {ended}." if ended else "",
            f"That is attempt {run.attempt}." if run.attempt > 1 and not is_waiting else "",
            f"It had to wait for {run.waited_for}." if run.waited_for and not is_waiting else "",
            f"Jitter or spread put it {duration(delay)} after its slot." if delay >= 1 else "",
            self._downtime(run.slot) if run.slot and run.trigger == "catch_up" else "",
            f"Its host: {run.host}." if run.host else "",
        )

    def _outcome(self, run: RunRecord) -> str:
        if run.state == "claimed" and run.reason_code != "condition" and self.view.is_current:
            return "is about to start"
        if awaited := waiting_for(self.view, run):
            return f"waits for {awaited}"
        outcome = OUTCOMES.get(run.state, run.state)
        reason = f": {failure_text(run.reason, run.last_line)}" if run.reason else ""
        if run.flow and not run.attempt:
            return f"{outcome} without being started{reason}"
        if run.started is None:
            return f"{outcome} before it was known to have started{reason}"
        delay = run.started - (run.slot or run.created)
        start = f"{duration(delay)} later" if delay >= 1 else "on time"
        attempts = all_attempts(run, self.view.attempts([run]).get(run.id, []))
        finished = attempts[-1].finished if attempts else run.finished
        took = duration(max(0, (finished or self.view.now) - run.started))
        if attempts and attempts[-1].state != run.state:  # it ended while it awaited a retry
            first = OUTCOMES.get(attempts[-1].state, attempts[-1].state)
            return f"started {start} and {first} after {took}, and then {outcome}: {run.reason}"
        if run.state == "running":
            return f"started {start} and has been running for {took}"
        return f"started {start} and {outcome}{f' after {took}' if run.finished else ''}{reason}"

    def _of_skipped(self, run: RunRecord, when: float) -> Explanation:
        slot = when if run.count > 1 else run.slot or run.created
        if run.reason_code == "held_back":
            return Explanation("held_back", f"{self.name} was {run.reason}.", (), run)
        what = "the slot" if run.slot else f"run {run.id}"
        text = f"{self.name} was due at {self.at(slot)}, and {what} was {run.state}: {run.reason}."
        explanation = Explanation(run.state, text, (), run)
        if run.count > 1 and run.slot and run.last_slot:
            explanation = explanation.adding(
                f"It is one of {plural(run.count, 'slot')} in a row, from {self.at(run.slot)} to "
                f"{self.at(run.last_slot)}."
            )
        return explanation.adding(self._downtime(slot))

    def of_unrecorded_slot(self, job: "Job", slot: int) -> Explanation:
        view, name, at = self.view, self.name, self.at(slot)
        state = reader.job_state(view.database, name)
        if slot > view.now:
            return Explanation("due", f"{name} will be due at {at}.").adding(*self.present())
        if host := sharing.claimant(view.database, name, slot):
            text = f"{name} was due at {at}, and the slot went to {host}."
            return Explanation("elsewhere", f"{text} That host has not yet reported its end.")
        if state is None or slot <= state.cursor:
            text = f"{name} was due at {at}, and the record of that slot has been pruned."
            if state and state.era:
                text = f"{text[:-1]}, or the clock was set back past it."
            return Explanation("pruned", text).adding(self._downtime(slot))
        if view.is_current and view.drain:
            text = f"{name} was due at {at}, and this host is drained."
            fate = "Unless another host takes the slot, its catch_up decides whether it runs later."
            return Explanation("due", text).adding(fate)
        if view.is_current:
            delay = "is starting, or about to be recorded"
            if job.spread:
                delay = f'waits for its turn in the pool "{job.spread}"'
            elif job.jitter:
                delay = f"waits for its jitter, of up to {duration(job.jitter)}"
            return Explanation("due", f"{name} was due at {at}, and {delay}.")
        if view.database.is_restored():
            text = f"{name} was due at {at}, and {RESTORED_REASON}."
            fate = "The next daemon will record the slot as missed."
            return Explanation("daemon_down", text).adding(fate)
        if state.paused_at is not None and state.paused_at < slot:
            fate = f"The next daemon will record the slot as skipped: {state.pause_reason}."
        elif job.catch_up != "none" and job.is_counted(slot) and not job.limits_catching_up:
            fate = "The next daemon will catch it up."
        elif job.catch_up == "none" or view.now - slot > job.catch_up_within:
            fate = "The next daemon will record the slot as missed."
        else:
            only = "" if job.catch_up == "all" else ", if it is still the latest"
            deadline = self.at(slot + job.catch_up_within)
            fate = f"A daemon that starts by {deadline} will catch it up{only}."
        explanation = Explanation(
            "daemon_down", f"{name} was due at {at}, and the daemon was down."
        )
        return explanation.adding(self._downtime(slot), fate, self._drain())

    def present(self) -> list[str]:
        """What stands in the job's way now."""
        view = self.view
        state, row = (
            reader.job_state(view.database, self.name),
            reader.job(view.database, self.name),
        )
        notes = [] if view.is_current else ["The daemon is not running now."]
        notes += filter(None, [self._drain()])
        if state and state.paused_at is not None:
            notes.append(f"Since {self.at(state.paused_at)} the job is {state.pause_reason}.")
        if row and row.error and row.keys:
            notes.append("Its file is broken, so its last good version is in force.")
        return notes

    def _drain(self) -> str:
        if (drain := self.view.drain) is None:
            return ""
        end = self.at(drain.until) if drain.until else "`schedd undrain`"
        return f"Since {self.at(drain.since)} this host is drained, and starts nothing until {end}."

    def _downtime(self, instant: float) -> str:
        """A sentence on the downtime around this instant. Empty if a daemon ran then."""
        before, after = reader.uptimes_around(self.view.database, instant)
        if before is None or instant <= before.until or (after is None and self.view.is_current):
            return ""
        left = "was stopped at" if before.clean else "crashed or was killed some time after"
        back = f", and started again at {self.at(after.since)}" if after else ""
        return f"The daemon {left} {self.at(before.until)}{back}."
