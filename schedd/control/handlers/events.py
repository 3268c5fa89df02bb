"""Adding the run for a watched file, or for a webhook delivery that `schedd web` has checked."""

from typing import Literal, TypedDict

from schedd.config.triggers import Webhook
from schedd.control.auditing import count_enqueued
from schedd.control.handlers.adding import check_backlog, checked_data, require_space
from schedd.control.operation import Caller, DaemonContext, operation
from schedd.engine.actions import Request
from schedd.errors import NotFound
from schedd.model import Options
from schedd.store import arrivals
from schedd.store.budget import bytes_for_runs
from schedd.system import space
from schedd.text import printable


class Delivered(TypedDict):
    outcome: Literal["added", "repeated", "too_many"]
    run: int | None
    wait: float  # the seconds until the job takes another, if there were too many


@operation()
def deliver(
    context: DaemonContext,
    caller: Caller,
    *,
    job: str,
    name: str,
    body: str | None = None,
    data: object = None,
    label: str = "webhook",
) -> Delivered:
    """Enqueue a run, unless a delivery with this `name` or this `body` came before.

    Those two are digests, and `data` is JSON text.
    """
    database, now = context.store.database, context.engine.now
    context.require_job(job)
    if not ((definition := context.engine.job(job)) and definition.webhook):
        raise NotFound(f'The job "{printable(job)}" has no webhook.')
    data = checked_data(data)
    if earlier := arrivals.run_of_delivery(database, job, name, body):
        return {"outcome": "repeated", "run": earlier, "wait": 0}
    most, period = Webhook(definition.webhook).rate
    oldest = arrivals.time_of_delivery(database, job, most)
    if oldest is not None and oldest <= now < oldest + period:
        return {"outcome": "too_many", "run": None, "wait": oldest + period - now}
    run = add_for_event(context, job, data, printable(label), body or name)
    arrivals.add_delivery(database, job, name, body, run, now)
    count_enqueued(context, job, run, 1, "webhook", caller.rights.user, "webhook")
    return {"outcome": "added", "run": run, "wait": 0}


def add_for_event(
    context: DaemonContext, job: str, data: str | None, label: str, identity: str, inode: str = ""
) -> int:
    """Enqueue the run of a file or a delivery.

    Hosts share one run if they give the same `identity`, or each give the same `inode` for the
    first time. A host that gives it again has seen that file go away and come back.
    """
    engine, database, key, alias = context.engine, context.store.database, None, None
    if (definition := engine.job(job)) and definition.shared:
        key, alias = f"event:{_digest(identity)}", _digest(f"{job!a}{inode}") if inode else None
    if key and (holder := context.store.with_key(job, key)):
        run = holder.id
    else:
        is_first = alias and not arrivals.has_alias(database, alias)
        run = _add_one(
            context, job, data, key, Options(label=label, alias=alias if is_first else None)
        )
    if alias:
        arrivals.add_alias(database, job, alias, engine.now)
    return run


def _digest(text: str) -> str:
    import hashlib

    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _add_one(
    context: DaemonContext, job: str, data: str | None, key: str | None, own: Options
) -> int:
    options = own.text()
    check_backlog(context, job, 1)
    needs = bytes_for_runs(job, [data], key) + 3 * len(options or "")
    require_space(context, needs, space.FOR_ENQUEUES)
    return context.engine.submit(Request(job, "enqueue", key=key, options=options), [data]).id
