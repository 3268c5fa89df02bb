"""Past and coming runs along an axis of time."""

from typing import Annotated

from schedd.control.forecast.timeline import Zoom
from schedd.control.forecast.timeline import timeline as draw_timeline
from schedd.control.parameters import About
from schedd.instance import Instance
from schedd.web.operations.registry import JOBS_A_PAGE, Match, Offset, operation

MOST_HOURS = 168
LEAST_REACH = 15

Second = Annotated[int, About("Counted from 1970.", minimum=1, maximum=2**35)]
Reach = Annotated[int, About("Seconds each way.", minimum=LEAST_REACH, maximum=MOST_HOURS * 3600)]


@operation()
def timeline(
    instance: Instance,
    *,
    hours: Annotated[int, About("How far to look each way.", minimum=1, maximum=MOST_HOURS)] = 24,
    match: Match = "",
    offset: Offset = 0,
    at: Second | None = None,
    reach: Reach | None = None,
    moment: Second | None = None,
) -> object:
    """Past and coming runs. `at` and `reach` zoom, and `moment` keeps to the jobs of a pile-up."""
    zoom = Zoom(at, reach, moment)
    return draw_timeline(instance, hours * 3600, match, offset, JOBS_A_PAGE, zoom)
