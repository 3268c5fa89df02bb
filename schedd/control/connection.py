"""A client's end of the control socket: one JSON object a line each way.

A request is {"op": NAME, ...}. The reply is {"ok": VALUE} or {"error": TEXT}, and is sent only
once all that the request changed is on disk. `daemon/requests.py` lists the operations.
"""

import json
import os
from contextlib import suppress
from typing import Any, Self

from schedd.errors import DaemonDown, ScheddError
from schedd.instance import SYSTEM, Instance
from schedd.runner import sockets

# A request takes a turn of the daemon's loop, so the most that it can hold is bounded.
MAX_REQUEST_BYTES = 16 * 2**20
MAX_ITEMS = 5000


def daemon_down(instance: Instance) -> DaemonDown:
    start = "systemctl start schedd" if instance == SYSTEM else f"schedd {instance.options}daemon"
    return DaemonDown(f"The daemon is not running for {instance.label}. To start it: {start}")


class Connection:
    def __init__(self, instance: Instance, timeout: float | None = 60) -> None:
        self._instance = instance
        try:
            self._socket = sockets.connect(instance.socket, timeout)
        except (FileNotFoundError, ConnectionRefusedError):
            raise daemon_down(instance) from None
        except PermissionError:
            raise ScheddError(
                f"You (uid {os.geteuid()}) may not use {instance.label}. Run this as the "
                "daemon's user, with sudo if that is root."
            ) from None
        self._replies = self._socket.makefile("rb")

    def request(self, op: str, **arguments: object) -> Any:
        """Raises DaemonDown if no reply comes: the request may have been carried out or not."""
        try:
            with suppress(BrokenPipeError):  # it may have left its reason
                self._socket.sendall(json.dumps({"op": op, **arguments}).encode() + b"\n")
            line = self._replies.readline()
        except TimeoutError:
            self.close()
            raise DaemonDown(f"The daemon of {self._instance.label} does not answer.") from None
        except ConnectionError:
            line = b""
        if not line.endswith(b"\n"):
            self.close()
            raise daemon_down(self._instance)
        reply = json.loads(line)
        if "error" in reply:
            raise ScheddError(reply["error"])
        return reply["ok"]

    def close(self) -> None:
        self._replies.close()
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def ask(instance: Instance, op: str, **arguments: object) -> Any:
    with Connection(instance) as connection:
        return connection.request(op, **arguments)
