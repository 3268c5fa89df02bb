"""The socket on which `schedd web-login` gets its link. The kernel says who is asking."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from schedd.control import origin
from schedd.control.client.web_login import LoginLink, socket_folder
from schedd.control.state.owner import as_owner, daemon_uid
from schedd.errors import ScheddError, Unavailable
from schedd.instance import Instance
from schedd.system import sockets
from schedd.system.identity import local_name
from schedd.system.wire import BlockingConnection
from schedd.text import printable
from schedd.web.privileged import PrivilegedBackend
from schedd.web.sessions import LINK_SECONDS
from schedd.web.users import User

_PATIENCE = 10
_LONGEST_CLAIM = 2**16

log = logging.getLogger(__name__)


@contextmanager
def giving_links(
    instance: Instance, backend: PrivilegedBackend, port: int, site: str
) -> Iterator[None]:
    """Enter this before any thread starts: it changes the umask and the user for a moment."""

    def link_for(connection: socket.socket) -> LoginLink:
        uid = sockets.peer_uid(connection)
        if uid in (0, os.geteuid(), daemon_uid(instance)):
            claim = BlockingConnection(connection, _LONGEST_CLAIM).receive()
            user = User(uid, origin.person_in(claim) or local_name(uid), is_owner=True)
        else:
            user = backend.users.of_process(uid, sockets.peer_gids(connection))
        path = f"/login/{backend.new_link(user)}"
        return {"site": site, "path": path, "user": user.name, "seconds": LINK_SECONDS}

    path = socket_folder(instance) / f"{port}.sock"
    try:
        with as_owner(instance):
            listener = _listen(instance, path)
    except OSError as error:
        problem = f"cannot listen on {printable(str(path))}: {error.strerror}"
        log.warning("Warning: schedd web-login will not work, but the token does: %s", problem)
        yield
        return
    file = path.lstat()
    threading.Thread(target=_serve, args=(listener, link_for), daemon=True).start()
    try:
        yield
    finally:
        with suppress(OSError):
            if os.path.samestat(path.lstat(), file):  # and not a later server's
                path.unlink()


def _listen(instance: Instance, path: Path) -> socket.socket:
    instance.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    umask = os.umask(0)  # anyone may ask, and is judged by their credentials
    try:
        for folder in (instance.runtime, path.parent):
            folder.mkdir(mode=0o755, exist_ok=True)
        return sockets.listen(path)
    finally:
        os.umask(umask)


def _serve(listener: socket.socket, link_for: Callable[[socket.socket], LoginLink]) -> None:
    """One at a time. Nothing is read from anyone but the owner, so nobody else can stall this."""
    listener.setblocking(True)
    while True:
        try:
            connection = listener.accept()[0]
        except OSError:  # out of descriptors
            time.sleep(1)
            continue
        with connection, suppress(OSError):
            connection.settimeout(_PATIENCE)
            if not sockets.has_hung_up(connection):
                BlockingConnection(connection).send(_reply(connection, link_for))


def _reply(connection: socket.socket, link_for: Callable[[socket.socket], LoginLink]) -> object:
    try:
        return {"ok": link_for(connection)}
    except ScheddError as error:
        return {"error": str(error), "code": error.code}
    except Exception as error:
        if not isinstance(error, EOFError | OSError):
            log.exception("cannot give a link")
        return {"error": "schedd web cannot give a link for now.", "code": Unavailable.code}
