"""When each job's next slot is due: its schedule, a clock set back, `jitter` and `spread`."""

import hashlib
from collections.abc import Iterable

from schedd.config.job import Job
from schedd.engine.state import Engine, Entry, Fleet
from schedd.schedule import Schedule

# A slot later than this was not just slow to be served: the daemon was frozen, which is downtime.
GRACE = 10.0
# A cluster's hosts claim a slot this long before it is due; the one whose turn it is, sooner.
_CLAIM_LEAD = 0.5
_HEAD_START = 0.3


def timetable(entry: Entry) -> Schedule | None:
    schedule = entry.job.timetable if entry.job.enabled else None
    if schedule is not None and entry.state.fixed_after > entry.state.cursor:
        return schedule.without_fixed_until(entry.state.fixed_after)
    return schedule


def plan(engine: Engine, entry: Entry) -> None:
    """Find the first slot after the cursor, and wake for it."""
    if entry.claim is not None:
        engine.arming.clear(entry.job.name)
        # The runner's answer brings us back here. The timer is for a runner that gives none.
        engine.deciding.set(entry.job.name, min(entry.due, engine.now + GRACE) + GRACE)
        return
    state = entry.state
    if state.era != engine.ledger.clock.era:
        _follow_clock_back(engine, entry)
    schedule = timetable(entry)
    state.next_slot = schedule.next_after(state.cursor) if schedule else None
    engine.ledger.save_state(state)
    wake_for_next_slot(engine, entry)


def wake_for_next_slot(engine: Engine, entry: Entry) -> None:
    name, state, slot = entry.job.name, entry.state, entry.state.next_slot
    fleet = engine.fleet_of(entry.job)
    stop_waking(engine, name)
    if slot is None or slot > state.owned_until:
        disown(engine, entry)
    if slot is None:
        return
    entry.due = due_time(engine, entry, slot)
    if fleet is None or state.owned_until:
        engine.arming.set(name, entry.due)
    else:
        lead = _CLAIM_LEAD + _HEAD_START * has_turn(fleet, f"{name}@{slot}")
        fleet.claiming.set(name, entry.due - lead + min(0.0, fleet.skew))


def stop_waking(engine: Engine, name: str) -> None:
    engine.arming.clear(name)
    engine.deciding.clear(name)
    if engine.fleet:
        engine.fleet.claiming.clear(name)


def disown(engine: Engine, entry: Entry) -> None:
    """None of the slots that this host won is left. Tell the cluster if the last never came."""
    state = entry.state
    if engine.fleet and state.owned_until > state.cursor:
        engine.fleet.operations.append(["disown", state.name, state.owned_until])
    state.owned_until = 0


def has_turn(fleet: Fleet, subject: str) -> bool:
    """All hosts pick the same one of their number for a subject, and each equally often."""
    return not fleet.hosts or fleet.hosts[int(_fraction(subject) * len(fleet.hosts))] == fleet.me


def horizon(engine: Engine, entry: Entry, until: float) -> float:
    """A host accounts only for the slots that it won."""
    return min(until, entry.state.owned_until) if engine.fleet_of(entry.job) else until


def is_timely(engine: Engine, entry: Entry, due: float) -> bool:
    fleet = engine.fleet_of(entry.job)
    return due >= max(engine.awake_since, engine.now - GRACE, fleet.reachable_since if fleet else 0)


def due_time(engine: Engine, entry: Entry, slot: int) -> float:
    """Never as late as the slot after, so that slots fall due in order."""
    fleet = engine.fleet_of(entry.job)
    # A host whose clock is fast waits for the others'.
    return slot + _offset(engine, entry.job, slot) + (max(0.0, fleet.skew) if fleet else 0)


def _offset(engine: Engine, job: Job, slot: int) -> float:
    share = engine.pools.get(job.spread, {}).get(job.name, 0.0) if job.spread else 0.0
    if not (share or job.jitter) or job.timetable is None:
        return 0
    following = job.timetable.next_after(slot)
    gap = following - slot if following else job.jitter
    offset = share * min(gap, job.timetable.interval or gap)
    return offset + _fraction(f"{job.seed}@{slot}") * min(job.jitter, gap - offset)


def balance_pools(engine: Engine, members: Iterable[Entry]) -> None:
    """Give each member its place. One whose cycle has begun keeps its old time for that cycle."""
    names: dict[str, list[str]] = {}
    for entry in members:
        if entry.job.spread and entry.job.enabled and not entry.conflicted:
            names.setdefault(entry.job.spread, []).append(entry.job.name)
    before = engine.pools
    engine.pools = {
        pool: {name: index / len(joined) for index, name in enumerate(sorted(joined))}
        for pool, joined in names.items()
    }
    for pool, shares in engine.pools.items():
        old_shares = before.get(pool, {})
        for name, share in shares.items():
            entry, old_share = engine.jobs[name], old_shares.get(name)
            if share == old_share or entry.claim or entry.state.next_slot is None:
                continue
            if old_share is None or entry.state.next_slot > engine.now:
                wake_for_next_slot(engine, entry)


def _fraction(seed: str) -> float:
    return int.from_bytes(hashlib.sha256(seed.encode()).digest()[:6]) / 2**48


def _follow_clock_back(engine: Engine, entry: Entry) -> None:
    clock, state, now = engine.ledger.clock, entry.state, engine.now
    disown(engine, entry)
    if state.era < clock.correction_era:
        state.fixed_after = 0.0
        state.cursor = min(state.cursor, now)
    elif state.cursor > now:
        state.fixed_after = max(state.fixed_after, state.cursor)
        state.cursor = min(state.cursor, now + _breathing_space(engine, entry))
    state.era = clock.era
    state.stretch = 0
    state.succeeded_at = min(state.succeeded_at, now)
    state.alerted_at = min(state.alerted_at, now)
    if state.paused_at is not None:
        state.paused_at = min(state.paused_at, now)


def _breathing_space(engine: Engine, entry: Entry) -> float:
    """Half the wait that was left, so that a small step just after a slot does not double it."""
    schedule = entry.job.timetable
    if schedule is None or (first := schedule.next_after(engine.now)) is None:
        return 0.0
    second, expected = schedule.next_after(first), schedule.next_after(entry.state.cursor)
    if second is None or expected is None:
        return 0.0
    wait_left = expected - (engine.now + engine.ledger.clock.step)
    return max(0.0, min(wait_left, second - first)) / 2
