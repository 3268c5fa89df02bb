"""When to apply the history's retention. An idle daemon is woken only for a known excess."""

import time

from schedd.daemon.loop import NEVER, Task
from schedd.engine.state import Engine
from schedd.model import JobState
from schedd.store import retention
from schedd.store.ledger import Ledger

_BY_COUNT_EVERY = 5.0
_BY_AGE_EVERY = 3600.0


def prune(engine: Engine, ledger: Ledger) -> Task:
    def state_of(job: str) -> JobState:
        entry = engine.jobs.get(job)
        return entry.state if entry else engine.dormant.get(job) or JobState(job, 0)

    keep = 0
    overfull: set[str] = set()
    next_by_count = 0.0
    last_by_age = time.monotonic()
    is_first = True
    while True:
        settings, now = engine.settings, time.monotonic()
        if keep != settings.history_max_runs:
            keep = settings.history_max_runs
            overfull.update(retention.jobs_with_more_than(ledger, keep))
        overfull.update(job for job in ledger.grown - overfull if ledger.total(job, "kept") > keep)
        ledger.grown.clear()
        if overfull and now >= next_by_count:
            for job in list(overfull):
                if (yield from retention.by_count(ledger, state_of(job), keep, engine.now)):
                    overfull.remove(job)
            next_by_count = time.monotonic() + _BY_COUNT_EVERY
        # Not in the first minute, which has enough to do.
        pause = min(settings.history_max_age, 60 if is_first else _BY_AGE_EVERY)
        if now >= last_by_age + pause and engine.now >= ledger.clock.doubted_until:
            for job in retention.jobs_with_more_than(ledger, 0):
                yield from retention.by_age(
                    ledger, state_of(job), engine.now - settings.history_max_age
                )
            retention.tidy(ledger, engine.now, settings.history_max_age)
            last_by_age, is_first = time.monotonic(), False
        yield next_by_count if overfull or ledger.grown else NEVER
