"""What runners report: starts and endings, and the retries and pauses that follow."""

from collections.abc import Iterable
from itertools import groupby

from schedd.config.job import Job
from schedd.engine import chains, health, records, room, slots, steering
from schedd.engine.state import Engine, Entry, Place
from schedd.model import Run
from schedd.runner.protocol import Ending, Start
from schedd.text import duration, plural


def started(engine: Engine, starts: Iterable[Start]) -> None:
    for start in starts:
        place = engine.places.get(start.run)
        if place is not None and (run := place.runs[start.run]).state == "claimed":
            run.state, run.started = "running", start.at
            run.finished = run.exit_code = None
            engine.ledger.save([run])
            _note_start(engine, place, engine.jobs.get(run.job), run, start.at)


def ended(engine: Engine, endings: Iterable[Ending]) -> None:
    """Endings may be repeated after a restart: those of runs that hold no place are ignored."""
    known = [ending for ending in endings if ending.run in engine.places]
    for place, group in groupby(known, lambda ending: engine.places.get(ending.run)):
        if place is not None:
            _end_together(engine, place, list(group))


def lost(engine: Engine, run_id: int, reason: str) -> None:
    """Nobody knows how the attempt ended, or even whether it began."""
    place = engine.places[run_id]
    run = place.runs[run_id]
    if run.state == "claimed" and run.trigger == "enqueue":
        ending = Ending(run_id, "unstarted", None, engine.now)
    else:
        ending = Ending(run_id, "stopped", run.started, engine.now, reason=reason)
    _end_together(engine, place, [ending], is_lost=True)


def _end_together(
    engine: Engine, place: Place, endings: list[Ending], *, is_lost: bool = False
) -> None:
    entry = engine.jobs.get(place.name)
    final: list[tuple[Run, str | None]] = []
    for ending in endings:
        run = place.runs.pop(ending.run)
        del engine.places[run.id]
        if ending.outcome == "unstarted":
            _put_back(engine, entry, run)
            continue
        if run.state == "claimed":
            _note_start(engine, place, entry, run, ending.started)
        _, _, run.started, run.finished, run.exit_code, run.cpu, run.memory, run.result = ending[:8]
        if ending.outcome == "succeeded":
            run.state, run.reason = "succeeded", None
        elif _fail(engine, entry.job if entry else place.job, run, ending, is_lost):
            continue
        final.append((run, ending.tail))
    if not place.runs:
        room.release(engine, place)
    if final:
        records.close(engine, [run for run, _ in final])
        if entry is not None:
            follow_up(engine, entry, final)


def _note_start(
    engine: Engine, place: Place, entry: Entry | None, run: Run, at: float | None
) -> None:
    place.at = None
    if run.trigger != "enqueue" and at is not None:
        engine.log("info", "run started", job=run.job, run=run.id, trigger=run.trigger)
    if entry is None:
        return
    if entry.job.depends_on:
        chains.note_start(engine, entry, run)
    if entry.claim is run:
        slots.confirm(engine, entry)
    if entry.starts is not None:
        entry.starts.append(at or engine.now)
        engine.stir(run.job)
    health.note_start(engine, entry, run)


def _put_back(engine: Engine, entry: Entry | None, run: Run) -> None:
    """The attempt provably never began, so it does not count."""
    run.attempt -= 1
    if run.reason is not None:  # it was being cancelled
        if entry is not None and entry.claim is run:
            slots.confirm(engine, entry)
        records.close_unrun(engine, run, "cancelled", run.reason)
    elif entry is not None and entry.claim is run and slots.take_back(engine, entry, run):
        pass
    elif entry is not None and run.trigger == "schedule" and run.created > engine.now:
        _wait(engine, run, run.created)  # armed, and not due yet
    elif entry is None and run.trigger == "schedule" and (run.slot or 0) > engine.now:
        engine.ledger.discard(run)
        if state := engine.dormant.get(run.job):  # the job may yet be back in time for it
            state.cursor = min(state.cursor, engine.now)
            engine.ledger.save_state(state)
    elif entry is None and run.trigger != "enqueue":
        records.close_unrun(engine, run, "cancelled", "the job was removed")
    elif entry is not None and _is_stale(engine, entry.job, run):
        records.close_unrun(engine, run, "missed", "it was not started within catch_up_within")
    else:
        _wait(engine, run, 0.0)


def _is_stale(engine: Engine, job: Job, run: Run) -> bool:
    is_fresh_slot = run.slot is not None and not run.attempt and not run.waited_for
    return is_fresh_slot and 0 < run.created < engine.now - job.catch_up_within


def _fail(engine: Engine, job: Job | None, run: Run, ending: Ending, is_lost: bool) -> bool:
    """Set the state of a run whose attempt did not succeed. Returns whether it is tried again."""
    if run.reason is not None:
        run.state = "cancelled"
        return False
    run.reason = ending.reason
    if ending.outcome == "stopped":  # by a crash, a shutdown or a lost lease: not the job's fault
        run.state = "lost" if is_lost else "failed"
        run.losses += 1
        if run.trigger == "enqueue" and run.losses == 1:
            _try_again(engine, run, 0.0)
            return True
    else:
        run.state = "timed_out" if ending.outcome == "timed_out" else "failed"
    if job is None or run.retried >= job.retries:
        return False
    run.retried += 1
    _try_again(engine, run, _retry_delay(job, run.retried - 1))
    return True


def _retry_delay(job: Job, retried: int) -> float:
    try:
        return min(job.retry_max_delay, job.retry_delay * float(job.retry_backoff) ** retried)
    except OverflowError:
        return job.retry_max_delay


def _try_again(engine: Engine, run: Run, delay: float) -> None:
    fields = {"job": run.job, "run": run.id, "attempt": run.attempt, "reason": run.reason}
    engine.log("warning", "attempt failed", **fields, retry_in=duration(delay))
    _wait(engine, run, engine.now + delay if delay else 0.0)


def _wait(engine: Engine, run: Run, due: float) -> None:
    run.state, run.due, run.runner = "waiting", due, None
    engine.ledger.save([run])
    engine.stir(run.job)


def follow_up(
    engine: Engine, entry: Entry, final: list[tuple[Run, str | None]], *, is_own: bool = True
) -> None:
    """Whether a run of another host pauses the job was for that host to say."""
    job, state = entry.job, entry.state
    has_children = job.name in engine.children
    busy = 0.0
    for run, output in final:
        took = (run.finished or 0.0) - (run.started or run.finished or 0.0)
        busy += took
        if run.state == "succeeded":
            health.note_success(engine, entry, run, output)
            if run.trigger != "enqueue":
                engine.log("info", "run succeeded", job=job.name, run=run.id, took=duration(took))
        elif run.state == "cancelled":
            engine.log("info", "run cancelled", job=job.name, run=run.id, reason=run.reason)
        else:
            health.note_failure(engine, entry, run, output)
            if is_own and job.pause_after_failures and state.failures >= job.pause_after_failures:
                reason = f"paused after {plural(state.failures, 'failed run')} in a row"
                steering.pause(engine, entry, reason)
        if has_children:
            chains.note_result(engine, run)
    if is_own:  # batches grow by steps and shrink at once
        entry.pace = max(busy / len(final), entry.pace / 8, 1e-6)
