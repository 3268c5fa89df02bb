"""A client's end of the control socket: one JSON object a line each way.

A request is {"op": NAME, ...}. The reply is {"ok": VALUE} or {"error": TEXT}, and is sent only
once all that the request changed is on disk. `daemon/requests.py` lists the operations.
"""

import json
import os
from typing import Any, Self

from schedd.errors import DaemonDown, NoAnswer, ScheddError
from schedd.instance import SYSTEM, Instance
from schedd.runner import sockets
from schedd.runner.wire import encode

# A request takes a turn of the daemon's loop, so the most that it can hold is bounded.
MAX_REQUEST_BYTES = 16 * 2**20
MAX_ITEMS = 5000

REPLY_SECONDS = 120


def daemon_down(instance: Instance) -> DaemonDown:
    start = "systemctl start schedd" if instance == SYSTEM else f"schedd {instance.options}daemon"
    return DaemonDown(f"The daemon is not running for {instance.label}. To start it: {start}")


def no_answer(instance: Instance) -> NoAnswer:
    return NoAnswer(
        f"The daemon of {instance.label} did not answer, and may or may not have done what was "
        f"asked. See: schedd {instance.options}status"
    )


class Connection:
    def __init__(self, instance: Instance, timeout: float | None = REPLY_SECONDS) -> None:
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
        """Raises DaemonDown if it was not delivered, and NoAnswer if it was and no reply comes."""
        is_sent, line = False, b""
        try:
            try:
                self._socket.sendall(f"{encode({'op': op, **arguments})}\n".encode())
                is_sent = True
            except ConnectionError:
                pass  # it may have left its reason
            line = self._replies.readline()
        except (TimeoutError, ConnectionError):
            pass
        if not line.endswith(b"\n"):
            self.close()
            raise no_answer(self._instance) if is_sent else daemon_down(self._instance)
        reply = json.loads(line.decode())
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
