"""Adding the run of `schedd at`."""

import shlex

from schedd.config import one_off
from schedd.config.data import encode_data
from schedd.config.enqueue import due_time
from schedd.control.handlers.adding import require_space
from schedd.control.operation import Caller, Context, operation, sender_of
from schedd.engine.actions import Request
from schedd.model import ONE_OFF, Options
from schedd.store import receipts
from schedd.store.budget import bytes_for_runs
from schedd.system import space
from schedd.text import printable

_LONGEST_LABEL = 200


@operation(works_offline=True)
def run_at(context: Context, caller: Caller, *, at: float, keys: object, client: str) -> int:
    """Run a command once, no sooner than `at`. `keys` are as in a job file. Returns the run's id.

    Asking again with the same `client` adds nothing.
    """
    engine, database, sender = context.engine, context.store.database, sender_of(caller, client)
    if known := receipts.first_run(database, sender, 0):
        return known
    values, due = one_off.check_keys(keys), due_time(at, engine.now)
    data, command = encode_data(values), values["command"]
    label = printable(command if isinstance(command, str) else shlex.join(command))
    options = Options(timeout=values.get("timeout"), label=label[:_LONGEST_LABEL]).text()
    require_space(context, bytes_for_runs(ONE_OFF, [data, options]), space.FOR_TRIGGERS)
    if engine.job(ONE_OFF) is None:
        engine.define(one_off.built_in_job(engine.settings))
    # As a manual run it starts at most once. An enqueued one would be repeated after a crash.
    request = Request(ONE_OFF, "manual", due=due or 0.0, options=options, asked_by=caller.by)
    run = engine.submit(request, [data])
    receipts.add(database, sender, 0, run.id, engine.now)
    return run.id
