"""What becomes of a slot: armed ahead, started, made to wait, or skipped (`overlap`)."""

from schedd.engine import backlog, downtime, health, launches, records, room, timing
from schedd.engine.state import Engine, Entry, Verdict
from schedd.model import Run

# Time enough to commit a claim and start an interpreter, and more when many are due together.
_LEAD = 0.2
_LEAD_A_JOB = 0.003
_LONGEST_LEAD = 5.0


def arming_time(engine: Engine) -> float:
    due = engine.arming.first()
    if due == float("inf"):
        return due
    return due - min(_LONGEST_LEAD, _LEAD + _LEAD_A_JOB * engine.arming.crowd(due))


def serve(engine: Engine, limit: int) -> None:
    for name in engine.deciding.pop(engine.now, limit):
        _decide(engine, engine.jobs[name])
    if arming_time(engine) <= engine.now:
        for name in engine.arming.pop(max(engine.now, engine.arming.first()), limit):
            entry = engine.jobs[name]
            if entry.due <= engine.now:
                _decide(engine, entry)
            elif _may_arm(engine, entry):
                _claim(engine, entry, entry.due)
            else:
                engine.deciding.set(name, entry.due)


def confirm(engine: Engine, entry: Entry) -> None:
    """The claimed slot started, or may have: it is never to be claimed again."""
    assert entry.claim is not None and entry.claim.slot is not None
    state = entry.state
    state.cursor = max(state.cursor, entry.claim.slot)
    state.claim = state.stretch = state.overlaps = 0
    entry.claim = None
    timing.plan(engine, entry)


def take_back(engine: Engine, entry: Entry, run: Run) -> bool:
    """The claimed slot did not start. Leave it to be decided anew, if it is still the next."""
    assert run.slot is not None
    entry.claim, entry.state.claim = None, 0
    entry.disarmed_slot = run.slot
    is_next = entry.state.cursor < run.slot
    if is_next:
        engine.ledger.discard(run)
    timing.plan(engine, entry)
    return is_next


def _may_arm(engine: Engine, entry: Entry) -> bool:
    """Only if nothing is in the way already. Everything else is decided when the slot is due."""
    return (
        entry.state.paused_at is None
        and entry.disarmed_slot != entry.state.next_slot
        and not entry.job.rate_limit
        and not room.obstacle(engine, entry.job, overlapping=entry.job.overlap == "allow")
        and not backlog.waiting_slots(engine, entry)
        and (verdict := room.verdict(engine, entry.job, overlapping=entry.job.overlap == "allow"))
        is not None
        and not (verdict.obstacle or verdict.waiting)
    )


def _claim(engine: Engine, entry: Entry, at: float | None) -> None:
    run = Run(engine.ledger.reserve(1), entry.job.name, "schedule", slot=entry.state.next_slot)
    run.created = entry.due
    engine.ledger.add(run)
    launches.start(engine, entry, [run], at)
    entry.claim, entry.state.claim = run, run.id
    engine.ledger.save_state(entry.state)
    timing.plan(engine, entry)


def _decide(engine: Engine, entry: Entry) -> None:
    job, state, slot = entry.job, entry.state, entry.state.next_slot
    if entry.claim is not None:
        engine.log("error", "the runner does not answer", job=job.name, run=entry.claim.id)
        confirm(engine, entry)
        return
    assert slot is not None
    if not timing.is_timely(engine, entry, entry.due):
        downtime.catch_up(engine, entry)
    elif state.paused_at is not None:
        records.unrun(engine, entry, "skipped", state.pause_reason, slot)
    elif verdict := room.verdict(engine, job, overlapping=job.overlap == "allow"):
        _apply_overlap(engine, entry, slot, verdict)
    else:  # the cluster's answer brings us back; without one, the slot is soon too late
        engine.deciding.set(job.name, entry.due + timing.GRACE + 1)
        return
    if entry.claim is None:
        state.cursor = max(state.cursor, slot)
        timing.plan(engine, entry)


def _apply_overlap(engine: Engine, entry: Entry, slot: int, verdict: Verdict) -> None:
    job = entry.job
    own = ("job", job.name)
    running, waiting_here = room.holders(engine, own), backlog.waiting_slots(engine, entry)
    waiting = len(waiting_here) + verdict.waiting
    if job.overlap == "allow":
        has_room = waiting < downtime.MOST_WAITING_SLOTS
    else:
        has_room = len(running) + waiting < job.concurrency and not verdict.is_own

    if not has_room and (waiting or job.overlap == "skip"):
        if verdict.is_own or running:
            rival = verdict.obstacle if verdict.is_own else room.describe(engine, own)
            if (fleet := engine.fleet_of(job)) and not verdict.is_own:
                rival = f"a run on {fleet.name}"  # in the words of every host, to make one record
            reason = f"overlap: {rival} was still running"
        else:
            rival = "a run" if engine.fleet_of(job) else f"run {waiting_here[0].id}"
            reason = f"overlap: {rival} was still waiting"
        health.note_overlap(engine, entry, records.unrun(engine, entry, "skipped", reason, slot))
    elif (
        has_room
        and not (waiting or verdict.obstacle)
        and not room.obstacle(engine, job, overlapping=True)
        and room.next_start_allowed(engine, entry) <= engine.now
    ):
        _claim(engine, entry, None)
    else:
        run = backlog.add(engine, entry, "schedule", slot)
        entry.state.stretch = entry.state.overlaps = 0
        if not has_room and job.overlap == "replace":
            if running:
                launches.stop_oldest(engine, job.name, f"replaced by run {run.id}")
            elif engine.fleet:
                engine.fleet.operations.append(["replace", job.name])
