"""Which slots fall due on one host, and what must become of each."""

from tests.simulation.host import instant
from tests.simulation.model import schedules
from tests.simulation.model.common import (
    ROUNDING,
)
from tests.simulation.model.facts import (
    ARMED_AHEAD,
    CORRECTION,
    Slot,
)


class SlotRules:
    """A part of HostModel."""

    def _follow_slots(self, job, until, waiting):
        if job.keys:
            self._add_slots(job, self.now + self.offset, until + self.offset)
        wall = self.now + self.offset
        if not (undecided := [slot for slot in job.slots if slot.decided in (None, wall)]):
            return
        present = self._circumstances(job, waiting, undecided[0].time)
        for slot in undecided:
            slot.circumstances |= present
            slot.constant = present if slot.constant is None else slot.constant & present
            if self.is_working and until >= slot.due_by:
                slot.decided = max(self.now, slot.due_by) + self.offset

    def _add_slots(self, job, after, until):
        for time in schedules.slots(job.keys, after, until):
            is_repeat = time <= self.highest_wall
            if is_repeat and (time < self.repeats_from or schedules.is_fixed_time(job.keys)):
                continue
            due_by = time - self.offset + schedules.longest_delay(job.keys)
            job.slots.append(Slot(time, job.keys, due_by, self.newest_at_step * is_repeat))

    def _circumstances(self, job, waiting, first_undecided):
        own = [process for process in self.alive if process.job == job.name]
        running = sum(self.trigger_of(process) != "backfill" for process in own)
        # One whose condition has passed waits again if a warm worker gives it back.
        waiting = [run for run in waiting if not (run.is_testing and run.processes[-1] in own)]
        waiting = [run for run in waiting if run.job == job.name and run.is_waiting_slot]
        sure = [run for run in waiting if run.states == {"waiting"} and not run.accidents]
        sure = [run for run in sure if not run.processes]  # between two tries, it counts as running
        slots, sure_slots = len(waiting), sum(run.slot < first_undecided for run in sure)
        limit = job.keys["concurrency"] if job.keys else 1
        facts = {
            "down": not self.is_working,
            "paused": job.is_paused and not job.is_unsure,
            "drained": self.is_drained,
            "unsure": job.is_unsure,
            "full": running >= limit,
            "crowded": running + slots >= limit or self.now < self.unaware_until,
            "queued": slots,
            "blocked by a slot": sure_slots and running + sure_slots >= limit,
            "unseen": any(not process.run or process.is_head for process in own),
        }
        return {name for name, holds in facts.items() if holds}

    def _disturb_slots(self, job, circumstance):
        for slot in job.slots:
            slot.circumstances.add(circumstance)

    def _expect_repeats(self):
        """After a step back, a schedule keeps its pace, but may leave out the first slot."""
        self.repeats_from = self.now + self.offset + max(schedules.INTERVALS.values()) + 300
        self.newest_at_step = max(self.records, default=0)

    def _check_slot(self, process, what):
        if process.slot is None:
            return
        steps = [size for before, size in self.steps_back if process.slot <= before + ARMED_AHEAD]
        self.require(process.started >= process.slot or steps, "never early", what)
        first = self.first_attempts.setdefault((process.job, process.slot), process)
        if first.run != process.run:
            self.require(steps, "never twice", f"{what} started twice")
            if all(map(schedules.is_fixed_time, self.job(process.job).history)):
                self.require(sum(steps) >= CORRECTION, "a fixed time is not repeated", what)

    def _check_slots(self, job):
        decided = [slot for slot in job.slots if slot.decided is not None]
        job.slots = [slot for slot in job.slots if slot.decided is None]
        if not decided:
            return
        covering = {slot.time: [] for slot in decided}
        for record in self.records.values():
            run = self.runs[record["id"]]
            if run.job == job.name and run.slot:
                last = instant(record["last_slot"]) if record["last_slot"] else run.slot
                for time in covering if last > run.slot else {run.slot} & covering.keys():
                    if run.slot <= time <= last:
                        covering[time].append(record)
        for slot in decided:
            self.counts["slots"] += 1
            records = [it for it in covering[slot.time] if it["id"] > slot.newer_than]
            what = f"slot {self.clock(slot.time)} of {job.name}"
            self.require(records, "every slot is accounted for", what)
            if slot.time > self.highest_wall + ARMED_AHEAD:
                self.require(len(records) == 1, "a slot has one record", what)
                if records and not slot.circumstances & {"edited", "unsure"}:
                    self._check_decision(job, slot, records[0], what)

    def _check_decision(self, job, slot, record, what):
        keys, seen, constant = slot.keys, slot.circumstances, slot.constant
        state, overlap = record["state"], keys["overlap"]
        if self.runs[record["id"]].accidents:  # its claim may have been lost before it was due
            return
        what = f"{what} is {state} ({record['trigger']}: {record['reason']})"
        is_near_drain = self.was_drained_since(slot.time - self.offset - ROUNDING)
        if "drained" in constant and not seen & {"paused", "down"}:
            self.check_held_slot(slot, record, what)
        elif is_near_drain and ("drained" in seen or "drained" in (record["reason"] or "")):
            pass
        elif state == "skipped" and not self.runs[record["id"]].processes:
            is_in_the_way = (
                overlap != "allow" and ("crowded" if overlap == "skip" else "queued") in seen
            )
            self.require("paused" in seen or is_in_the_way, "a slot is skipped for a reason", what)
        elif "down" in seen:
            self._check_catch_up(job, slot, record, what)
        else:
            is_timely = record["trigger"] == "schedule"
            is_timely &= state != "missed" or "downtime" in self.recent
            self.require(is_timely, "only downtime makes a slot late", what)
            if "paused" in constant and job.paused_by_failure < slot.due_by - 60:
                self.require(False, "a pause skips slots", what)
            if overlap != "allow" and "blocked by a slot" in constant:
                self.require(False, "at most one slot waits", what)
            if "full" in constant and overlap == "skip":
                self.require(False, 'overlap = "skip" skips', what)
            if "full" in constant and overlap == "replace":
                processes = self.starts_of[job.name] + self.tries_of[job.name]
                stopped = (it for it in processes if it.stopped_at)
                is_replaced = any(it.ends + self.offset >= slot.time for it in stopped)
                is_replaced |= "unseen" in seen
                self.require(is_replaced, 'overlap = "replace" replaces', what)

    def _check_catch_up(self, job, slot, record, what):
        keys, age = slot.keys, slot.decided - slot.time
        if schedules.longest_delay(keys) or "paused" in slot.circumstances:
            return
        is_latest = not schedules.slots(keys, slot.time, slot.decided)
        is_wanted = {"all": True, "latest": is_latest, "none": False}[keys["catch_up"]]
        # The moment of the decision is known only as well as the end of a stall.
        if record["state"] == "missed" and is_wanted:
            self.require(age >= keys["catch_up_within"], "catch_up runs what it should", what)
        if record["trigger"] == "catch_up" and record["state"] != "missed":
            created = instant(record["created"])
            is_latest = not schedules.slots(keys, slot.time, created - ROUNDING)
            is_wanted = {"all": True, "latest": is_latest, "none": False}[keys["catch_up"]]
            is_wanted &= created - slot.time <= keys["catch_up_within"] + ROUNDING
            self.require(is_wanted, "catch_up runs no more than it should", what)
