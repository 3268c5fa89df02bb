"""Telling processes apart, and finding all that descend from one."""

import os
import resource
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from signal import SIGCONT, SIGKILL, SIGTERM
from typing import NamedTuple

Identity = tuple[int, int]  # pid, start time

# Linux ignores this limit, yet hands it down through fork, exec, setsid and setuid. A value that
# is unique to a job's first process therefore marks its whole tree, orphans included.
_RLIMIT_LOCKS = 10
_KILL_ROUNDS = 10


class _Status(NamedTuple):
    alive: bool
    parent: int
    session: int
    start: int


def boot_id() -> str:
    return _read("/proc/sys/kernel/random/boot_id").decode().strip()


def start_time(pid: int) -> int | None:
    fields = _status_fields(pid)
    return int(fields[19]) if fields else None


def identity(pid: int) -> Identity:
    return pid, start_time(pid) or 0


def children(parent: int) -> list[Identity]:
    """A process's children, zombies included, oldest first."""
    statuses = ((pid, _status(pid)) for pid in _all_pids())
    found = [(pid, status.start) for pid, status in statuses if status and status.parent == parent]
    return sorted(found, key=lambda child: (child[1], child[0]))


def is_alive(pid: int, pid_start: int) -> bool:
    status = _status(pid)
    return status is not None and status.alive and status.start == pid_start


def name_of(pid: int) -> str:
    return os.fsdecode(_read(f"/proc/{pid}/comm")).strip()


def own_peak_memory() -> int:
    """This process's peak memory in bytes, with a margin for the kernel's rough counting."""
    return _own_figure(b"VmHWM:") * 1024 + (1 << 20)


def own_descriptor_bound() -> int:
    """A number above every open descriptor, yet low enough to close them one by one."""
    return _own_figure(b"FDSize:")


def _own_figure(label: bytes) -> int:
    return int(_read("/proc/self/status").partition(label)[2].split(None, 1)[0])


def mark(pid: int, pid_start: int) -> None:
    try:
        hard = resource.getrlimit(_RLIMIT_LOCKS)[1]
        resource.prlimit(pid, _RLIMIT_LOCKS, (mark_for(pid, pid_start), hard))
    except (OSError, ValueError):  # under a low hard limit, session and parentage must do
        pass


def stop_tree(pid: int, pid_start: int, signal: int) -> None:
    """Signal a job's process and all that it started, even if it has itself gone."""
    signal_trees([(pid, pid_start)], signal)


def signal_trees(
    roots: Collection[Identity],
    signal: int,
    also: Iterable[int] = (),
    meanwhile: Callable[[], object] = lambda: None,
) -> None:
    reached: set[int] = set()
    # A process may fork between the look and the kill.
    for _ in range(_KILL_ROUNDS if signal == SIGKILL else 1):
        found = set(also).union(*trees(roots, meanwhile).values()) - reached
        if not found:
            break
        # Parents first, or a shell would go on to its next command when its child dies.
        leaders = {pid for pid, _ in roots}
        for pid in sorted(found, key=lambda pid: (pid not in leaders, pid)):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal)
                if signal == SIGTERM:
                    os.kill(pid, SIGCONT)
        reached |= found


def trees(roots: Collection[Identity], meanwhile: Callable[[], object]) -> dict[Identity, set[int]]:
    """The living processes of each tree, from one pass over /proc that often calls `meanwhile`."""
    earliest = min(start for _, start in roots)
    table = {}
    for pid in _all_pids():
        meanwhile()
        if (status := _status(pid)) and status.start >= earliest:
            table[pid] = status
    by_mark = {mark_for(*root): root for root in roots}
    by_session = {pid: (pid, at) for pid, at in roots if pid in table and table[pid].start == at}
    children: dict[int, list[int]] = {}
    unvisited: list[tuple[int, Identity]] = []
    for pid, status in table.items():
        meanwhile()
        children.setdefault(status.parent, []).append(pid)
        root = by_session.get(pid) or by_session.get(status.session) or by_mark.get(_mark_on(pid))
        if root:
            unvisited.append((pid, root))
    found: dict[Identity, set[int]] = {root: set() for root in roots}
    while unvisited:
        pid, root = unvisited.pop()
        if table[pid].alive:
            found[root].add(pid)
        unvisited += [(child, root) for child in children.pop(pid, ())]
    return found


def _all_pids() -> Iterable[int]:
    return map(int, filter(str.isdigit, os.listdir("/proc")))


def mark_for(pid: int, pid_start: int) -> int:
    return 1 << 62 | pid_start << 22 | pid


def _mark_on(pid: int) -> int:
    words = _read(f"/proc/{pid}/limits").partition(b"Max file locks")[2].split(None, 1)
    return int(words[0]) if words and words[0].isdigit() else 0


def _status_fields(pid: int) -> list[bytes]:
    return _read(f"/proc/{pid}/stat").rpartition(b") ")[2].split(None, 20)


def _status(pid: int) -> _Status | None:
    fields = _status_fields(pid)
    if not fields:
        return None
    # A process whose first thread has ended looks like a zombie while the others go on.
    alive = fields[0] not in b"ZX" or int(fields[17]) > 1
    return _Status(alive, int(fields[1]), int(fields[3]), int(fields[19]))


def _read(path: str) -> bytes:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 1 << 16)
        finally:
            os.close(descriptor)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""
