"""The daemon's end of its connection to a runner. Nothing here waits for the runner."""

import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any, Self

from schedd.runner.journal import Journal, forget_runner, journal_path, socket_path
from schedd.runner.protocol import AttemptResult, Live, Snapshot, Start, scope_name
from schedd.system import scope, sockets
from schedd.system.wire import Connection

_ERRORS_MAX_SIZE = 100_000


class RunnerLink(Connection):
    def __init__(self, runner_id: str, connection: socket.socket) -> None:
        super().__init__(connection)
        self.id = runner_id

    @classmethod
    def start(cls, folder: Path) -> Self:
        """Start a runner, which takes orders at once. Raises OSError if `folder` is unwritable."""
        folder = folder.absolute()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        runner_id = os.urandom(6).hex()
        try:
            journal = Journal(journal_path(folder, runner_id))
            journal.close()
            if journal.error:
                raise journal.error
            with sockets.listen(socket_path(folder, runner_id)) as listener:
                link = cls(runner_id, sockets.connect(socket_path(folder, runner_id)))
                _start_runner(folder, runner_id, listener.fileno())
        except OSError:
            forget_runner(folder, runner_id)
            raise
        return link

    @classmethod
    def adopt(cls, folder: Path, runner_id: str) -> Self | None:
        """Connect to an earlier daemon's runner; None if it is dead."""
        try:
            return cls(runner_id, sockets.connect(socket_path(folder, runner_id), timeout=0))
        except (FileNotFoundError, ConnectionRefusedError):
            return None

    def send(self, kind: str, payload: Any) -> None:
        """Queue an order for `flush`."""
        self.put((kind, payload))

    def receive(self) -> list[tuple[str, Any]] | None:
        """The reports that have arrived; None once the runner has gone."""
        reports = [(kind, _typed(kind, payload)) for kind, payload in self.take()]
        return None if self.at_end and not reports else reports


def _typed(kind: str, payload: Any) -> Any:
    if kind == "ended":
        return [AttemptResult(*fields) for fields in payload]
    if kind == "started":
        return [Start(*fields) for fields in payload]
    if kind == "snapshot":
        version, live, ended, complete = payload
        live = [Live(Start(*start), job, lock) for start, job, lock in live]
        return Snapshot(version, live, _typed("ended", ended), complete)
    return payload


def _start_runner(folder: Path, runner_id: str, listener: int) -> None:
    runner = scope.python_command("schedd.runner.server", str(folder), runner_id, str(listener))
    script = f"exec {shlex.join(runner)}"
    if in_scope := scope.scope_command(scope_name(runner_id)):
        # The runner forks and leaves at once, so a failure here means that it never began.
        script = f"{shlex.join(in_scope + runner)} || {script}"
    errors = folder / "errors.log"
    too_long = errors.exists() and errors.stat().st_size > _ERRORS_MAX_SIZE
    with errors.open("wb" if too_long else "ab") as stderr:
        subprocess.run(
            ["/bin/sh", "-c", f"({script}) &"],
            stdin=subprocess.DEVNULL,
            stdout=None if sys.__stdout__ else subprocess.DEVNULL,  # for `log_to`
            stderr=stderr,
            pass_fds=[listener],
            env=scope.environment(),
            cwd="/",
            start_new_session=True,
        )
