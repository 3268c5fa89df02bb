"""What a drain must do to one host's slots and reports."""

from tests.simulation.host import instant
from tests.simulation.model import schedules
from tests.simulation.model.common import ROUNDING


class DrainRules:
    """A part of HostModel."""

    def on_drained(self, host, is_drained, reply):
        detail = f"{reply} with is_drained {self.is_drained}"
        is_right = reply is None or reply == (is_drained != self.is_drained)
        self.require(is_right, "drain and undrain say whether they changed anything", detail)
        if is_drained and not self.is_drained:
            self.drains.append([self.now, None])
        elif self.is_drained and not is_drained:
            self.drains[-1][1] = self.now
            self.recent.add("drain")

    @property
    def is_drained(self):
        return bool(self.drains) and self.drains[-1][1] is None

    def time_drained(self):
        return sum((end or self.now) - start for start, end in self.drains)

    def was_drained_since(self, moment):
        return self.is_drained or (bool(self.drains) and self.drains[-1][1] >= moment)

    def fates_of_held(self, run):
        """What may have become of a slot that waited, by the job's `catch_up`."""
        versions, fates = self.job(run.job).history, set()
        if not self.was_drained_since(run.created):
            return fates
        if run.slot and any(keys["catch_up"] == "latest" for keys in versions):
            fates.add("skipped")
        age = self.highest_seen - run.slot if run.slot else -1
        if any(age > keys["catch_up_within"] for keys in versions):
            fates.add("missed")
        return fates

    @property
    def highest_seen(self):
        return max(self.highest_wall, self.now + self.offset)

    def check_held_slot(self, slot, record, what):
        """For one that fell due in a drain, with the daemon at work and the job not paused."""
        keys, state = slot.keys, record["state"]
        if self.runs[record["id"]].processes or state == "waiting":
            is_held = record["trigger"] == "catch_up" and keys["catch_up"] != "none"
            self.require(is_held, "a held slot follows catch_up", what)
        elif state in ("skipped", "missed") and not self.job(record["job"]).changed > slot.due_by:
            ended = instant(record["finished"]) + ROUNDING
            is_dropped = {
                "none": True,
                "latest": schedules.slots(keys, slot.time, ended),
                "all": False,
            }[keys["catch_up"]]
            is_old = ended - slot.time > keys["catch_up_within"]
            self.require(is_dropped or is_old, "a drain loses no slot", what)

    def check_drain_shows(self):
        if self.drains:
            status = self.host.health()
            self.require(bool(status["daemon"]["drain"]) == self.is_drained, "a drain shows")
            self.require(not (self.is_drained and status["ok"]), "a drained host is not fine")

    def check_not_overdue_in_drain(self, job, summary, within):
        began = self.drains[-1][0]
        if self.is_drained and began < job.succeeded + within - ROUNDING:
            self.require(not summary["overdue"], "a drain makes no job overdue", job.name)
