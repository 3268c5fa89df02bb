"""The process that watches one job's files, with the rights of the job's user.

A dead mount or a flood of events holds up this process alone. It stores nothing, and may be killed
at any time. It speaks in lines of JSON. The daemon first sends [patterns, settle, user, group],
then pages of [path, mark], and then an empty page. It hangs up to end the process, and hears:

    ["ready", path, mark, identity, inode]   a file needs a run
    ["mark", path, mark or null]             this is what to remember of a file from now on
    ["state", problem or null]               after each scan, and every few seconds

Other hosts give a file the same `identity` until a chmod, and the same `inode` if their mounts do.
"""

import json
import math
import os
import select
import socket
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from itertools import islice

from schedd.errors import ScheddError
from schedd.launch.accounts import look_up
from schedd.launch.variables import file_rights_of
from schedd.system.kernel import birth_time
from schedd.system.wire import BlockingConnection, frame
from schedd.watch.folders import Folders
from schedd.watch.settling import Files, Mark, Version

_SCAN_EVERY = 5.0
# A large folder is scanned less often: each entry adds these seconds to the period of the regular
# scans, and to the pause before one that inotify asks for.
_PERIOD_PER_ENTRY, _PAUSE_PER_ENTRY = 600e-6, 20e-6
_STATE_EVERY = 5.0
_LOOK_UP_EVERY = 30.0  # the user's groups may change
_FILES_PER_STEP = 100
_EVENTS_EVERY = 0.002  # or a program that writes in small pieces would keep this one as busy


def serve(connection: socket.socket) -> None:
    wire = BlockingConnection(connection)
    with suppress(EOFError, ConnectionError):
        patterns, settle, user, group = wire.receive()
        with closing(Folders(patterns)) as folders:
            watch = _Watch(connection, folders, settle)
            while page := wire.receive():
                for path, text in page:
                    version, *rest = json.loads(text)
                    watch.files.marks[path] = Mark(Version(*version), *rest)
            try:
                while True:
                    with _rights_of(user, group):
                        watch.run_for(_LOOK_UP_EVERY)
            except ScheddError as error:
                wire.send(["state", str(error)])


def _rights_of(user: str | None, group: str | None) -> AbstractContextManager[None]:
    account = look_up(user, group)
    if os.geteuid() and not account.is_ours:
        raise ScheddError(f'only root can look at files as user "{account.name}"')
    return nullcontext() if account.is_ours else file_rights_of(account)


class _Watch:
    def __init__(self, connection: socket.socket, folders: Folders, settle: float) -> None:
        self._connection, self._folders = connection, folders
        self.files = Files(settle, self._report)
        self._unsent = bytearray()
        self._scanning: Iterator[bool] | None = None
        self._scan_at = self._pause_until = self._listen_at = self._state_at = 0.0

    def run_for(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            self._step()
            if self._unsent:
                self._connection.sendall(self._unsent)  # which waits for a daemon that is busy
                self._unsent.clear()
            self._wait()

    def _step(self) -> None:
        files, now = self.files, time.monotonic()
        for path, was_removed in self._folders.changes().items():
            files.look_at(path, restart_wait=True, was_removed=was_removed)
            self._listen_at = now + _EVENTS_EVERY
        for _ in range(_FILES_PER_STEP):
            if files.next_due() > now:
                break
            files.release_next()
        if self._scanning is None and now >= self._next_scan():
            self._scanning = self._scan()
        if self._scanning and not list(islice(self._scanning, _FILES_PER_STEP)):
            self._scanning, self._state_at = None, now
        if now >= self._state_at:
            self._unsent += frame(["state", self._folders.problem])
            self._state_at = now + _STATE_EVERY

    def _next_scan(self) -> float:
        return self._pause_until if self._folders.needs_scan else self._scan_at

    def _scan(self) -> Iterator[bool]:
        unseen, entries = set(self.files.marks), 0
        for path in self._folders.scan():
            entries += 1
            if path:
                unseen.discard(path)
                self.files.look_at(path)
            yield True
        for path in sorted(unseen):
            entries += 1
            if path in self.files.marks and not os.path.isfile(path):  # or the pattern has changed
                self.files.look_at(path)
            yield True
        now = time.monotonic()
        self._pause_until = now + entries * _PAUSE_PER_ENTRY
        self._scan_at = now + max(_SCAN_EVERY, entries * _PERIOD_PER_ENTRY)

    def _wait(self) -> None:
        """Sleep until an event comes or work is due. Raises EOFError if the daemon hangs up."""
        now, sources = time.monotonic(), [self._connection.fileno()]
        scan_at = now if self._scanning else self._next_scan()
        is_resting = now < self._listen_at
        if self._folders.inotify and not is_resting:
            sources.append(self._folders.inotify.fileno())
        listen_at = self._listen_at if is_resting else math.inf
        due = min(scan_at, listen_at, self._state_at, self.files.next_due())
        if sources[0] in select.select(sources, [], [], max(0, due - now))[0]:
            raise EOFError

    def _report(self, path: str, mark: Mark | None, is_ready: bool) -> None:
        text = mark and json.dumps(mark, separators=(",", ":"))
        if mark and is_ready:
            number, size, modified, changed = mark.version
            identity, inode = [size, modified, changed], [size, modified, number, birth_time(path)]
            self._unsent += frame(["ready", path, text, str(identity), str(inode)])
        else:
            self._unsent += frame(["mark", path, text])
