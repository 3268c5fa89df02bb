"""Waiting until nothing runs on a drained host. It needs no daemon."""

import time
from typing import TYPE_CHECKING

from schedd.errors import Conflict
from schedd.instance import Instance

if TYPE_CHECKING:
    from schedd.control.reports.types import Remaining

POLL_SECONDS = 0.25
# How long to wait for the last runs' notifications. Any that are left are sent after the reboot.
_DELIVERY_SECONDS = 20.0


class DrainWaiter:
    def __init__(self) -> None:
        self.last: Remaining | None = None
        self._idle_since: float | None = None

    def is_quiet(self, instance: Instance) -> bool:
        """Check once. Raises Conflict if the drain has ended."""
        from schedd.control import reports  # here, so that no event loop waits for the import

        left = self.last = reports.remaining(instance)
        if left["drain"] is None:
            raise Conflict("The drain has ended before the host was quiet, so runs start again.")
        if left["runs"]:
            return False
        self._idle_since = self._idle_since or time.monotonic()
        return not left["is_delivering"] or time.monotonic() > self._idle_since + _DELIVERY_SECONDS
