"""Tasks of schedd's own kind, in a Django project."""

from asgiref.sync import sync_to_async

import schedd
from site_.tasks import session, write


@schedd.task(job="site", retries=2, timeout="10m", key=lambda day: str(day))
def note(day):
    write(f"{day!r}")
    return session()


@schedd.task(job="site")
async def query():
    return await sync_to_async(session)()
