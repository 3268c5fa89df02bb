"""What docs/cluster.md and docs/cluster-failures.md say must happen on several hosts.

The limits hold at all times, with the exceptions that the page lists. Promptness is asked for only
of a cluster that has been whole for longer than a lease.
"""

import math
from collections import Counter, defaultdict

from schedd import ScheddError
from tests.simulation.host import instant
from tests.simulation.model import schedules
from tests.simulation.model.cluster_flows import ClusterFlowRules
from tests.simulation.model.common import BATCH_SECONDS, EQUAL, NEWS, OPEN, ROUNDING, Model, rate_of
from tests.simulation.model.files import file_of, group_of, jobs_of
from tests.simulation.model.redis_use import RedisRules
from tests.simulation.model.waits import check_rested

LEASE = 10
_OF_SLOTS = ("schedule", "catch_up")


class Member:
    """What the model knows of one host."""

    def __init__(self, now):
        self.files, self.jobs = {}, {}  # on disk, and in force
        self.obstacles = set()  # to its being in contact with Redis
        self.disturbed = -math.inf  # when it last had one
        self.last_full = -math.inf
        self.is_drained, self.drain_changed = False, -math.inf
        self.records = {}
        self.troubles = []  # (from, until) of each time with an obstacle
        self.in_contact = now  # the last time by which it has surely told Redis all

    def is_steady_since(self, instant):
        return not self.obstacles and self.disturbed < instant

    def was_steady(self, since, until):
        return not any(first <= until and last >= since for first, last in self.troubles)


class ClusterModel(ClusterFlowRules, RedisRules, Model):
    def __init__(self, world, settings, ignored, network):
        super().__init__(world, ignored)
        self.settings, self.network = settings, network
        self.set_up_redis()
        self.members = {host: Member(self.now) for host in world.hosts}
        self.history = defaultdict(list)  # job -> every version
        self.changed = defaultdict(lambda: -math.inf)  # job -> when it last was, on any host
        self.paused = {}  # job -> since when all hosts must know
        self.may_be_paused, self.ever_lacking = set(), set()
        self.checked = self.now
        self.cancelled, self.retries_asked = set(), Counter()
        self.wiped = -math.inf
        self.stepped = -math.inf
        self.attempts = defaultdict(list)  # of each piece of work that can be told apart
        self.enqueued = {}  # item -> (host, id, job, true time at which it is due)
        self.accepted = {}  # item -> when
        self.slots = []  # (job, slot, keys) that every host with the job expected
        self.owed_children = []
        self.job_of_item, self.options, self.tried = {}, {}, set()
        self.approvals, self.backfilled, self.has_repeats, self.alerts = 0, set(), False, {}

    def is_calm_since(self, instant):
        since = instant - LEASE - NEWS
        is_steady = all(member.is_steady_since(since) for member in self.members.values())
        return is_steady and self.stepped < since

    def is_shared(self, job):
        return all(keys["run_on"] == "one" for keys in self.history[job])

    def agreed_keys(self, job):
        """The version that all hosts with the job have, and have had for a while."""
        versions = [it.jobs[job] for it in self.members.values() if job in it.jobs]
        if any(it.jobs.get(job) is not it.files.get(job) for it in self.members.values()):
            return None
        is_agreed = versions and all(keys is versions[0] for keys in versions)
        return versions[0] if is_agreed and self.changed[job] < self.now - NEWS else None

    def _is_enqueued(self, process):
        if process.data == EQUAL:
            return not group_of(process.job)
        return isinstance(process.data, int) and self.job_of_item.get(process.data) == process.job

    def _options_of(self, process):
        return self.options.get(process.data, {}) if self._is_enqueued(process) else {}

    def trigger_of(self, process):
        if self._is_enqueued(process):  # its row leaves a host if it goes back to the queue
            return "enqueue"
        record = self.members[process.host].records.get(process.run)
        self.require(record, "every attempt is in the history", self.describe(process))
        return record["trigger"]

    def advance(self, until):
        for host, member in self.members.items():
            if member.obstacles:
                member.disturbed = until
                member.troubles[-1] = member.troubles[-1][0], until
            elif until > member.disturbed + NEWS:
                member.in_contact = until
            if self.is_host_full(host, self.settings):
                member.last_full = until
        for job in filter(self.is_shared, self.history):
            if keys := self.agreed_keys(job):
                self.slots += [(job, it, keys) for it in schedules.slots(keys, self.now, until)]

    # What was done

    def on_written(self, host, job, keys):
        member = self.members[host]
        member.files = {name: it for name, it in member.files.items() if file_of(name) != job}
        if keys is None:
            self.ever_lacking.add(job)
        for name, own in jobs_of(job, keys).items() if keys else ():
            if (name, own["version"]) not in self.versions:
                self.versions[name, own["version"]] = own
                self.history[name].append(own)
            member.files[name] = self.versions[name, own["version"]]
            if "pause_after_failures" in own:
                self.may_be_paused.add(name)
        if "down" not in member.obstacles:
            self._read_files(member)

    def _read_files(self, member):
        for job in member.files.keys() | member.jobs.keys():
            if member.files.get(job) is not member.jobs.get(job):
                self.changed[job] = self.now
                self.slots = [
                    (name, slot, keys)
                    for name, slot, keys in self.slots
                    if name != job or slot + schedules.longest_delay(keys) < self.now - NEWS
                ]
        member.jobs = dict(member.files)

    def _obstruct(self, host, obstacle, is_there):
        member = self.members[host]
        (member.obstacles.add if is_there else member.obstacles.discard)(obstacle)
        member.disturbed = self.now
        member.troubles.append((self.now, self.now))

    def on_went_down(self, host):
        self._obstruct(host, "down", True)

    def on_came_up(self, host):
        self._obstruct(host, "down", False)
        self._read_files(self.members[host])

    def on_stalled(self, host, is_stalled):
        self._obstruct(host, "stalled", is_stalled)

    def on_lost_power(self, host):
        pass  # it went down as well

    on_lost_runners = on_lost_power  # and it stalled

    def on_cut_off(self, host, is_cut_off):
        self._obstruct(host, "cut off", is_cut_off)

    def on_redis_down(self, _, is_down):
        for host in self.members:
            self._obstruct(host, "Redis is down", is_down)

    def on_wiped(self, host):
        self.wiped = self.now
        self.paused.clear()
        self.forget_inbox()
        self.on_redis_down(host, False)

    def on_clock_stepped(self, host, seconds):
        self.stepped = self.now

    def on_enqueued(self, host, job, items, options, reply):
        self.job_of_item |= dict.fromkeys(items, job)
        self.options |= dict.fromkeys({*items} - {EQUAL}, options)
        if isinstance(reply, ScheddError):
            self.require(job not in self.members[host].jobs, "refusals", f"enqueue {job}: {reply}")
        elif "id" not in options and items != [EQUAL]:
            for run, item in enumerate(items, reply):
                self.enqueued[item] = host, run, job, self.now + options.get("delay", 0)
                self.accepted[item] = self.now

    def on_triggered(self, host, job, slot, data, reply):
        keys = None if group_of(job) else self.members[host].jobs.get(job)
        is_right = isinstance(reply, ScheddError) != bool(keys and keys["enabled"])
        self.require(is_right or slot, "refusals", f"trigger {job}")

    def _named(self, host, job):
        return [name for name in self.members[host].files if job in (None, name)]

    def on_paused(self, host, job, reply):
        for name in self._named(host, job):
            self.may_be_paused.add(name)
            if self.is_calm_since(self.now) and self.is_shared(name) and self.agreed_keys(name):
                self.paused.setdefault(name, self.now + NEWS)

    def on_resumed(self, host, job, reply):
        for name in [job] if job else self.history:
            self.paused.pop(name, None)

    def on_drained(self, host, is_drained, reply):
        member = self.members[host]
        member.is_drained, member.drain_changed = is_drained, self.now

    def on_cancelled_job(self, host, job, reply):
        self.cancelled |= {job} if job else self.history.keys()

    def on_cancelled_run(self, host, record, reply):
        self.cancelled |= self.history.keys() if record["flow"] else {record["job"]}

    def on_retried_job(self, host, job, reply):
        has_flows = any(it["depends_on"] or "steps" in it for it in self.versions.values())
        self.retries_asked.update([job] if job and not has_flows else self.history.keys())

    def on_retried_run(self, host, record, step, reply):
        self.retries_asked.update(self.history.keys() if record["flow"] else [record["job"]])
        self.has_repeats |= bool(step) and not isinstance(reply, ScheddError)

    # Attempts

    def on_start(self, process):
        what, job, member = self.describe(process), process.job, self.members[process.host]
        keys = self.keys_of(process)
        if process.inputs:
            self.check_step(process, keys, what)
        if "only_if" in keys and not process.is_condition:
            return self._note_work(process, what)  # it has its condition's permit
        is_in_hand = "warm" in process.spec and self.now < member.drain_changed + BATCH_SECONDS
        self.require(is_in_hand or not member.is_drained, "a drained host starts nothing", what)
        if group_of(job):  # its flow keeps its command, and its limits are the current ones
            keys = member.jobs.get(job) or self.history[job][-1]
        else:
            self.require(keys is member.jobs.get(job), "a run starts as its file says", what)
            self.require(keys["enabled"], "a disabled job starts nothing", what)
        self.require(not self.exceeds_host(process, self.settings), "max_running", what)
        trigger = self.trigger_of(process)
        if trigger != "manual" and self.now > (since := self.paused.get(job, math.inf)):
            self.require(not self.is_calm_since(since), "a paused job starts nothing", what)
        if job in member.jobs:
            self._check_limits(process, keys, trigger, what)
        if trigger in _OF_SLOTS:
            self.check_is_slot(job, process.slot, self.history[job])
            is_due = process.started >= process.slot or self.stepped > process.slot - 60
            self.require(is_due, "never early", what)
            is_first = process.attempt == 1 and (job, process.slot) not in self.tried
            is_plain = self.is_shared(job) and self.changed[job] < process.slot - NEWS
            if is_first and is_plain and self.is_calm_since(self.began):
                check_rested(self, process, keys, self.changed[job] + NEWS, NEWS)
        if trigger == "enqueue":
            self.check_start_from_inbox(process, what)
        if trigger == "enqueue" and process.data in self.enqueued and self.stepped < self.began:
            self.require(
                self.now >= self.enqueued[process.data][3] - ROUNDING, "a delay holds", what
            )
        self._note_work(process, what)

    def _note_work(self, process, what):
        if work := self._work_of(process):
            self.tried.add(work)
            if not process.is_condition and process.outcome != "snoozed":
                self._check_repeat(process, self.attempts[work], what)
                self.attempts[work].append(process)

    def _work_of(self, process):
        if self._is_enqueued(process):
            return None if process.data == EQUAL else process.data
        is_slot = self.trigger_of(process) in _OF_SLOTS and self.is_shared(process.job)
        return (process.job, process.slot) if is_slot else None

    def _may_be_forgotten(self, process):
        """Whether Redis has lost it, and its host has had no chance to say so again."""
        member = self.members[process.host]
        is_restored = member.in_contact > self.wiped + NEWS
        return process.began < self.wiped + NEWS and not is_restored

    def _check_limits(self, process, keys, trigger, what):
        def counts(other):
            if keys["run_on"] == "all":
                return other.host is process.host and self.keys_of(other)["run_on"] == "all"
            # Nothing can stop what a killed runner has left, once its daemon has gone too.
            is_known = other.outcome != "lost" and not self._may_be_forgotten(other)
            return self.is_shared(other.job) and (is_known or other.host is process.host)

        if keys["run_on"] == "one" and not self.is_shared(process.job):
            return
        trigger = "schedule" if trigger == "catch_up" else trigger
        rivals = list(filter(counts, self.alive))
        limit = self.full_limit(process.job, keys, trigger, rivals, self.settings)
        self.require(not limit, limit, f"{what} beside {[*map(self.describe, rivals)]}")
        if key := (options := self._options_of(process)).get("key"):
            same = [
                it
                for it in rivals
                if it.job == process.job and self._options_of(it).get("key") == key
            ]
            self.require(len(same) < options.get("per_key", 1), "per_key", what)
        counted = [
            other
            for other in self.starts_of[process.job]
            if other.outcome != "snoozed"
            if counts(other) and other.began > max(self.wiped + NEWS, self.stepped)
            if rate_of(self.keys_of(other)) == rate_of(keys)
        ]
        allowed = self.rate_allows_at(keys, counted)
        self.require(self.now >= allowed - 0.01, "rate_limit", what)

    def _check_repeat(self, process, earlier, what):
        if not earlier:
            return
        job, first = process.job, earlier[0]
        what = f"{what} follows {self.describe(earlier[-1])}"
        if process.slot and (first.host, first.run) != (process.host, process.run):
            self.require(self.retries_asked[job], "never twice", f"{what}, which started twice")
        for other in earlier:
            member = self.members[other.host]
            if member.is_steady_since(other.began - NEWS) and self.wiped < self.began:
                self.require(other.ends <= self.now, "one attempt at a time", what)
                self.require(
                    other.outcome != "succeeded" or self.has_repeats,
                    "a success is not repeated",
                    what,
                )
        if self.is_calm_since(first.began):
            most = 1 + max(keys["retries"] for keys in self.history[job])
            most = max(most, 1 + self._options_of(process).get("retries", 0))
            self.require(len(earlier) < most * (1 + self.retries_asked[job]), "retries", what)

    def on_end(self, process):
        job, keys, what = process.job, self.keys_of(process), self.describe(process)
        if process.stopped_at and not process.is_condition and (work := self._work_of(process)):
            attempts = self.attempts[work]  # which lack one that was stopped before it could snooze
            attempts += [] if process in attempts else [process]
        if process.outcome == "stopped" and process.is_past_deadline:
            member = self.members[process.host]
            is_due = not member.is_steady_since(process.stopped_at - LEASE)
            self.require(is_due or self.stepped > self.began, "a lease is renewed", what)
            self._check_irreplaceable(process, keys, what)
        elif process.outcome == "stopped" and self.is_calm_since(process.began):
            is_wanted = not self.cancelled.isdisjoint((job, file_of(job))) or any(
                it["overlap"] == "replace" for it in self.history[file_of(job)]
            )
            self.require(is_wanted, "a run is stopped only on request", what)
        elif process.outcome == "succeeded" and self.is_shared(job):
            if process.is_condition or "for_each" in keys:
                return
            for child in filter(self.is_shared, self.history):
                child_keys = self.agreed_keys(child)
                if child_keys and child_keys.get("depends_on") == [job] and child_keys["enabled"]:
                    self.owed_children.append((child, process))

    def _check_irreplaceable(self, process, keys, what):
        if self.trigger_of(process) == "schedule" and "lock" not in keys and process.attempt == 1:
            until = process.ends + keys.get("kill_after", 10) + NEWS
            has_successor = schedules.slots(keys, process.slot, until)
            has_successor = (
                has_successor or 0 < schedules.after_run(keys) < until - process.slot + LEASE
            )
            is_edited = self.changed[process.job] > process.began - NEWS
            rule = "a scheduled run outlasts a lost lease"
            self.require(has_successor or is_edited or self.stepped > self.began, rule, what)

    def on_delivery(self, process):
        self.counts["deliveries"] += 1
        if process.job == "@notify":
            self.check_alert(process)

    # Reports

    def check(self):
        for host, member in self.members.items():
            records = (it for it in host.runs() if not it["job"].startswith("@"))
            member.records = {record["id"]: record for record in records}
        self.replay()
        for process in self.alive:
            state = self.members[process.host].records[process.run]["state"]
            is_shown = state == "running" or process.outcome == "lost" or process.stopped_at
            is_shown = is_shown or (process.is_condition and state == "waiting")
            self.require(is_shown, "what runs is shown", f"{self.describe(process)} is {state}")
        for host, member in self.members.items():
            for record in member.records.values():
                if record["state"] == "waiting":
                    what = f"run {record['id']} on {host.name}"
                    self.require(record.get("waiting_for"), "a waiting run says for what", what)
        self._check_promptness()
        self.check_redis()

    def _records_of(self, job):
        members = self.members.values()
        return [record for it in members for record in it.records.values() if record["job"] == job]

    def _is_unhindered(self, job, since, until):
        keys = self.agreed_keys(job)
        if not keys or not keys["enabled"] or keys.keys() & {"lock", "rate_limit"}:
            return False
        if self._has_other_results(job):
            return False
        is_settled = self.is_calm_since(since) and self.changed[job] < since - NEWS
        members = self.members.values()
        has_room = all(max(it.last_full, it.drain_changed + NEWS) < since for it in members)
        has_room &= any(job in it.jobs and not it.is_drained for it in members)
        is_idle = not any(
            it.ends >= since and it.began <= until
            for it in self.starts_of[job] + self.tries_of[job]
        )
        return is_settled and has_room and is_idle and job not in self.may_be_paused

    def _check_promptness(self):
        for job, slot, keys in self.slots:
            due_by = slot + schedules.longest_delay(keys) + NEWS
            is_new = self.checked < due_by <= self.now and (job, slot) not in self.tried
            if (
                is_new
                and job not in self.cancelled
                and self._is_unhindered(job, slot - NEWS, due_by)
            ):
                self.require(False, "what may start does start", f"{job} at {self.clock(slot)}")
        for item, (host, run, job, due) in self.enqueued.items():
            is_due = due < self.now - NEWS and item not in self.tried and self.is_shared(job)
            is_due = is_due and not self.may_wait_for_room(self.accepted[item])
            if is_due and self._is_unhindered(job, self.now - NEWS, self.now):
                state = self.members[host].records[run]["state"]
                self.require(state != "waiting", "what may start does start", f"run {run} of {job}")
        due = [it for it in self.owed_children if it[1].ends < self.now - NEWS]
        self.owed_children = [it for it in self.owed_children if it not in due]
        for child, parent in due:
            self._check_child(child, parent)
        self.checked = self.now

    def _check_child(self, child, parent):
        changed = max(self.changed[child], self.changed[parent.job])
        if parent.flow and max(self.changed.values()) > self.began + NEWS:
            return  # its flow may have begun with other links
        has_both = any({child, parent.job} <= it.jobs.keys() for it in self.members.values())
        if has_both and self.is_calm_since(parent.began) and changed < parent.began - NEWS:
            has_followed = any(
                record["state"] in OPEN or instant(record["finished"]) > parent.ends - NEWS
                for record in self._records_of(child)
                if record["trigger"] in ("dependency", "backfill")
                and (record["finished"] or record["state"] in OPEN)
            )
            what = f"{child} after {self.describe(parent)}"
            self.require(has_followed or child in self.cancelled, "dependency runs appear", what)

    def open_runs(self):
        members = self.members.items()
        records = ((host, record) for host, it in members for record in it.records.values())
        return [(host.name, it["id"], it["job"]) for host, it in records if it["state"] in OPEN]

    def check_drained(self):
        self.require(not self.open_runs(), "backlogs drain", self.open_runs())
        self.check_flows_ended()
        self.check_inbox_drained()
        for item, (host, run, job, _) in self.enqueued.items():
            what, record = f"run {run} of {job} on {host.name}", self.members[host].records.get(run)
            self.require(record, "no run is lost", what)
            outcomes = {process.outcome for process in self.attempts[item]}
            if self._has_other_results(job):
                continue
            if record["state"] == "skipped":
                self.require(
                    self.may_lack_results(self.members[host]), "the history is right", what
                )
            if record["state"] == "cancelled":
                is_wanted = job in self.cancelled or "stopped" in outcomes
                self.require(is_wanted, "an enqueued run is not lost", what)
            else:
                is_right = outcomes and (record["state"] != "succeeded" or "succeeded" in outcomes)
                self.require(is_right, "an enqueued run is not lost", f"{what}: {record['state']}")
        for job, slot, _ in self.slots:
            self._check_slot(job, slot)

    def _has_other_results(self, job):
        """Than those of its own attempts."""
        return any(it.keys() & {"steps", "only_if"} for it in self.history[job])

    def _check_slot(self, job, slot):
        self.counts["slots"] += 1
        what = f"slot {self.clock(slot)} of {job}"
        states = {
            host.name: [it["state"] for it in member.records.values() if _covers(it, job, slot)]
            for host, member in self.members.items()
        }
        self.require(any(states.values()), "every slot is accounted for", what)
        outcomes = {process.outcome for process in self.attempts.get((job, slot), ())}
        shown = {state for each in states.values() for state in each}
        if any("steps" in it for it in self.history[job]) or self.has_repeats:
            outcomes = shown
        is_right = ("succeeded" in shown) == ("succeeded" in outcomes)
        self.require(is_right, "the history is right", f"{what}: {states}, {outcomes}")
        if self.wiped < self.began and job not in self.ever_lacking:
            states = {
                host.name: states[host.name]
                for host, member in self.members.items()
                if not self.may_lack_results(member)
            }
            self.require(all(states.values()), "every host records each slot", f"{what}: {states}")
            if "succeeded" in outcomes:
                is_agreed = all("succeeded" in each for each in states.values())
                self.require(is_agreed, "the hosts' histories agree", f"{what}: {states}")


def _covers(record, job, slot):
    if record["job"] != job or record["trigger"] not in _OF_SLOTS:
        return False
    return instant(record["slot"]) <= slot <= instant(record["last_slot"] or record["slot"])
