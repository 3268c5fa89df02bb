"""What the models of one host and of a cluster share: replaying events, and the limits on a start.

A model is told what an admin and accidents did, and sees what the runners started and what the
reports say.
"""

import math
from collections import Counter, defaultdict

from tests.simulation.model import schedules

FAILED = {"failed", "timed_out", "lost"}
OPEN = {"waiting", "running"}
ROUNDING = 0.002  # reports give times to the millisecond
ORPHAN_SECONDS = 0.11  # a daemon sees this soon that a process with no runner has ended
BATCH_SECONDS = 0.101  # a warm worker begins the runs that it holds within this time
NEWS = 3  # a host in contact hears within this time of what another has done
EQUAL = "equal"  # the data of each run that is enqueued with `unique` or `debounce`

# The order of what happens in one instant
ENDS, ACTS, APPEARS, STARTS = range(4)


class Violation(AssertionError):
    def __init__(self, rule, detail):
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


def rate_of(keys):
    """(starts, seconds), or None."""
    if "rate_limit" not in keys:
        return None
    starts, _, period = keys["rate_limit"].partition("/")
    return int(starts), int(period.removesuffix("s"))


class Model:
    def __init__(self, world, ignored):
        self.world, self.ignored = world, ignored
        self.began = self.now = world.now
        self.counts = Counter()
        self.alive = []
        self.starts_of = defaultdict(list)  # job -> processes
        self.tries_of = defaultdict(list)  # and those of its `only_if`
        self.versions = {}  # a job, and the version in a process's environment -> its keys
        self._events = []
        self._starts_seen = self._conditions_seen = self._deliveries_seen = 0

    def require(self, condition, rule, detail=""):
        if not condition and rule not in self.ignored:
            raise Violation(rule, f"{detail} (at {self.clock(self.now)})")

    def clock(self, instant):
        """Seconds since the case began."""
        return f"{instant - math.floor(self.began):.3f}s"

    def describe(self, process):
        slot = f" for slot {self.clock(process.slot)}" if process.slot else ""
        where = f" on {process.host.name}" if len(self.world.hosts) > 1 else ""
        return f"attempt {process.attempt} of run {process.run} of {process.job}{slot}{where}"

    # Replaying

    def note(self, host, event, *facts):
        self.expect(self.world.now, ACTS, getattr(self, f"on_{event}"), host, *facts)

    def expect(self, at, order, handler, *facts):
        self._events.append((at, order, len(self._events), handler, facts))

    @property
    def has_news(self):
        return bool(self._events or self.new_starts())

    def new_starts(self):
        world = self.world
        return world.conditions[self._conditions_seen :] + world.starts[self._starts_seen :]

    def replay(self):
        """Go through all that has happened since the last call, in order."""
        world = self.world
        starts, self._starts_seen = self.new_starts(), len(world.starts)
        self._conditions_seen = len(world.conditions)
        for process in sorted(starts, key=lambda it: it.pid):
            self.expect(process.began, STARTS, self._start, process)
        for process in self.alive + starts:
            if process.ends <= world.now:
                order = STARTS + 1 if process.ends == process.began else ENDS
                self.expect(process.ends, order, self._end, process)
                if process.is_unwatched:
                    self.expect(process.ends + ORPHAN_SECONDS, ENDS, lambda: None)
        for process in world.deliveries[self._deliveries_seen :]:
            self.expect(process.began, STARTS, self.on_delivery, process)
        self._deliveries_seen = len(world.deliveries)
        events, self._events = sorted(self._events), []
        for at, _, _, handler, facts in events:
            self.advance(at)
            self.now = at
            handler(*facts)
        self.advance(world.now)
        self.now = world.now

    def _start(self, process):
        self.counts["attempts"] += 1
        if process.run:
            self.on_start(process)
            (self.tries_of if process.is_condition else self.starts_of)[process.job].append(process)
        else:
            self.on_run_once(process)
        self.alive.append(process)

    def _end(self, process):
        self.alive.remove(process)
        if process.is_unwatched:
            self.on_unwatched_end(process)
        if process.run:
            self.on_end(process)

    def on_unwatched_end(self, process):
        pass

    def on_backed_up(self, host, result):
        self.require(not result.exit_code, "a backup can always be made", result.output)

    def compare_reply(self, reply, record):
        differences = {key for key in reply.keys() & record if reply[key] != record[key]}
        self.require(not differences, "wait agrees with the history", f"{differences} differ")

    # Limits

    def keys_of(self, process):
        """Its file, and each `_defaults.toml` above that, gives it a variable with a version."""
        env = process.spec["env"]
        version = ".".join(env[name] for name in sorted(env) if name.startswith("VERSION"))
        return self.versions[process.job, version]

    def full_limit(self, job, keys, trigger, rivals, settings):
        """Which of `concurrency` and `lock` keeps a run from starting beside these processes."""
        own = [process for process in rivals if process.job == job]
        if keys["overlap"] == "allow" and trigger in ("schedule", "catch_up"):
            own = [it for it in own if trigger == self.trigger_of(it) == "catch_up"]
        if len(own) >= keys["concurrency"]:
            return "concurrency"
        if lock := keys.get("lock"):
            holders = sum(process.spec.get("lock") == lock for process in rivals)
            if holders >= settings.get("locks", {}).get(lock, 1):
                return "lock"
        return None

    def exceeds_host(self, process, settings):
        """Whether it is one process too many, even if runs share workers as well as they can."""
        going = [it for it in self.alive if it.run and it.host is process.host and not it.is_head]
        count, sizes = 0, {}
        for each in (*going, process):
            if size := each.spec.get("per_worker"):
                sizes.setdefault(each.job, []).append(size)
            else:
                count += 1
        count += sum(-(-len(it) // max(it)) for it in sizes.values())
        return count > settings.get("max_running", 2000)

    def is_host_full(self, host, settings):
        """Whether it may be, as it is if no two runs are in one worker."""
        running = sum(it.host is host and not it.is_head for it in self.alive if it.run)
        return running >= settings.get("max_running", 2000)

    def rate_allows_at(self, keys, starts):
        """When a job with these earlier starts may next start."""
        limit, period = rate_of(keys) or (math.inf, 0)
        return starts[-limit].began + period if len(starts) >= limit else -math.inf

    def check_is_slot(self, job, slot, versions):
        is_real = any(schedules.is_slot(it, slot) or schedules.after_run(it) for it in versions)
        self.require(is_real, "only real slots", f"{job} has no slot at {self.clock(slot)}")
