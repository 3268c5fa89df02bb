"""When to apply the history's retention. An idle daemon is not woken for it."""

import time

from schedd.daemon.loop import NEVER, Task
from schedd.engine.state import Engine
from schedd.store import retention
from schedd.store.ledger import Ledger

_BY_COUNT_EVERY = 5.0
_BY_AGE_EVERY = 3600.0


def prune(engine: Engine, ledger: Ledger) -> Task:
    next_by_count = 0.0
    last_by_age = time.monotonic()
    is_first = True
    while True:
        settings, now = engine.settings, time.monotonic()
        if ledger.grown and now >= next_by_count:
            grown, ledger.grown = ledger.grown, set()
            for count, job in enumerate(grown):
                is_done = yield from retention.by_count(
                    ledger, job, settings.history_max_runs, engine.now
                )
                if not is_done:
                    ledger.grown.add(job)
                if count % 500 == 499:
                    yield None
            next_by_count = time.monotonic() + _BY_COUNT_EVERY
        # Not in the first minute, which has enough to do.
        pause = min(settings.history_max_age, 60 if is_first else _BY_AGE_EVERY)
        if now >= last_by_age + pause and engine.now >= ledger.clock.doubted_until:
            yield from retention.by_age(ledger, engine.now - settings.history_max_age)
            last_by_age, is_first = time.monotonic(), False
        yield NEVER
