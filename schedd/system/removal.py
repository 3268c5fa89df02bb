"""Removing a tree that someone else has filled, and may still be changing.

`shutil.rmtree` would empty what is mounted in it, and fails on a deep tree.
"""

import os
from contextlib import suppress

_DEEPEST = 50


def remove_trees(paths: list[str]) -> None:
    """Remove what can be removed, following no link and entering no mount.

    Only the caller may be able to rename the folders that lead to each path.
    """
    for path in paths:
        with suppress(OSError):
            parent = os.open(os.path.dirname(path), os.O_PATH | os.O_DIRECTORY)
            try:
                _Removal(parent).remove_all(os.path.basename(path))
            finally:
                os.close(parent)


class _Removal:
    def __init__(self, parent: int) -> None:
        self._parent = parent
        self._mount = _mount_of(parent)
        self._names: list[str] = []

    def remove_all(self, name: str) -> None:
        self._names.append(name)
        while self._names:
            self._remove(self._parent, self._names.pop(), 0)

    def _remove(self, folder: int, name: str, depth: int) -> None:
        with suppress(OSError):
            try:
                return os.unlink(name, dir_fd=folder)
            except IsADirectoryError:
                pass
            handle = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            try:
                if _mount_of(handle) != self._mount:
                    return None
                if os.geteuid() != 0:  # it may be read-only, as in Go's module cache
                    os.chmod(f"/proc/self/fd/{handle}", 0o700)
                if depth == _DEEPEST:
                    return self._move_up(folder, name)
                for entry in os.listdir(f"/proc/self/fd/{handle}"):
                    self._remove(handle, entry, depth + 1)
            finally:
                os.close(handle)
            os.rmdir(name, dir_fd=folder)

    def _move_up(self, folder: int, name: str) -> None:
        """Move a deep folder to the top, so that any depth takes only a few descriptors."""
        new_name = f"removed-{os.urandom(8).hex()}"
        os.rename(name, new_name, src_dir_fd=folder, dst_dir_fd=self._parent)
        self._names.append(new_name)


def _mount_of(descriptor: int) -> object:
    """The mount's id, which tells bind mounts apart; or on gVisor, which has none, the device."""
    with open(f"/proc/self/fdinfo/{descriptor}", "rb") as lines:
        mount = next((line for line in lines if line.startswith(b"mnt_id:")), None)
    return mount or os.fstat(descriptor).st_dev
