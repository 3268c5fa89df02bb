"""Unix sockets at paths of any length."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress

_LONGEST_ADDRESS = 107
_SO_PEERGROUPS = 59
_LONGEST_OPTION = 1024  # that Python reads
_BACKLOG = 65535  # the kernel lowers it to net.core.somaxconn


def listen(path: str | os.PathLike[str]) -> socket.socket:
    """A non-blocking listener, in place of any file at `path`. The umask sets its mode."""
    if os.path.lexists(path):
        os.unlink(path)
    listener = _open(path, socket.socket.bind, timeout=0)
    listener.listen(_BACKLOG)
    return listener


def connect(path: str | os.PathLike[str], timeout: float | None = None) -> socket.socket:
    """Raises FileNotFoundError or ConnectionRefusedError if nobody listens there."""
    return _open(path, socket.socket.connect, timeout)


def peer_uid(connection: socket.socket) -> int:
    return _peer(connection)[1]


def peer_pid(connection: socket.socket) -> int:
    return _peer(connection)[0]


def _peer(connection: socket.socket) -> memoryview:
    return memoryview(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)).cast("I")


def peer_gids(connection: socket.socket) -> tuple[int, ...]:
    """The groups that the peer's process had when it connected. Of very many, only its first."""
    ids = _peer(connection)[2:].tobytes()
    with suppress(OSError):
        ids += connection.getsockopt(socket.SOL_SOCKET, _SO_PEERGROUPS, _LONGEST_OPTION)
    return tuple(memoryview(ids).cast("I"))


def has_input(connection: socket.socket) -> bool:
    """Whether bytes wait to be read from a non-blocking socket."""
    try:
        return bool(connection.recv(1, socket.MSG_PEEK))
    except OSError:
        return False


def has_hung_up(connection: socket.socket) -> bool:
    """Whether the peer can take no reply. One that has only finished writing still can."""
    try:
        connection.send(b"", socket.MSG_NOSIGNAL)
    except OSError as error:
        return isinstance(error, ConnectionError)
    return False


def _open(
    path: str | os.PathLike[str],
    attach: Callable[[socket.socket, str], None],
    timeout: float | None,
) -> socket.socket:
    address = os.fspath(path)
    folder = None
    if len(os.fsencode(address)) > _LONGEST_ADDRESS:
        folder = os.open(os.path.dirname(address), os.O_PATH | os.O_DIRECTORY)
        address = f"/proc/self/fd/{folder}/{os.path.basename(address)}"
    opened = socket.socket(socket.AF_UNIX)
    try:
        opened.settimeout(timeout)
        attach(opened, address)
    except OSError:
        opened.close()
        raise
    finally:
        if folder is not None:
            os.close(folder)
    return opened
