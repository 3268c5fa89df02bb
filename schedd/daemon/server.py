"""The control socket. No client can block the loop, fill its memory or use up its descriptors."""

import itertools
import os
import resource
import socket
import sqlite3
import time
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from schedd.control.connection import MAX_REQUEST_BYTES
from schedd.control.operation import Steps
from schedd.control.rights import Rights, of_owner
from schedd.daemon.loop import Loop, Task, sleep_until
from schedd.errors import InternalError, InvalidRequest, PermissionDenied, ScheddError, Unavailable
from schedd.store.database import Unwritable
from schedd.system import sockets
from schedd.system.identity import Identity, local_name
from schedd.system.wire import LineBuffer, Outbox, frame, parse

_CONNECTIONS_A_USER = 256  # other than the daemon's own
_UNREAD_A_USER = 4 * MAX_REQUEST_BYTES  # likewise
_STRANGERS_BYTES = 2**16  # the longest request that is parsed before its sender is known
_SPARE_DESCRIPTORS = 32  # for the daemon's own work; or a quarter of the limit, if that is more
_IDLE_SECONDS = 2.0  # after which a connection gives way to one that waits to be accepted

Answer = Steps[Any]

_serials = itertools.count()


class HandlerFault(Exception):
    """A handler failed midway, so nothing that this turn changed may be committed."""

    def __init__(self, op: object, error: Exception) -> None:
        frames = traceback.extract_tb(error.__traceback__)[-3:]
        where = " > ".join(f"{Path(it.filename).name}:{it.lineno}" for it in frames)
        self.details = {"op": ascii(op)[:80], "error": repr(error)[:300], "where": where}


class Peer(Outbox):
    """A client's connection, and the `Caller` of its requests."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__(connection)
        self.uid = sockets.peer_uid(connection)
        self.is_owner = self.uid in (0, os.geteuid())
        self.gids = () if self.is_owner else sockets.peer_gids(connection)
        # For all but the owner, `Callers` completes these at each request.
        self.identity = Identity(self.uid, local_name(self.uid), frozenset())
        name = self.identity.name
        self.rights = of_owner(name) if self.is_owner else Rights(name, ())
        self.by, self.via = name, "client"
        self.is_enqueuer = False
        self.is_handed_over = False  # to a process that answers it from now on
        self.batch = f"/{next(_serials)}"
        self.unread = LineBuffer()
        self.idle_since = time.monotonic()
        self.is_new = True  # until its first request
        self.is_waiting = False  # for the reply to its request
        self.is_gone = False
        self.on_leave: Callable[[], None] | None = None
        self.outcome: object = None
        self.is_committed = False  # whether the request that has that outcome is on disk

    def leave(self) -> None:
        on_leave, self.on_leave = self.on_leave, None
        if on_leave:
            on_leave()


class Server:
    def __init__(
        self,
        path: Path,
        loop: Loop,
        admits: Callable[[int], bool],
        require_some_right: Callable[[Peer], Answer],
        answer: Callable[[Peer, dict[str, Any]], Answer],
    ) -> None:
        self._path, self._loop, self._admits, self._answer = path, loop, admits, answer
        self._require_some_right = require_some_right
        self._listener = sockets.listen(path)
        os.chmod(path, 0o666)  # who may do what is decided by the peer's credentials
        self._file = path.lstat()
        self._peers: set[Peer] = set()
        self._by_user: Counter[int] = Counter()
        self._unread_by_user: Counter[int] = Counter()
        self._replies: list[tuple[Peer, bytes]] = []
        self._asking: set[Peer] = set()  # whose handlers have yet to return
        self._is_crowded = False  # whether clients wait to be accepted
        self._chunk = memoryview(bytearray(1 << 18))  # `recv` would map this much for each request
        loop.watch(self._listener.fileno(), self._accept)

    def close(self) -> None:
        with suppress(OSError):
            if os.path.samestat(self._path.lstat(), self._file):  # and not a later daemon's
                self._path.unlink()
        self._listener.close()

    def send_replies(self) -> None:
        """Send the replies of this turn. Call after the commit."""
        for peer in self._asking:
            peer.is_committed = peer.outcome is not None
        replies, self._replies = self._replies, []
        for peer, reply in replies:
            peer.outcome, peer.is_committed = None, False
            if not peer.is_gone:
                peer.unsent += reply
                peer.is_waiting, peer.idle_since = False, time.monotonic()
                self._loop.want(peer.fileno(), write=not peer.flush())
                if self._is_crowded and not peer.unsent and not peer.on_leave:
                    self._drop(peer)  # it connects again, behind those that wait

    def fail_all(self, error: str | None) -> None:
        """End every connection. With no error, clients take it for a restart and ask again."""
        self._replies = []
        self._asking.clear()
        for peer in list(self._peers):
            if error and peer.is_committed:
                peer.unsent += frame({"ok": peer.outcome})
                peer.flush()
            elif error and peer.is_waiting:
                _refuse(peer, Unavailable(error))
            peer.on_leave = None  # the next scheduler clears up
            self._drop(peer)
        self._listen_again()  # a pause ends with all other tasks

    def _accept(self) -> None:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        most = max(1, limit - max(_SPARE_DESCRIPTORS, limit // 4))
        if len(self._peers) >= most and not self._drop_one_idle():
            self._pause_accepting()
            return
        try:
            peer = Peer(self._listener.accept()[0])
        except BlockingIOError:
            return
        except OSError:  # out of descriptors even so
            self._pause_accepting()
            return
        if peer.is_owner or (
            self._by_user[peer.uid] < _CONNECTIONS_A_USER and self._admits(peer.uid)
        ):
            self._peers.add(peer)
            self._by_user[peer.uid] += 1
            self._loop.watch(peer.fileno(), partial(self._serve, peer))
            return
        if self._by_user[peer.uid] >= _CONNECTIONS_A_USER:
            text = f"You have more than {_CONNECTIONS_A_USER} connections to the daemon."
        else:
            text = (
                f"Permission denied: {peer.by} is not the daemon's user, and no job has it in "
                "enqueue_users. Use sudo, or give the user a place there, in a job's operators, or "
                "in a group of schedd.toml's read_groups or admin_groups."
            )
        _refuse(peer, PermissionDenied(text))
        peer.close()

    def _drop_one_idle(self) -> bool:
        """Close the connection that has been idle for longest, if one has been for long enough."""
        idle = (peer for peer in self._peers if not peer.is_waiting)
        peer = min(idle, key=lambda peer: peer.idle_since, default=None)
        if not peer or time.monotonic() - peer.idle_since < _IDLE_SECONDS:
            return False
        if not peer.unread and sockets.has_input(peer.socket):  # its next request has just come
            return False
        self._drop(peer)
        return True

    def _pause_accepting(self) -> None:
        """Leave new clients in the listener's backlog for a moment."""

        def wait(until: float) -> Task:
            yield from sleep_until(until)
            self._listen_again()

        self._is_crowded = True
        self._loop.want(self._listener.fileno(), read=False)
        self._loop.spawn(wait(time.monotonic() + 0.1))

    def _listen_again(self) -> None:
        self._is_crowded = False
        self._loop.want(self._listener.fileno())

    def _serve(self, peer: Peer) -> None:
        if peer.unsent:
            self._loop.want(peer.fileno(), write=not peer.flush())
        try:
            received = bytes(self._chunk[: peer.socket.recv_into(self._chunk)])
        except BlockingIOError:
            return
        except OSError:
            received = b""
        before = len(peer.unread)
        lines = peer.unread.add(received)
        self._unread_by_user[peer.uid] += len(peer.unread) - before
        # One request at a time, so that a client which never reads piles up no replies.
        if not received or peer.is_waiting or peer.unsent or len(lines) > 1:
            self._drop(peer)
        elif before + len(received) > MAX_REQUEST_BYTES:
            _refuse(peer, InvalidRequest("The request is too large."))
            self._drop(peer)
        elif not peer.is_owner and self._unread_by_user[peer.uid] > _UNREAD_A_USER:
            _refuse(peer, InvalidRequest("You are sending too many large requests at once."))
            self._drop(peer)
        elif lines and peer.is_new and sockets.has_hung_up(peer.socket):
            self._drop(peer)  # it gave up while it waited to be accepted
        elif lines:
            peer.is_new, peer.is_waiting = False, True
            self._loop.tasks.append(self._respond(peer, lines[0]))

    def _respond(self, peer: Peer, line: bytearray) -> Task:
        op = None
        self._asking.add(peer)
        try:
            if len(line) > _STRANGERS_BYTES and not peer.is_owner:
                yield from self._require_some_right(peer)
            request = _parse(line)
            op = request.get("op")
            reply = frame({"ok": (yield from self._answer(peer, request))})
        except Exception as error:
            if _is_fault_of_the_disk(error):
                raise
            if not isinstance(error, ScheddError):
                is_constraint = isinstance(error, sqlite3.IntegrityError)  # its text has no data
                cause = f" (the database refused a change: {error})" if is_constraint else ""
                text = f"A fault in the daemon ended this request{cause}. Its log has the details."
                _refuse(peer, InternalError(text))
                raise HandlerFault(op, error) from error
            peer.leave()  # a batch is refused whole
            reply = _error_reply(peer, error)
        self._asking.discard(peer)
        if peer.is_handed_over:
            self._drop(peer)
        else:
            self._replies.append((peer, reply))

    def _drop(self, peer: Peer) -> None:
        peer.is_gone = True
        self._peers.remove(peer)
        self._by_user[peer.uid] -= 1
        self._unread_by_user[peer.uid] -= len(peer.unread)
        peer.unread = LineBuffer()
        self._loop.unwatch(peer.fileno())
        peer.close()
        peer.leave()


def _parse(line: bytearray) -> dict[str, Any]:
    try:
        request = parse(line)
    except (ValueError, RecursionError):
        request = None
    if not isinstance(request, dict):
        raise InvalidRequest("A request is one line that holds a JSON object.")
    return request


def _is_fault_of_the_disk(error: Exception) -> bool:
    """Whether the database cannot be used, which is no fault of the request that found it out."""
    if isinstance(error, sqlite3.OperationalError):  # which a mistake in a statement is, too
        return getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_ERROR
    return isinstance(error, Unwritable) or type(error) is sqlite3.DatabaseError


def _error_reply(peer: Peer, error: ScheddError) -> bytes:
    text = str(error)
    if isinstance(error, Unavailable) and not peer.is_owner:  # the text may name files and users
        text = "The daemon cannot take requests for now. Ask its admin."
    return frame({"error": text, "code": error.code})


def _refuse(peer: Peer, error: ScheddError) -> None:
    peer.unsent += _error_reply(peer, error)
    peer.flush()
