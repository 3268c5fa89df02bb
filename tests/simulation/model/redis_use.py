"""What docs/cluster.md says of the inbox, and docs/cluster-failures.md of Redis's memory."""

import math

from tests.simulation.model.common import NEWS

_MB = 2**20
_UNMEASURED = _MB / 4  # what each host may add to a stream before it looks at the size


class RedisRules:
    """A part of ClusterModel."""

    def set_up_redis(self):
        self.inbox = {}  # item -> (job, true time at which it is due)
        self.unusable, self.bad_entries = set(), set()  # items that must not run, and be rejected
        self.maxmemory = 0
        self.full_since = self.full_until = -math.inf
        self.has_large_results = False

    @property
    def is_redis_full(self):
        return self.full_until == math.inf

    def on_limited_redis(self, host, maxmemory):
        self.maxmemory = maxmemory

    def on_filled_redis(self, host, is_full):
        if is_full != self.is_redis_full:
            self.full_since = self.now if is_full else self.full_since
            self.full_until = math.inf if is_full else self.now

    def on_large_results(self, host):
        self.has_large_results = True

    def may_wait_for_room(self, accepted):
        """Whether a run may not have reached the shared queue before Redis filled."""
        was_queued = accepted < self.full_since - NEWS and self.is_calm_since(accepted)
        return self.full_until > self.now - NEWS and not was_queued

    def may_lack_results(self, member):
        """Whether entries may have been dropped while the host was away."""
        return self.has_large_results and bool(member.troubles)

    def on_added_to_inbox(self, host, job, item, fields, is_added):
        self.counts["inbox entries"] += 1
        self.require(is_added != self.is_redis_full, "a full Redis refuses XADD", item)
        self.job_of_item[item] = job
        self.options[item] = {"key": fields["key"]} if "key" in fields else {}
        is_malformed = not isinstance(fields.get("priority", 0), int)
        if not is_added or is_malformed:
            self.unusable.add(item)
            self.bad_entries |= {item} if is_added else set()
        elif self.agreed_keys(job) and self.is_shared(job):
            self.inbox[item] = job, self.now + fields.get("delay", 0)

    def forget_inbox(self):
        self.inbox, self.bad_entries = {}, set()

    def check_start_from_inbox(self, process, what):
        self.require(process.data not in self.unusable, "a bad entry adds no run", what)
        if process.data in self.inbox and self.stepped < self.began:
            self.require(self.now >= self.inbox[process.data][1] - 0.01, "a delay holds", what)

    def owed_by_inbox(self):
        """Item -> (job, due), for the entries that are sure to start and have yet to."""
        return {
            item: (job, due)
            for item, (job, due) in self.inbox.items()
            if item not in self.tried and job not in self.cancelled | self.ever_lacking
            if self.is_shared(job) and not self._has_other_results(job)
        }

    def check_redis(self):
        for item, (job, due) in self.owed_by_inbox().items():
            is_late = due < self.now - NEWS and self._is_unhindered(job, self.now - NEWS, self.now)
            self.require(not is_late, "what may start does start", f"entry {item} of {job}")
        if self.maxmemory:
            most = self.maxmemory / 4 + _UNMEASURED * len(self.members)
            size = self.network.size_of("events")
            self.require(size <= most, "results do not fill Redis", f"events has {size} bytes")
        settled = max(self.full_since, 0 if self.is_redis_full else self.full_until)
        if self.full_since > self.began and settled < self.now - NEWS:
            for host in self.members if self.is_calm_since(self.now) else ():
                warnings = host.health()["daemon"]["cluster"]["warnings"]
                is_said = any("Redis is full" in it for it in warnings)
                self.require(is_said == self.is_redis_full, "a full Redis shows", warnings)

    def check_inbox_drained(self):
        self.require(not self.owed_by_inbox(), "an inbox entry is not lost", self.owed_by_inbox())
        missing = self.bad_entries - self.network.rejected_items()
        self.require(not missing, "a bad entry is rejected, with the cause", missing)
