"""Handing a reader's connection to a process of its own, so that no report touches the loop."""

import json
import socket
import subprocess

from schedd.daemon.server import Peer
from schedd.errors import Unavailable
from schedd.instance import Instance
from schedd.system.helpers import end_parent, start_parent


class Readers:
    """Starts no process until the first reader comes."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._parent: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def take(self, peer: Peer) -> None:
        user = peer.identity
        order = [self._instance, peer.gids, user.uid, user.name, [*user.names], user.is_whole]
        try:
            if self._parent is None or self._parent[0].poll() is not None:
                self.close()
                self._parent = start_parent("schedd.daemon.reader_process")
            socket.send_fds(
                self._parent[1], [json.dumps(order, default=str).encode()], [peer.fileno()]
            )
        except OSError as error:
            raise Unavailable(f"No process can serve reports: {error}") from None
        peer.is_handed_over = True

    def close(self) -> None:
        if self._parent:
            parent, self._parent = self._parent, None
            end_parent(*parent)
