"""Past and coming runs along an axis of time."""

from typing import Annotated

from schedd.control.parameters import About
from schedd.control.timeline import timeline as draw_timeline
from schedd.instance import Instance
from schedd.web.operations.registry import JOBS_A_PAGE, Match, Offset, operation


@operation()
def timeline(
    instance: Instance,
    *,
    hours: Annotated[int, About("How far to look each way.", minimum=1, maximum=168)] = 24,
    match: Match = "",
    offset: Offset = 0,
) -> object:
    """Past and coming runs."""
    return draw_timeline(instance, hours * 3600, match, offset, JOBS_A_PAGE)
