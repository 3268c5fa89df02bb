"""The operations that steer. Most come from the daemon's registry, by their routes."""

import inspect
from typing import Annotated

from schedd.config.data import encode_data
from schedd.config.enqueue import MAX_PRIORITY
from schedd.control import handlers
from schedd.control.client import actions, queue
from schedd.control.operation import Operation, Route
from schedd.control.parameters import About, Parameters
from schedd.control.replies import Added
from schedd.control.session import Session
from schedd.errors import InvalidRequest
from schedd.instance import Instance
from schedd.system.coroutines import finish
from schedd.units import parse_duration
from schedd.web.operations.registry import (
    NAME,
    OPERATIONS,
    JobName,
    WebOperation,
    operation,
)


@operation("/jobs/{job}/enqueue", is_control=True)
def enqueue(
    instance: Instance,
    *,
    job: JobName,
    data: Annotated[object, About("Any value: the run's data.")] = None,
    delay: Annotated[object, About('Seconds, or a duration such as "1h30m".')] = None,
    at: Annotated[float, About("The earliest time to start.", time="future")] | None = None,
    priority: Annotated[
        int, About("Higher starts sooner.", minimum=-MAX_PRIORITY, maximum=MAX_PRIORITY)
    ] = 0,
    id: Annotated[str, About("A key. While a run has it, no other is added.")] | None = None,
) -> Added:
    """Add a run to a queue.

    The socket's form takes batches of JSON text. This turns one value into that, and no more.
    """
    try:
        seconds = None if delay is None else parse_duration(delay)
    except ValueError as error:
        raise InvalidRequest(f"delay: {error}") from None
    item = None if data is None else encode_data(data)
    with Session(instance, patience=0) as session:
        ids, blocked_by = finish(
            queue.enqueue(session, job, [item], delay=seconds, at=at, priority=priority, key=id)
        )
    if blocked_by:
        return {"id": ids[0], "added": False, "state": blocked_by}
    return {"id": ids[0], "added": True}


@operation("/jobs/{job}/trigger", is_control=True)
def trigger(
    instance: Instance,
    *,
    job: JobName,
    slot: Annotated[str, About("A past slot, or a date with one, in the job's zone.")]
    | None = None,
    data: Annotated[object, About("Any value: the run's data.")] = None,
) -> Added:
    """Run a job now."""
    item = None if data is None else encode_data(data)
    run = actions.call_by_name(instance, *actions.trigger_request(job, slot, item))
    return {"id": run, "added": True}


def _from_route(control: Operation, route: Route) -> WebOperation:
    def carry_out(instance: Instance, **arguments: object) -> object:
        reply = actions.call_by_name(instance, control.name, arguments)
        return route.present(reply) if route.present else reply

    parameters = {}
    for name, parameter in control.parameters.items():
        if f"{{{name}}}" in route.path:
            rules = parameter.rules | (NAME.schema if name == "job" else {})
            parameters[name] = parameter._replace(rules=rules, default=inspect.Parameter.empty)
        elif name in route.body:
            parameters[name] = parameter
    reply = route.present.__annotations__["return"] if route.present else control.reply
    return WebOperation(route.summary, route.path, Parameters(parameters), reply, carry_out, True)


OPERATIONS.update(
    (route.name, _from_route(control, route))
    for control in handlers.OPERATIONS.values()
    for route in control.routes
)
