"""Turning the parts of an accepted batch into runs."""

from schedd.engine.actions import Request
from schedd.engine.api import Engine
from schedd.store import intake
from schedd.store.database import Database


def unpack_part(engine: Engine, database: Database, job: str | None = None) -> bool:
    """Add the runs of the oldest part, of one job or of any. Returns False if none is left."""
    if (part := intake.take_part(database, job)) is None:
        return False
    fields = part.request.keys() & Request._fields
    request = Request(**{field: part.request[field] for field in fields})
    if request.trigger == "backfill":
        parallel = part.request["parallel"]
        engine.backfill(request.job, part.items, parallel, part.first_run, request.asked_by)
    else:
        engine.submit(request, part.items, part.first_run)
    return True
