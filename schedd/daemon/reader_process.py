"""The other side of `readers`: a parent process, and the one that it forks for each connection."""

import json
import os
import resource
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from schedd.errors import InternalError, InvalidRequest, ScheddError, Unavailable
from schedd.instance import Instance
from schedd.system import identity
from schedd.system.identity import Identity
from schedd.system.wire import BlockingConnection, frame

MOST_A_USER = 32
REPORT_SECONDS = 60.0
_MOST_MEMORY = 2 * 2**30
_LONGEST_ORDER = 2**18
_LONGEST_REQUEST = 2**20
_RIGHTS_SECONDS, _GROUPS_SECONDS = 1.0, 30.0  # how long a connection goes by what it has found


def main(descriptor: str, *search_path: str) -> None:
    sys.path += [folder for folder in search_path if folder not in sys.path]
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.nice(10)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    import schedd.control.report_dispatch  # noqa: F401  once, for every fork

    orders, users = socket.socket(fileno=int(descriptor)), dict[int, int]()
    try:
        while (order := socket.recv_fds(orders, _LONGEST_ORDER, 1))[1]:
            while users and (ended := os.waitpid(-1, os.WNOHANG)[0]):
                del users[ended]
            with socket.socket(fileno=order[1][0]) as connection:
                (label, options, *paths), gids, uid, name, names, is_whole = json.loads(order[0])
                if [*users.values()].count(uid) >= MOST_A_USER:
                    text = f"{name} has {MOST_A_USER} commands reading already, which is the limit."
                    _refuse(connection, Unavailable(text))
                elif (child := _fork(connection)) == 0:
                    orders.close()
                    user = Identity(uid, name, frozenset(names), is_whole)
                    _serve(connection, Instance(label, options, *map(Path, paths)), user, gids)
                elif child:
                    users[child] = uid
    finally:
        os.killpg(0, signal.SIGKILL)


def _fork(connection: socket.socket) -> int | None:
    try:
        return os.fork()
    except OSError as error:
        _refuse(connection, Unavailable(f"No process can serve reports: {error.strerror}."))
        return None


def _serve(
    connection: socket.socket, instance: Instance, user: Identity, gids: list[int]
) -> NoReturn:
    """A reply is sent with no transaction open, so a caller that never reads holds only this."""
    from schedd.control.report_dispatch import make, stored_rights
    from schedd.store.database import Database

    try:
        with suppress(ValueError):  # it is lower already
            resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, _MOST_MEMORY))
        connection.setblocking(True)
        wire = BlockingConnection(connection, _LONGEST_REQUEST)
        wire.send({"ok": None})
        rights, rights_at, groups_at = None, 0.0, time.monotonic()
        while isinstance(request := wire.receive(), dict):
            now = time.monotonic()
            try:
                with _time_limit(connection):
                    if now - groups_at > _GROUPS_SECONDS:
                        user, groups_at = identity.look_up(user.uid, gids), now
                    if rights is None or now - rights_at > _RIGHTS_SECONDS:
                        with closing(Database(instance.database, writer=False)) as database:
                            rights, rights_at = stored_rights(database, user), now
                    given = map(request.get, ("op", "args", "kwargs"))
                    reply = frame({"ok": make(instance, rights, *given)})
            except Exception as error:
                reply = _error_reply(error)
            connection.sendall(reply)
    finally:
        os._exit(0)


@contextmanager
def _time_limit(connection: socket.socket) -> Iterator[None]:
    """A long transaction would keep the daemon from erasing data, and SQLite defers signals."""

    def give_up() -> None:
        text = f"This took over {REPORT_SECONDS:g}s, which is the limit. Ask for less."
        _refuse(connection, InvalidRequest(text))
        os._exit(1)

    timer = threading.Timer(REPORT_SECONDS, give_up)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _error_reply(error: Exception) -> bytes:
    if isinstance(error, MemoryError):
        error = InvalidRequest("This takes too much memory. Ask for less.")
    elif isinstance(error, OSError):
        error = Unavailable(f"The daemon cannot read that: {error.strerror}.")
    elif not isinstance(error, ScheddError):  # its text might quote what is not the caller's
        last = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{type(error).__name__} at {Path(last.filename).name}:{last.lineno}"
        error = InternalError(f"A fault in schedd ended this report: {where}.")
    return frame({"error": str(error), "code": error.code})


def _refuse(connection: socket.socket, error: ScheddError) -> None:
    with suppress(OSError):
        connection.send(_error_reply(error), socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
