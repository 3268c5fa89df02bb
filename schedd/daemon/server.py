"""The control socket. Clients are untrusted: none can block the loop or fill its memory."""

import json
import os
import socket
import time
from collections import Counter
from collections.abc import Callable, Generator
from functools import partial
from pathlib import Path
from typing import Any

from schedd.control.connection import MAX_REQUEST_BYTES
from schedd.daemon.loop import Loop, Task
from schedd.errors import ScheddError
from schedd.runner import sockets
from schedd.runner.wire import Outbox, encode

_CONNECTIONS_A_USER = 256  # other than the daemon's own
_UNREAD_A_USER = 4 * MAX_REQUEST_BYTES  # likewise

# What answers a request: a task whose return value is the reply.
Answer = Generator[float | None, None, Any]


class Peer(Outbox):
    def __init__(self, connection: socket.socket) -> None:
        super().__init__(connection)
        self.uid = sockets.peer_uid(connection)
        self.is_admin = self.uid in (0, os.geteuid())
        self.unread = bytearray()
        self.is_waiting = False  # for the reply to its request
        self.is_gone = False
        self.on_leave: Callable[[], None] | None = None


class Server:
    def __init__(
        self,
        path: Path,
        loop: Loop,
        admits: Callable[[int], bool],
        answer: Callable[[Peer, dict[str, Any]], Answer],
    ) -> None:
        self._path, self._loop, self._admits, self._answer = path, loop, admits, answer
        self._listener = sockets.listen(path)
        os.chmod(path, 0o666)  # who may do what is decided by the peer's credentials
        self._peers: set[Peer] = set()
        self._by_user: Counter[int] = Counter()
        self._unread_by_user: Counter[int] = Counter()
        self._replies: list[tuple[Peer, dict[str, Any]]] = []
        loop.watch(self._listener.fileno(), self._accept)

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        self._listener.close()

    def send_replies(self) -> None:
        """Call after the commit."""
        replies, self._replies = self._replies, []
        for peer, reply in replies:
            if not peer.is_gone:
                peer.unsent += f"{encode(reply)}\n".encode()
                peer.is_waiting = False
                self._loop.want(peer.fileno(), write=not peer.flush())

    def fail_all(self, error: str | None) -> None:
        """The scheduler is gone. With no error, clients take it for a restart and ask again."""
        waiting = (peer for peer in self._peers if peer.is_waiting and error)
        self._replies = [(peer, {"error": error}) for peer in waiting]
        self.send_replies()
        for peer in list(self._peers):
            peer.on_leave = None
            self._drop(peer)
        self._loop.want(self._listener.fileno())  # a rest ends with all other tasks

    def _accept(self) -> None:
        try:
            peer = Peer(self._listener.accept()[0])
        except BlockingIOError:
            return
        except OSError:  # out of descriptors: the client waits in the backlog
            self._loop.spawn(self._rest())
            return
        if peer.is_admin or (
            self._by_user[peer.uid] < _CONNECTIONS_A_USER and self._admits(peer.uid)
        ):
            self._peers.add(peer)
            self._by_user[peer.uid] += 1
            self._loop.watch(peer.fileno(), partial(self._serve, peer))
            return
        if self._by_user[peer.uid]:
            _refuse(peer, f"You have more than {_CONNECTIONS_A_USER} connections to the daemon.")
        else:
            _refuse(
                peer,
                f"Permission denied: uid {peer.uid} is not the daemon's user, and no job has it "
                "in enqueue_users. Use sudo, or add the user there.",
            )
        peer.close()

    def _rest(self) -> Task:
        self._loop.want(self._listener.fileno(), read=False)
        until = time.monotonic() + 0.1
        while time.monotonic() < until:
            yield until
        self._loop.want(self._listener.fileno())

    def _serve(self, peer: Peer) -> None:
        if peer.unsent:
            self._loop.want(peer.fileno(), write=not peer.flush())
        try:
            received = peer.socket.recv(1 << 18)
        except BlockingIOError:
            return
        except OSError:
            received = b""
        peer.unread += received
        self._unread_by_user[peer.uid] += len(received)
        # One request at a time, so that a client which never reads piles up no replies.
        if not received or peer.is_waiting or peer.unsent:
            self._drop(peer)
        elif len(peer.unread) > MAX_REQUEST_BYTES:
            _refuse(peer, "The request is too large.")
            self._drop(peer)
        elif not peer.is_admin and self._unread_by_user[peer.uid] > _UNREAD_A_USER:
            _refuse(peer, "You are sending too many large requests at once.")
            self._drop(peer)
        elif b"\n" in received:
            self._unread_by_user[peer.uid] -= len(peer.unread)
            line, peer.unread = peer.unread, bytearray()
            peer.is_waiting = True
            self._loop.tasks.append(self._respond(peer, line))

    def _respond(self, peer: Peer, line: bytearray) -> Task:
        try:
            reply = {"ok": (yield from self._answer(peer, _parse(line)))}
        except ScheddError as error:
            reply = {"error": str(error)}
        self._replies.append((peer, reply))

    def _drop(self, peer: Peer) -> None:
        peer.is_gone = True
        self._peers.remove(peer)
        self._by_user[peer.uid] -= 1
        self._unread_by_user[peer.uid] -= len(peer.unread)
        peer.unread.clear()
        self._loop.unwatch(peer.fileno())
        peer.close()
        if peer.on_leave:
            peer.on_leave()


def _parse(line: bytearray) -> dict[str, Any]:
    try:
        request = json.loads(line)
    except (ValueError, RecursionError):
        request = None
    if not isinstance(request, dict):
        raise ScheddError("A request is one line that holds a JSON object.")
    return request


def _refuse(peer: Peer, error: str) -> None:
    peer.unsent += f"{encode({'error': error})}\n".encode()
    peer.flush()
