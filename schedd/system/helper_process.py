"""The other side of `helpers`: a small parent process, and the helpers that it forks."""

import importlib
import json
import os
import pickle
import signal
import socket
import sys
import time
from contextlib import suppress
from typing import NoReturn

from schedd.system.shortage import RETRY_SECONDS


def main(descriptor: str, *search_path: str) -> None:
    """Fork a helper for each socket that arrives, with the name of a module that it will need."""
    sys.path += [folder for folder in search_path if folder not in sys.path]
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    orders = socket.socket(fileno=int(descriptor))
    try:
        while (order := socket.recv_fds(orders, 1024, 1))[1]:
            with socket.socket(fileno=order[1][0]) as connection:
                module, _, service = order[0].decode().partition(":")
                with suppress(ImportError):  # the helper meets it again, and reports it
                    importlib.import_module(module)
                if _fork() == 0:
                    orders.close()
                    if service:
                        _run_service(module, service, connection)
                    _serve(connection)
    finally:
        os.killpg(0, signal.SIGKILL)


def _fork() -> int:
    while True:
        with suppress(OSError):
            return os.fork()
        time.sleep(RETRY_SECONDS)


def _run_service(module: str, function: str, connection: socket.socket) -> NoReturn:
    try:
        getattr(importlib.import_module(module), function)(connection)
    finally:
        os._exit(0)


def _serve(connection: socket.socket) -> NoReturn:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for line in connection.makefile("rb"):
            seconds, work = json.loads(line)
            connection.sendall(b"null\n")
            # The signal is fatal, so it ends every wait that KILL would end.
            signal.setitimer(signal.ITIMER_REAL, seconds)
            try:
                function, arguments = pickle.loads(bytes.fromhex(work))
                answer = pickle.dumps((function(*arguments), None))
            except Exception as error:
                answer = pickle.dumps((None, error))
            signal.setitimer(signal.ITIMER_REAL, 0)
            connection.sendall(f'"{answer.hex()}"\n'.encode())
    finally:
        os._exit(0)
