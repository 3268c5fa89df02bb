"""What docs/storage.md says of a history that is pruned, or replaced by a backup.

The model of one host needs every record. This one judges less, and goes mostly by what ran.
"""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from schedd import ScheddError
from schedd.control import reports
from tests.simulation.host import instant
from tests.simulation.model.common import EQUAL, FAILED, OPEN, ROUNDING, Model
from tests.simulation.model.files import file_of, group_of, jobs_of

_FRESH = 60  # an enqueued or triggered run stays this long
_PRUNED_WITHIN = 3600  # of reaching its age


class Backup(NamedTuple):
    made: float
    ended: dict  # id -> record
    unfinished: dict
    paused: dict  # job -> whether it was


class HistoryModel(Model):
    def __init__(self, world, settings, ignored):
        super().__init__(world, ignored)
        [self.host] = world.hosts
        self.most_runs = settings.get("history_max_runs", 10_000)
        self.max_age = settings.get("history_max_age", 30 * 86400)
        self.history, self.removed = defaultdict(list), set()
        self.shown, self.paused = {}, {}  # at the last check
        self.stored, self.stored_at = {}, self.now  # at the last one with the daemon up
        self.highest_id = 0
        self.owed = {}  # the id of an enqueued run that has yet to start -> its job
        self.triggered, self.backfilled, self.runs_of_slots = set(), set(), {}
        self.ends = {}  # run -> when its latest process ended
        self.backup, self.is_just_restored = None, False
        self.restored = self.resumed = self.retried = -math.inf
        self.closed = set()  # the ids that a restore has ended or taken away

    def note(self, host, event, *facts):
        super().note(host, event if hasattr(self, f"on_{event}") else "other", *facts)

    def on_other(self, *facts):
        pass

    def advance(self, until):
        pass

    def is_plain(self, job):
        """Whether each result of the job is that of one of its own attempts."""
        return not any(it.keys() & {"steps", "only_if", "for_each"} for it in self.history[job])

    # What was done

    def on_written(self, host, name, keys):
        if keys is None:
            self.removed.add(name)
        for job, own in jobs_of(name, keys).items() if keys else ():
            self.versions[job, own["version"]] = own
            self.history[job].append(own)

    def on_enqueued(self, host, job, items, options, reply):
        if not isinstance(reply, ScheddError) and items != [EQUAL] and "id" not in options:
            self.require(reply > self.highest_id, "no id is used twice", reply)
            self.owed |= dict.fromkeys(range(reply, reply + len(items)), job)

    def on_triggered(self, host, job, slot, data, reply):
        self.triggered.add(reply)

    def on_backfilled(self, host, job, *rest):
        self.backfilled.add(job)

    def on_cancelled_job(self, host, job, reply):
        self.owed = {run: it for run, it in self.owed.items() if job not in (None, it)}

    def on_cancelled_run(self, host, record, reply):
        self.owed.pop(record["id"], None)

    def on_retried_run(self, *facts):
        self.retried = self.now

    on_retried_job = on_retried_run

    def on_came_up(self, host):
        self.resumed = min(self.resumed, self.now)

    def on_backed_up(self, host, result):
        super().on_backed_up(host, result)
        ended = {run: it for run, it in self.stored.items() if it["state"] not in OPEN}
        unfinished = {run: it for run, it in self.shown.items() if it["state"] in OPEN}
        is_known = host.is_up and self.stored_at == self.now
        self.backup = Backup(self.now, ended, unfinished, self.paused if is_known else {})
        self._highest_backed_up = self.highest_id

    def on_restored(self, host, was_up, result):
        is_busy = was_up or any(it.run and it.outcome != "lost" for it in self.alive)
        may_be_busy = is_busy or self.alive or self.world.alive()
        if result.exit_code:
            return self.require(may_be_busy, "refusals", f"restore: {result.output}")
        self.require(not is_busy, "a restore waits for the daemon and its jobs", result.output)
        self.counts["restores"] += 1
        self.restored, self.resumed, self.is_just_restored = self.now, math.inf, True
        unfinished = self.backup.unfinished.items()
        self.closed |= {*range(self._highest_backed_up + 1, self.highest_id + 1)} & self.ends.keys()
        self.closed |= {run for run in self.owed if run > self._highest_backed_up}
        self.closed |= {run for run, it in unfinished if it["trigger"] != "enqueue"}
        self.owed = {run: job for run, job in self.owed.items() if run not in self.closed}

    # Attempts

    def on_start(self, process):
        what, job, keys = self.describe(process), process.job, self.keys_of(process)
        self.owed.pop(process.run, None)
        is_retried = self.retried >= self.restored
        self.require(process.run not in self.closed or is_retried, "a restore ends a run", what)
        has_followed = any(it["depends_on"] for it in self.history[job])
        is_own = not (has_followed or group_of(job) or job in self.backfilled)
        if process.slot and is_own and process.run not in self.triggered:
            first = self.runs_of_slots.setdefault((job, process.slot), process.run)
            self.require(first == process.run, "never twice", what)
            is_passed = self.restored > -math.inf and self._made < process.slot <= self.resumed
            self.require(not is_passed or is_retried, "no slot since the backup runs", what)
        if not group_of(job) and process.is_condition == ("only_if" in keys):
            starts = [it for it in self.starts_of[job] if it.outcome != "snoozed"]
            allowed = self.rate_allows_at(keys, [it for it in starts if it.began > self.restored])
            self.require(self.now >= allowed - ROUNDING, "rate_limit", what)
            own = sum(it.job == job for it in self.alive)
            is_within = own < keys["concurrency"] or keys["overlap"] == "allow"
            self.require(is_within, "concurrency", what)

    def on_end(self, process):
        self.ends[process.run] = self.now

    on_run_once = on_delivery = on_other

    # Reports

    def check(self):
        self.replay()
        shown = {it["id"]: it for it in self.host.runs() if not it["job"].startswith("@")}
        paused = {it["name"]: it["paused"] for it in self.host.report(reports.list_jobs)["jobs"]}
        for process in self.alive:
            is_kept = not process.run or process.run in shown
            self.require(is_kept, "an unfinished run is not pruned", self.describe(process))
        if self.is_just_restored:
            self._check_restored(shown, paused)
        elif self.host.is_up:
            for run in self.stored.keys() - shown.keys():
                self._check_pruned(self.stored[run], shown)
        self.shown, self.paused = shown, paused
        if self.host.is_up:
            self.stored, self.stored_at = shown, self.now
            self.highest_id = max([self.highest_id, *shown])

    def _check_restored(self, shown, paused):
        backup, rule = self.backup, "a restore brings the backup's state back"
        for run, record in backup.ended.items() if backup.paused else ():
            self.require(shown.get(run, {}).get("state") == record["state"], rule, f"run {run}")
        for run in backup.unfinished if backup.paused else ():
            self.require(run in shown, rule, f"run {run}")
        for job in backup.paused.keys() & paused.keys():
            may_change = any("pause_after_failures" in it for it in self.history[job])
            self.require(paused[job] == backup.paused[job] or may_change, rule, f"pause of {job}")
        self.stored = {run: shown[run] for run in backup.ended.keys() & shown.keys()}
        self.stored_at, self._made, self.is_just_restored = backup.made, backup.made, False

    def _check_pruned(self, record, shown):
        self.counts["pruned"] += 1
        job, what = record["job"], f"run {record['id']} of {record['job']}"
        ended = self.stored_at if record["state"] in OPEN else instant(record["finished"])
        age = self.now - max(ended, self.ends.get(record["id"], ended)) + ROUNDING
        kept = [it for it in shown.values() if it["job"] == job]
        is_unchanged = self.retried < self.stored_at
        if record["state"] == "succeeded" and self._stays(job) and self.retried < self.began:
            is_kept = record["trigger"] == "backfill" or record["item"] is not None
            is_kept |= any(it["state"] == "succeeded" for it in kept)
            self.require(is_kept, "the last success is not pruned", what)
        if age > self.max_age:
            return
        is_failed = record["trigger"] == "enqueue" and record["state"] in FAILED and is_unchanged
        self.require(not is_failed, "a failed enqueued run is pruned only by age", what)
        has_id = record["key"] and record["state"] != "cancelled"
        self.require(not has_id, "a run with an id is pruned only by age", what)
        is_fresh = record["trigger"] in ("enqueue", "manual") and age < _FRESH
        self.require(not is_fresh, "a run stays for whoever waits", what)
        is_over = len(kept) >= self.most_runs or self.now - self.began > self.max_age
        self.require(is_over, "a run is pruned only past a limit", what)

    def _stays(self, job):
        return file_of(job) not in self.removed and not group_of(job)

    def check_drained(self):
        records = self.shown.values()
        going = [it["id"] for it in records if it["state"] in OPEN]
        self.require(not going, "backlogs drain", going)
        lost = [run for run, job in self.owed.items() if self.is_plain(job)]
        self.require(not lost, "an enqueued run is not lost", lost)
        old, counted = Counter(), Counter()
        for record in (it for it in records if it["flow"] != it["id"]):
            job, age = record["job"], self.now - instant(record["finished"])
            old[job] += age > self.max_age + _PRUNED_WITHIN
            is_failed = record["trigger"] == "enqueue" and record["state"] in FAILED
            counted[job] += not (is_failed or record["key"])
        for job in self.history:  # the last success and the last failure are spared
            is_bounded = old[job] <= 2 and counted[job] <= self.most_runs + 2
            self.require(is_bounded, "the history is bounded", f"{job} has {counted[job]}")
            if self._stays(job) and self.is_plain(job) and self.restored < self.began:
                total = self.host.job(job)["totals"]["succeeded"]
                successes = sum(it.outcome == "succeeded" for it in self.starts_of[job])
                self.require(total == successes, "totals", f"{job} has {total} of {successes}")
