"""Adding runs. With `client` and `serial`, asking again adds nothing and gets the same reply."""

from functools import partial

from schedd.config.data import check_data
from schedd.config.enqueue import (
    KEY_OF_ANOTHER_USER,
    check_enqueue,
    check_key,
    check_options,
    check_unique,
    refuse_built_in,
)
from schedd.config.slots import named_slot
from schedd.control.access import Access
from schedd.control.auditing import count_enqueued
from schedd.control.connection import MAX_ITEMS
from schedd.control.handlers.targets import may_see
from schedd.control.operation import Caller, Context, DaemonContext, Steps, operation, sender_of
from schedd.control.replies import Enqueued
from schedd.engine.actions import Request
from schedd.errors import Conflict, InvalidRequest, PermissionDenied, ScheddError, Unavailable
from schedd.lifecycle import shown_state
from schedd.model import MAX_WAITING, Options
from schedd.store import intake, receipts
from schedd.store.budget import bytes_for_runs
from schedd.system import space

_DEFAULTS, _NO_OPTIONS = Options(), (None,) * 7


# A daemon of 0.1.0 would pass over the options, but refuses the alias.
@operation(access=Access.ENQUEUER, alias="enqueue_with")
def enqueue(
    context: DaemonContext,
    caller: Caller,
    *,
    job: str,
    items: list[str | None],
    priority: int = 0,
    delay: float | None = None,
    at: float | None = None,
    key: str | None = None,
    unique: bool = False,
    debounce: float | None = None,
    limit_key: str | None = None,
    per_key: int | None = None,
    task: str | None = None,
    retries: int | None = None,
    retry_delay: float | None = None,
    timeout: float | None = None,
    more: bool = False,
    client: str | None = None,
    serial: int = 0,
) -> Steps[Enqueued | None]:
    """Add a run for each item, which is its data as JSON text or None.

    With `more`, the items are put aside for the next request on this connection, and all are
    added with the last one or not at all.
    """
    engine, store, database = context.engine, context.store, context.store.database
    if is_controller := caller.rights.controls(job):
        _require_job(context, job)
    else:
        yield from _require_right(context, caller, job)
        if caller.is_gone:  # during a lookup, and so nothing would drop what it puts aside
            return None
    if not 0 < len(items) <= MAX_ITEMS:
        raise InvalidRequest(f"One request holds 1 to {MAX_ITEMS} items.")
    owner = None if is_controller else caller.uid
    own = _DEFAULTS
    if unique or (debounce, limit_key, per_key, task, retries, retry_delay, timeout) != _NO_OPTIONS:
        own = check_options(
            scope="all" if owner is None else str(owner),
            unique=unique,
            debounce=debounce,
            limit_key=limit_key,
            per_key=per_key,
            task=task,
            retries=retries,
            retry_delay=retry_delay,
            timeout=timeout,
        )
        if context.cluster:
            context.cluster.require_options(job)
    checked = check_enqueue(
        job, items, engine.now, priority=priority, delay=delay, at=at, key=key, debounce=debounce
    )
    options = own.text() if own != _DEFAULTS else None
    request = Request(
        job,
        "enqueue",
        None,
        priority,
        checked.due or 0.0,
        key,
        owner,
        options=options,
        asked_by=caller.by,
    )
    count = len(items) + (intake.size_of(database, caller.batch) if caller.on_leave else 0)
    if key is not None:
        check_key(key, count + more)
    check_unique(own, count + more, key)
    sender = client and sender_of(caller, client)
    first = receipts.first_run(database, sender, serial) if sender else None
    if first is None:
        if key is not None and (holder := store.with_key(job, key)):
            if not may_see(caller, [(job, holder.owner)]):
                raise PermissionDenied(f"Permission denied: {KEY_OF_ANOTHER_USER}.")
            return {"first": holder.id, "added": False, "state": shown_state(holder.state)}
        if own.unique and (equal := engine.join_equal(request, items[0])):
            if sender:  # or asking again would add a run once that one has started
                receipts.add(database, sender, serial, equal.id, engine.now)
            return {"first": equal.id, "added": False, "state": "waiting"}
        check_backlog(context, job, count)
        needs = bytes_for_runs(job, items, key) + 3 * len(options or "") * len(items)
        require_space(context, needs, space.FOR_ENQUEUES)
        is_in_parts = more or caller.on_leave is not None
        if is_in_parts:
            intake.add_part(database, caller.batch, items, needs)
            caller.on_leave = partial(intake.abandon, database, caller.batch) if more else None
        if more:
            return None
        first = store.reserve(count)
        if is_in_parts:
            intake.accept(store, caller.batch, first, request._asdict())
            context.is_unpacking = True
        else:
            engine.submit(request, items, first)
        if caller.via == "client":
            count_enqueued(context, job, first, count, caller.by, caller.by, "client")
        if sender:
            receipts.add(database, sender, serial, first, engine.now)
        if own.unique and context.cluster:
            caller.outcome = {"first": first, "added": True}
            if other := (yield from context.cluster.equal_of(first)):
                if sender:
                    receipts.add(database, sender, serial, other, engine.now)
                return {"first": other, "added": False, "state": "waiting"}
    elif more:
        return None
    while context.is_unpacking and intake.has_parts_from(database, job, first):
        caller.outcome = {"first": first, "added": True}
        yield None
    return {"first": first, "added": True}


# A daemon of 0.1.0 passes over arguments that it does not know, and would start a bare run in place
# of one with a slot or data. It refuses the alias.
@operation(access=Access.OPERATOR, alias="trigger_with")
def trigger(
    context: DaemonContext,
    caller: Caller,
    *,
    job: str,
    slot: str | None = None,
    data: object = None,
    client: str | None = None,
    serial: int = 0,
) -> int:
    """Run a job now, even if it is paused. `data` is JSON text. Returns the run's id."""
    engine, database = context.engine, context.store.database
    sender = client and sender_of(caller, client)
    if sender and (known := receipts.first_run(database, sender, serial)):
        return known
    refuse_built_in(job)
    context.require_job(job)
    engine.check(request := Request(job, "manual", asked_by=caller.by))
    data = checked_data(data)
    if slot is not None:
        source = next(iter(engine.scheduled_above(job)), engine.job(job))
        assert source is not None
        request = request._replace(as_of=named_slot(source, slot, engine.now))
    check_backlog(context, job, 1)
    require_space(context, bytes_for_runs(job, [data]), space.FOR_TRIGGERS)
    run = engine.submit(request, [data])
    if sender:
        receipts.add(database, sender, serial, run.id, engine.now)
    return run.id


def _require_job(context: DaemonContext, job: str) -> None:
    """Refuse unless some host has the job, and it takes runs of its own."""
    refuse_built_in(job)
    if not (context.cluster and job in context.cluster.membership):
        context.require_job(job)
    context.engine.check(Request(job, "enqueue"))


def _require_right(context: DaemonContext, caller: Caller, job: str) -> Steps[None]:
    """Refuse unless the job's file, as it is now, has the caller in `enqueue_users`."""
    if (yield from context.may_enqueue(caller.uid, job)):
        try:
            _require_job(context, job)  # which reads the file again if it has changed
        except ScheddError:
            pass  # the text may name other jobs, or quote the file
        else:
            if (yield from context.may_enqueue(caller.uid, job)):
                return
    raise caller.rights.refusal(Access.ENQUEUER, "use enqueue on", job)


def checked_data(data: object) -> str | None:
    """Check the argument `data`, which is JSON text or None."""
    if not (data is None or isinstance(data, str)):
        raise InvalidRequest('"data" is a string that holds JSON.')
    if data is not None:
        check_data(data)
    return data


def require_space(context: Context, needs: int, use: float) -> None:
    if not context.store.budget.grant(needs, use):
        raise Unavailable(
            f"The disk of {context.store.database.path.parent} has too little space for this, "
            "beside what is kept for the runs it has and for slots. Nothing was added."
        )


def check_backlog(context: DaemonContext, job: str, count: int) -> None:
    """Refuse if so many more runs would overfill the job's queue."""
    held = context.store.total(job, "open")
    if context.is_unpacking:
        held += intake.size_of(context.store.database, job)
    if held + count > MAX_WAITING:
        raise Conflict(
            f'The queue of "{job}" is full: the limit is {MAX_WAITING:,} runs. Nothing was added.'
        )
