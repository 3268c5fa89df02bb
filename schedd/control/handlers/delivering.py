"""Taking a webhook's delivery, once `schedd web` has checked who sent it."""

from typing import Literal, TypedDict

from schedd.config.data import check_data
from schedd.config.triggers import Webhook
from schedd.control.handlers.adding import add_for_event
from schedd.control.operation import Caller, DaemonContext, operation
from schedd.errors import InvalidRequest, NotFound
from schedd.store import arrivals
from schedd.text import printable


class Delivered(TypedDict):
    outcome: Literal["added", "repeated", "too_many"]
    run: int | None
    wait: float  # the seconds until the job takes another, if there were too many


# The audit record is of what people do. A delivery has its record in the history.
@operation(is_action=False)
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
    if not (data is None or isinstance(data, str)):
        raise InvalidRequest('"data" is a string that holds JSON.')
    if data is not None:
        check_data(data)
    if earlier := arrivals.run_of_delivery(database, job, name, body):
        return {"outcome": "repeated", "run": earlier, "wait": 0}
    most, period = Webhook(definition.webhook).rate
    oldest = arrivals.time_of_delivery(database, job, most)
    if oldest is not None and oldest <= now < oldest + period:
        return {"outcome": "too_many", "run": None, "wait": oldest + period - now}
    run = add_for_event(context, job, data, printable(label), body or name)
    arrivals.add_delivery(database, job, name, body, run, now)
    return {"outcome": "added", "run": run, "wait": 0}
