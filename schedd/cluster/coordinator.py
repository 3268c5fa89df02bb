"""The engine's coordinator in a cluster: it gives Redis's last answers, and notes what to ask.

It does no I/O, so a command that works while the daemon is down uses it too.
"""

import json
import math
from collections.abc import Callable

from schedd.cluster import names
from schedd.cluster.messages import AskOwner, CloseSchedule, DisownSlot, Message, Replace, SwapJoin
from schedd.config.delays import fraction
from schedd.config.job import TIMETABLE_KEYS, Job
from schedd.config.settings import Cluster
from schedd.engine.api import Allocation
from schedd.engine.coordinator import Closing, Coordinator, Permit
from schedd.errors import Conflict
from schedd.model import Flow, JobState, RunRecord
from schedd.timers import Timers

# Hosts claim a slot this long before it is due; the one whose turn it is, sooner.
_CLAIM_LEAD = 0.5
_HEAD_START = 0.3
LOOK_DELAY = 2.0  # a drained host looks this long after a slot whether another has taken it


class RedisCoordinator(Coordinator):
    def __init__(self, me: str, name: str, settings: Cluster) -> None:
        self.me = me
        self.settings = settings  # of the cluster that the host is in, or has yet to leave
        self.former_ids: list[str] = []  # from before a restore or a new name
        self.name = name  # of this host, for people
        self.hosts: list[str] = []  # the live ones, sorted
        self.skew = 0.0  # how far our clock is ahead of the cluster's
        self.reachable_since = 0.0
        self.is_alert_sender: Callable[[str], bool] = lambda job: True

        self.claiming = Timers()  # when to ask for each job's next slot
        self.asking: dict[str, bool] = {}  # job -> whether it may overlap
        self.permits: dict[str, Permit] = {}  # they hold only until the engine is idle
        self.outgoing: list[Message] = []
        # A run of a flow or a backfill needs a permit that was asked for in its name.
        self.next_up: dict[str, int] = {}  # job -> the run to ask for
        self.covered: dict[str, int] = {}  # job -> the run that its permit is for

        self.is_in_touch = False
        self.kept_flows: set[str] = set()  # which no host can adopt while this one is out of touch
        self.held_up: set[int] = set()  # flows that wait for this host to be in touch again
        self.retried: list[int] = []  # copies of flows that are yet to be shown as going again
        self.silent_hosts: set[str] = set()  # by name
        self.join_versions: dict[str, str] = {}  # of the joins as this host has them, by child
        self.joining: set[str] = set()

    def shares(self, job: Job) -> bool:
        # Alerts must go out with Redis down too.
        return job.run_on == "one" and not job.name.startswith("@")

    def is_leased(self, allocation: Allocation) -> bool:
        """Whether the cluster counts on its runs to end if this host goes silent."""
        is_shared = allocation.job is None or self.shares(allocation.job)
        return is_shared or any(run.ref for run in allocation.runs.values())

    def reserve_slot(self, job: Job, state: JobState, due: float, is_drained: bool) -> bool:
        if (state.next_slot or 0) > state.owned_until:
            self.release_slots(state)
        if state.owned_until or not self.shares(job):
            self.claiming.clear(job.name)
            return True
        lead = _CLAIM_LEAD + _HEAD_START * self._has_turn(f"{job.name}@{state.next_slot}")
        at = due + LOOK_DELAY if is_drained else due - lead + min(0.0, self.skew)
        self.claiming.set(job.name, at)
        return False

    def release_slots(self, state: JobState) -> None:
        self.claiming.clear(state.name)
        if state.owned_until > state.cursor:  # the last that this host won never came
            self.outgoing.append(DisownSlot(state.name, state.owned_until))
        state.owned_until = 0

    def close_schedule(
        self, job: Job, state: JobState, closing: Closing, *, is_removed: bool
    ) -> None:
        keys = timetable_keys(job)
        span = int(state.cursor), closing.last, int(closing.at)
        why = closing.code, closing.reason
        self.outgoing.append(CloseSchedule(job.name, keys, *span, is_removed, state.run_slot, *why))

    def horizon(self, job: Job, state: JobState) -> float:
        return state.owned_until if self.shares(job) else math.inf

    def clock_lead(self, job: Job) -> float:
        return max(0.0, self.skew) if self.shares(job) else 0.0

    def available_since(self, job: Job) -> float:
        return self.reachable_since if self.shares(job) else 0.0

    def downtime_cause(self, job: Job) -> str:
        if self.shares(job):
            return "every host was down, or Redis was out of reach"
        return super().downtime_cause(job)

    def permit(self, job: Job, *, overlapping: bool) -> Permit | None:
        if not self.shares(job):
            return super().permit(job, overlapping=overlapping)
        if (known := self.permits.get(job.name)) and known.overlapping == overlapping:
            return known
        self.asking.setdefault(job.name, overlapping)
        return None

    def startable(self, job: Job, runs: list[RunRecord]) -> list[RunRecord]:
        """An enqueued run starts only as it comes out of the shared queue, with its permit.

        A run of a flow or a backfill starts alone, and only with a permit that names it.
        """
        if not self.shares(job):
            return runs
        name, has_permit = job.name, job.name in self.permits
        runs = [it for it in runs if it.trigger != "enqueue" or it.flow or (it.ref and has_permit)]
        if not (runs and _is_named(runs[0])):
            self.next_up.pop(name, None)
            return [run for run in runs if not _is_named(run)]
        self.next_up[name] = runs[0].id
        if has_permit and self.covered.get(name) != runs[0].id and not self.permits[name].obstacle:
            del self.permits[name]
        return runs[:1]

    def name_in_cluster(self, job: Job, local_name: str, *, is_running: bool) -> str:
        if not self.shares(job):
            return local_name
        return f"a run on {self.name}" if is_running else "a run"

    def replace_oldest(self, job: Job) -> None:
        if self.shares(job):
            self.outgoing.append(Replace(job.name))

    def owns_flow(self, flow: Flow) -> bool:
        if flow.host is None or self.is_in_touch or flow.ref in self.kept_flows:
            return True
        self.held_up.add(flow.id)
        return False

    def flow_host(self, run: RunRecord) -> str | None:
        return (run.host or "another host") if names.flow_of(run.ref) else None

    def forward(self, flow: Flow, verb: str, steps: list[str], *, dry_run: bool = False) -> None:
        if flow.host in self.silent_hosts and flow.state in ("succeeded", "skipped"):
            raise Conflict(f"Only {flow.host} has the inputs of flow {flow.id}, and it is silent.")
        if not dry_run:
            request = json.dumps([[flow.generation, flow.cancels], steps])
            self.outgoing.append(AskOwner(flow.ref or "", verb, request, flow.host or ""))
            self.retried += [flow.id] * (verb == "retry")

    def swap_join(self, child: Job, flow: Flow, state: str, parents: list[str]) -> bool:
        if not self.shares(child):
            return True
        version = self.join_versions.get(child.name, "")
        self.outgoing.append(SwapJoin(child.name, version, state, parents, flow.ref or ""))
        self.joining.add(child.name)
        return False

    def is_joining(self, child: str) -> bool:
        return child in self.joining

    def sends_alerts_for(self, job: Job) -> bool:
        return not self.shares(job) or self.is_alert_sender(job.name)

    def _has_turn(self, subject: str) -> bool:
        """All hosts pick the same one of their number for a subject, and each equally often."""
        return not self.hosts or self.hosts[int(fraction(subject) * len(self.hosts))] == self.me


def timetable_keys(job: Job) -> str:
    """The JSON of all that is needed to work out the job's slots."""
    return json.dumps({key: getattr(job, key) for key in (*TIMETABLE_KEYS, "shared")})


def _is_named(run: RunRecord) -> bool:
    """Whether Redis must know that a permit is for this run."""
    return bool(run.flow) or run.trigger == "backfill"
