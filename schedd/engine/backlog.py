"""Starting waiting runs, whatever their trigger. They stay in the ledger, not in memory."""

from schedd.engine import launches, room
from schedd.engine.state import Engine, Entry
from schedd.model import MANUAL, URGENT, Run, Trigger

# A warm worker is given about this much work at once, so that quick runs share one commit.
_BATCH_SECONDS = 0.02
_BATCH_RUNS = 1000
_BATCH_BYTES = 2**20
_RELEASED_A_TICK = 2000


def add(
    engine: Engine, entry: Entry, trigger: Trigger, slot: int | None = None, data: str | None = None
) -> Run:
    priority = MANUAL if trigger == "manual" else URGENT
    run = Run(engine.ledger.reserve(1), entry.job.name, trigger, priority, slot, data)
    run.created = engine.now
    if obstacle := room.obstacle(engine, entry.job):
        run.waited_for = room.describe(engine, obstacle)
    engine.ledger.add(run)
    engine.stir(run.job)
    if fleet := engine.fleet_of(entry.job):
        fleet.waiting.add(run.job)
    return run


def waiting_slots(engine: Engine, entry: Entry) -> list[Run]:
    """The job's slots that wait for their first attempt."""
    waiting = engine.ledger.waiting_urgently(entry.job.name) if entry.has_waiting else []
    return [run for run in waiting if run.slot is not None and not run.attempt]


def dispatch(engine: Engine, limit: int) -> None:
    """Start what can start, in at most about `limit` steps. Jobs take turns at a shared lock."""
    for name in engine.delays.pop(engine.now, limit):
        engine.stir(name)
    for _ in range(limit):
        if (next_up := _next_in_line(engine)) is None:
            return
        if entry := engine.jobs.get(next_up):
            blocked_by = _start_one(engine, entry)
            if blocked_by != entry.state.blocked_by:
                entry.state.blocked_by = blocked_by
                engine.ledger.save_state(entry.state)


def _next_in_line(engine: Engine) -> str | None:
    while engine.freed:
        resource = next(iter(engine.freed))
        line = engine.waiters.get(resource)
        if line and not room.is_full(engine, resource):
            name = next(iter(line))
            del line[name]
            return name
        del engine.freed[resource]
        if not line:
            engine.waiters.pop(resource, None)
    if engine.stirred:
        name = next(iter(engine.stirred))
        del engine.stirred[name]
        return name
    return None


def _start_one(engine: Engine, entry: Entry) -> str:
    """Start the job's next run or batch, or arrange to be called again. Returns what it lacks."""
    job, ledger = entry.job, engine.ledger
    due = ledger.next_due(job.name)
    if due is not None and due <= engine.now:
        ledger.release_due(job.name, engine.now, _RELEASED_A_TICK)
        due = ledger.next_due(job.name)
    if due is not None:
        engine.delays.set(job.name, due)

    held = entry.state.paused_at is not None or not job.enabled
    obstacle = room.obstacle(engine, job)
    size = 1 if obstacle else batch_size(entry)
    runs = ledger.ready(job.name, MANUAL if held else -URGENT, size)
    if fleet := engine.fleet_of(job):
        # An enqueued run starts only as it comes out of the shared queue, with its room.
        has_room = job.name in fleet.verdicts
        runs = [run for run in runs if run.trigger != "enqueue" or (run.ref and has_room)]
    if not runs:
        entry.has_waiting = held or due is not None
        return ""
    if obstacle:
        if obstacle[0] != "job":  # the end of its own run stirs a job anyway
            engine.waiters.setdefault(obstacle, {})[job.name] = None
        # A slot that is not due yet has no right to the room that it was armed in.
        for place in reversed(room.holders(engine, obstacle)):
            if place.at is not None and place.at > engine.now:
                place.at = None
                launches.disarm(engine, place)
                break
        return room.describe(engine, obstacle)
    if (allowed := room.next_start_allowed(engine, entry)) > engine.now:
        engine.delays.bring_forward(job.name, allowed)
        return "rate_limit"
    verdict = room.verdict(engine, job)
    if verdict is None or verdict.obstacle:
        return verdict.obstacle if verdict else entry.state.blocked_by
    launches.start(engine, entry, _batch(runs))
    engine.stirred[job.name] = None
    return ""


def batch_size(entry: Entry) -> int:
    if entry.job.worker != "warm" or entry.job.rate_limit:
        return 1
    return max(1, min(_BATCH_RUNS, int(_BATCH_SECONDS / entry.pace)))


def _batch(runs: list[Run]) -> list[Run]:
    # Only enqueued runs go together: after a crash it is not known which of them began.
    if runs[0].trigger != "enqueue":
        return runs[:1]
    total = 0
    for count, run in enumerate(runs, 1):
        total += len(run.data or "")
        if total > _BATCH_BYTES:
            return runs[:count]
    return runs
