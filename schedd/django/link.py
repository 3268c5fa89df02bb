"""Talking to the daemon, with no waiting for one that is away: the outbox does the waiting."""

from typing import Any

from schedd.client import STAND_INS
from schedd.config.enqueue import KEY_OF_ANOTHER_USER
from schedd.control.client.links import Link
from schedd.control.connection import Connection
from schedd.errors import DaemonDown, PermissionDenied
from schedd.instance import locate

Report = dict[str, Any]

_SECONDS = 15.0


def connect(seconds: float = _SECONDS) -> Connection:
    """Connect to the daemon. Any failure, even a lack of rights, raises DaemonDown."""
    instance = locate()
    link = STAND_INS[-1](False) if STAND_INS else Link(instance, 0)
    try:
        return link.connect(seconds)
    except (OSError, PermissionDenied) as error:
        raise DaemonDown(f"The daemon of {instance.label} cannot be reached: {error}") from None


def enqueue(
    daemon: Connection, job: str, key: str, data: str | None, options: dict[str, Any]
) -> int | None:
    """The id of the run with this key, new or not. None if another user has added it."""
    try:
        return int(
            daemon.request("enqueue_with", job=job, key=key, items=[data], **options)["first"]
        )
    except PermissionDenied as error:
        if KEY_OF_ANOTHER_USER not in str(error):
            raise
        return None


def report_of(daemon: Connection, run: int, key: str) -> Report | None:
    """The run's report, or None if the run is pruned, another user's or another host's."""
    (report,) = daemon.request("get_runs", ids=[run])
    return report if report and report["key"] == key else None
