"""Starting the two processes, and ending them together."""

import gc
import ipaddress
import json
import logging
import os
import pwd
import signal
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, cast

from flask import Flask
from waitress.channel import HTTPChannel
from waitress.server import create_server
from waitress.task import ErrorTask

from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.store.database import Database
from schedd.system import kernel
from schedd.text import printable, size
from schedd.web import token
from schedd.web.access import Access
from schedd.web.app import build_app
from schedd.web.channel import BackendClient, answer_requests
from schedd.web.links import giving_links
from schedd.web.privileged import PrivilegedBackend

_THREADS = 8
_LONGEST_BODY = 4 * 2**20
_STALLED_MILLISECONDS = 60_000
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_STOPPING = {signal.SIGTERM, signal.SIGINT}

log = logging.getLogger(__name__)


class _JsonErrorTask(ErrorTask):
    """Answers a request that waitress refuses before the application sees it."""

    def execute(self) -> None:
        error = cast(Any, self.request).error  # the stubs take the request for its error
        limit = f"The body is over the limit of {size(_LONGEST_BODY)}."
        body = json.dumps({"error": limit if error.code == 413 else error.body}).encode()
        self.status, self.content_length = f"{error.code} {error.reason}", len(body)
        self.response_headers = [("Content-Type", "application/json"), ("Connection", "close")]
        self.close_on_finish = True
        self.write(body)


def serve(
    instance: Instance,
    host: str,
    port: int,
    token_file: Path | None,
    allow_control: bool,
    names: Sequence[str],
    public_url: str | None,
) -> None:
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    logging.getLogger("waitress").setLevel(logging.WARNING)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    account, listener = _account(), _listen(host, port)
    address, port = listener.getsockname()[:2]
    pairs = [socket.socketpair() for _ in range(_THREADS + 1)]
    backend_ends, http_ends = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    channel = BackendClient(http_ends[1:])
    access = Access(channel, [host, *names, *filter(None, [public_url])], port)
    app = build_app(channel, access, allow_control)

    os.nice(5)  # on a busy host, jobs come first
    with suppress(OSError):  # a container may forbid it
        kernel.become_preemptible()
    gc.freeze()
    gc.set_threshold(20_000)  # a report makes an object for each job, and few cycles
    signal.pthread_sigmask(signal.SIG_BLOCK, {*_STOPPING, signal.SIGCHLD})
    child = os.fork()
    for unused in [listener, *http_ends] if child else backend_ends:
        unused.close()
    if child == 0:
        _speak_http(app, listener, account, lifeline=http_ends[0])
    # Only now, so that the token is never in the memory of the other process.
    if token_file is None:
        token.create_if_missing(token_file := instance.state / "web-token")
    backend = PrivilegedBackend(instance, allow_control, token.read(token_file))
    Database.in_memory().close()  # the first takes long to make, and a page would wait for it
    local_url = _url(_LOOPBACK.get(address, address), port)
    with giving_links(instance, backend, port, public_url or local_url):
        for end in backend_ends[1:]:
            answer = partial(answer_requests, end, backend.answer)
            threading.Thread(target=answer, daemon=True).start()
        _announce(address, port, token_file, allow_control)
        _wait(child)


def _account() -> pwd.struct_passwd | None:
    if os.geteuid() != 0:
        return None
    for name in ("schedd-web", "nobody"):
        with suppress(KeyError):
            if (account := pwd.getpwnam(name)).pw_uid != 0:
                return account
    raise ScheddError("HTTP is not served as root. Add a user for it: useradd --system schedd-web")


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = str(error).partition("] ")[2].partition(" (")[0] or error
        raise ScheddError(
            f'cannot listen on "{host}", port {port}: {cause}. Give another --host or --port.'
        ) from None
    # waitress would wait for ever on a client that stops reading. Connections inherit this.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _STALLED_MILLISECONDS)
    return listener


def _url(address: str, port: int) -> str:
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


def _announce(address: str, port: int, token_file: Path, allow_control: bool) -> None:
    if not ipaddress.ip_address(address).is_loopback:
        log.warning("Warning: this is plain HTTP. On a network that others share, add a TLS proxy.")
    if token.is_public(token_file):
        log.warning("Warning: every user can read the token. Run chmod o-r on its file.")
    log.info("The token is in %s", printable(str(token_file.absolute())))
    mode = "control allowed" if allow_control else "read-only"
    log.info("Serving %s/ (%s). To log in: schedd web-login", _url(address, port), mode)


def _speak_http(
    app: Flask, listener: socket.socket, account: pwd.struct_passwd | None, lifeline: socket.socket
) -> NoReturn:
    def end_with_backend() -> None:
        lifeline.recv(1)
        os._exit(0)

    try:
        os.setsid()  # away from the terminal, which may be root's
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.chdir("/")
        if account:
            os.setgroups([])
            os.setgid(account.pw_gid)
            os.setuid(account.pw_uid)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        threading.Thread(target=end_with_backend, daemon=True).start()
        HTTPChannel.error_task_class = _JsonErrorTask
        create_server(
            app,
            sockets=[listener],
            threads=_THREADS,
            ident="schedd",
            asyncore_use_poll=True,
            connection_limit=500,
            channel_timeout=30,
            max_request_body_size=_LONGEST_BODY,
            # Past these sizes waitress would use files, which this user may be unable to write.
            inbuf_overflow=2 * _LONGEST_BODY,
            outbuf_overflow=2**30,
        ).run()
    except Exception:
        log.exception("cannot serve HTTP")
    finally:
        os._exit(1)


def _wait(child: int) -> None:
    while signal.sigwait({*_STOPPING, signal.SIGCHLD}) == signal.SIGCHLD:
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            code = os.waitstatus_to_exitcode(status)
            how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            raise ScheddError(f"The process that serves HTTP has ended ({how}). Start it again.")
    os.kill(child, signal.SIGKILL)  # it holds nothing that needs saving
    os.waitpid(child, 0)
