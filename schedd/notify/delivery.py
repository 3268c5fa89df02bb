"""The entrypoints of the built-in jobs "@notify" and "@ping". `sys.argv[1]` is the database.

A run's data names a channel or a job. The address is looked up at each attempt, so that it is
never in the queue, and so that mending it also mends what is waiting.
"""

import json
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Protocol

from schedd.config.settings import Settings
from schedd.errors import ScheddError
from schedd.notify.message import Message
from schedd.store import definitions
from schedd.store.database import Database

# After a destination has taken this long to fail, the worker leaves it alone for a while. So one
# that hangs costs the others one time limit a minute, however many of its messages are waiting.
SLOW_SECONDS = 3.0
REST_SECONDS = 60.0
IDLE_SECONDS = 90
STALE_SECONDS = 30.0

_resting: dict[str, tuple[float, str]] = {}  # destination -> until when, and why


class Run(Protocol):
    id: int
    attempt: int
    data: dict[str, Any]


def notify(run: Run) -> str:
    from schedd.notify import channels

    name, message = run.data["channel"], Message(**run.data["message"])
    what = f"{message.event} of {message.job} to {name}"
    with _delivering(what) as database:
        channel = channels.find_channel(Settings(database.fact("settings", {})), name)
        trouble = database.value("SELECT trouble FROM job_states WHERE name = ?", message.job)
        # Retries can change the order of messages, and the last one read must not mislead.
        if message.event in ("failure", "overdue") and trouble == "":
            message = message._replace(since="it has since recovered")
        elif message.event == "recovery" and trouble:
            message = message._replace(since="it is failing again")
        # All mail goes through the one sendmail.
        with _unless_resting("mail:" if channel.mail else json.dumps(channel.values)):
            channels.send(channel, message)
    return f"sent {what}"


def ping(run: Run) -> str:
    from schedd.notify import pings

    job, event = run.data["job"], run.data["event"]
    what = f"{event} of {job} to its ping URL"
    with _delivering(what) as database:
        definition = definitions.get(database, job)
        url = json.loads(definition.keys).get("ping") if definition and definition.keys else None
        if url is None:
            return f"dropped {what}: it no longer has one"
        # Only a job's newest ping holds a key. Any other goes in its turn, promptly, or never.
        [(key, created)] = database.rows("SELECT key, created FROM runs WHERE id = ?", run.id)
        if key is None and (run.attempt > 1 or time.time() - created > STALE_SECONDS):
            return f"dropped {what}: there is newer word"
        with _unless_resting(pings.server_of(url)):
            pings.send(url, event, run.data["reason"])
    return f"sent {what}"


@contextmanager
def _delivering(what: str) -> Iterator[Database]:
    signal.alarm(0)
    try:
        with closing(Database(Path(sys.argv[1]), writer=False)) as database:
            yield database
    except Exception as error:
        cause = error if isinstance(error, ScheddError) else f"unexpected {type(error).__name__}"
        raise SystemExit(f"cannot send {what}: {cause}") from None
    finally:
        signal.alarm(IDLE_SECONDS)  # ends this worker; the runner starts another when it needs one


@contextmanager
def _unless_resting(destination: str) -> Iterator[None]:
    began = time.monotonic()
    until, cause = _resting.get(destination, (0.0, ""))
    if began < until:
        raise ScheddError(f"not tried, since a moment ago {cause}")
    try:
        yield
    except ScheddError as error:
        if (now := time.monotonic()) - began > SLOW_SECONDS:
            _resting[destination] = now + REST_SECONDS, str(error)
        raise
