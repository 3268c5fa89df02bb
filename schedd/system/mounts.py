"""Telling, without touching it, whether a path leads onto a mount that might never answer."""

import os
import re
import select
import stat
from collections.abc import Container

_IN_MEMORY = (b"tmpfs", b"ramfs", b"devtmpfs")
_MOST_STEPS = 100


class Mounts:
    """The mount table, kept current.

    A mount is *safe* if it is in memory, or on the file system of `/`, `/usr` or `own_folder`:
    when one of those hangs, so does schedd. Any other disk may be a network's in disguise.
    """

    def __init__(self, own_folder: str | os.PathLike[str] = "/") -> None:
        self._own = [os.path.realpath(folder) for folder in ("/", "/usr", own_folder)]
        self._table = os.open("/proc/self/mountinfo", os.O_RDONLY)
        self._changes = select.poll()
        self._changes.register(self._table, select.POLLPRI)
        self._unsafe: dict[str, bytes] = {}  # mount point -> type
        self._version = 0
        self._read()

    def close(self) -> None:
        os.close(self._table)

    def version(self) -> int:
        """A number that changes when anything is mounted or unmounted."""
        if self._changes.poll(0):
            self._read()
        return self._version

    def is_unsafe_mount_point(self, real_path: str) -> bool:
        """Whether an unsafe mount is at exactly this path, which has no link in it."""
        self.version()
        return real_path in self._unsafe

    def unsafe_mount(self, path: str, passable: Container[str] = ()) -> str | None:
        """The unsafe mount that an absolute path leads onto, following links; None if none.

        A path that takes too many steps to follow counts as a mount of its own. It is followed
        through the `passable` mounts, which may hang.
        """
        self.version()
        reached, ahead = "", path.split("/")[::-1]
        for _ in range(_MOST_STEPS):
            if not ahead:
                return None
            if (name := ahead.pop()) in ("", "."):
                continue
            step = reached.rpartition("/")[0] if name == ".." else f"{reached}/{name}"
            if step in self._unsafe and (mount := self._innermost(step, ahead)) not in passable:
                return mount
            try:
                if stat.S_ISLNK(os.lstat(step or "/").st_mode):
                    target = os.readlink(step)
                    ahead += target.split("/")[::-1]
                    step = "" if target.startswith("/") else reached
            except (OSError, ValueError):
                return None  # whoever follows the path stops here too
            reached = step
        return None if path in passable else path

    def _innermost(self, mount: str, ahead: list[str]) -> str:
        path = mount
        for name in filter(None, reversed(ahead)):
            parent, path = path, f"{path}/{name}"
            # Each name under an automounter may become a mount of another server.
            if path in self._unsafe or self._unsafe.get(parent) == b"autofs":
                mount = path
        return mount

    def _read(self) -> None:
        os.lseek(self._table, 0, os.SEEK_SET)
        with open(self._table, "rb", closefd=False) as file:
            rows = [line.split(b" ") for line in file]
        mounts = [(_unescaped(row[4]), row[2], row[row.index(b"-", 6) + 1]) for row in rows]
        devices = {point: device for point, device, _ in mounts}
        safe = set()
        for folder in self._own:
            while folder not in devices and folder != "/":
                folder = os.path.dirname(folder)
            safe.add(devices.get(folder))
        self._unsafe = {
            point: kind
            for point, _, kind in mounts
            if devices[point] not in safe and kind not in _IN_MEMORY
        }
        self._version += 1


def _unescaped(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), field))
