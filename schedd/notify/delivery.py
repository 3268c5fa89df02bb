"""The entrypoints of the built-in jobs "@notify" and "@ping". `sys.argv[1]` is the database.

A run's data names a channel or a job. The address is looked up at each attempt, so that it is
never in the queue, and so that mending it also mends what is waiting.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Protocol

from schedd.config.settings import Settings
from schedd.errors import ScheddError
from schedd.notify.causes import Refused
from schedd.notify.message import Message
from schedd.store import definitions
from schedd.store.database import Database


class GaveUp(SystemExit):
    """The destination will never take the message. The engine knows it as `lifecycle.GAVE_UP`."""


class Delivery(Protocol):
    data: dict[str, Any]


def notify(run: Delivery) -> str:
    from schedd.notify import channels

    name, message = run.data["channel"], Message(**run.data["message"])
    others = f" and {len(message.jobs) - 1:,} more" if message.jobs else ""
    what = f"{message.event} of {message.job}{others} to {name}"
    with _delivering(what) as database:
        channel = channels.find_channel(Settings(database.fact("settings", {})), name)
        channels.send(channel, _brought_up_to_date(database, message))
    return f"sent {what}"


def _brought_up_to_date(database: Database, message: Message) -> Message:
    """Add what has changed while the message waited, since retries can reorder messages."""
    if not message.jobs:
        return message._replace(since=_what_has_changed(database, message, message.job))
    changes = ((job, why, _what_has_changed(database, message, job)) for job, why in message.jobs)
    return message._replace(
        jobs=[(job, f"{why} ({it})" if it else why) for job, why, it in changes]
    )


def _what_has_changed(database: Database, message: Message, job: str) -> str:
    trouble = database.value("SELECT trouble != '' OR overdue FROM job_states WHERE name = ?", job)
    if message.event in ("failure", "overdue") and trouble == 0:
        return "it has since recovered"
    if message.event == "recovery" and trouble:
        return "it is failing again"
    if message.event == "approval" and not _is_pending(database, message.run_id):
        return "it has since been approved or cancelled"
    return ""


def ping(run: Delivery) -> str:
    from schedd.notify import pings

    job, event = run.data["job"], run.data["event"]
    what = f"{event} of {job} to its ping URL"
    with _delivering(what) as database:
        definition = definitions.get(database, job)
        url = json.loads(definition.keys).get("ping") if definition and definition.keys else None
        if url is None:
            return f"dropped {what}: it no longer has one"
        pings.send(url, event, run.data.get("outcome", ""), run.data.get("rid"))
    return f"sent {what}"


def _is_pending(database: Database, run: int | None) -> bool:
    return bool(database.value("SELECT state = 'pending' FROM runs WHERE id = ?", run))


@contextmanager
def _delivering(what: str) -> Iterator[Database]:
    """Open the database, and turn any error into an exit whose message has no address in it."""
    try:
        with closing(Database(Path(sys.argv[1]), writer=False)) as database:
            yield database
    except Exception as error:
        cause = error if isinstance(error, ScheddError) else f"unexpected {type(error).__name__}"
        if isinstance(error, Refused):
            raise GaveUp(f"gave up: cannot send {what}: {cause}") from None
        raise SystemExit(f"cannot send {what}: {cause}") from None
