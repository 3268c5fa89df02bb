"""Draining this host, and ending that."""

from typing import Annotated

from schedd.control.access import Access
from schedd.control.operation import Caller, Context, Route, operation
from schedd.control.parameters import About
from schedd.control.replies import Changed
from schedd.errors import InvalidRequest
from schedd.units import parse_duration

_LONGEST = 366 * 86400


@operation(
    Route("drain", "/drain", "Start nothing new on this host", ["duration"]),
    access=Access.ADMIN,
    works_offline=True,
)
def drain(
    context: Context,
    caller: Caller,
    *,
    duration: Annotated[
        object, About('Seconds, or a duration such as "30m", after which it ends by itself.')
    ] = None,
) -> Changed:
    """A host that is drained already keeps its drain, with the end that is given now."""
    if duration is None:
        return {"changed": context.engine.drain()}
    try:
        seconds = parse_duration(duration)
    except ValueError as error:
        raise InvalidRequest(f"The length of the drain: {error}") from None
    if not 0 < seconds <= _LONGEST:
        raise InvalidRequest("The length of a drain must be above 0, and at most a year.")
    return {"changed": context.engine.drain(context.engine.now + seconds)}


@operation(Route("undrain", "/undrain", "End a drain"), access=Access.ADMIN, works_offline=True)
def undrain(context: Context, caller: Caller) -> Changed:
    return {"changed": context.engine.undrain()}
