"""Cheap checks of whether a file has changed or is changing, and syncing one to disk."""

import errno
import fcntl
import os
import signal


def signature(path: str | os.PathLike[str], dir_fd: int | None = None) -> str:
    """Differs after any write, replacement or change of permissions; empty if there is no file."""
    try:
        status = os.stat(path, dir_fd=dir_fd)
    except OSError:
        return ""
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def is_being_written(path: str) -> bool:
    """Whether a process has the file open for writing, which makes the kernel refuse a lease."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError:
        return False
    try:
        # A writer that opens the file in this instant causes a signal. SIGIO would be fatal.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        # NFS gives the same answer for a file that it merely has no delegation of.
        return error.errno == errno.EAGAIN and _is_local(descriptor)
    finally:
        os.close(descriptor)
    return False


def _is_local(descriptor: int) -> bool:
    device = os.fstat(descriptor).st_dev
    wanted = f" {os.major(device)}:{os.minor(device)} ".encode()
    with open("/proc/self/mountinfo", "rb") as mounts:
        remote = (b" - nfs", b" - cifs", b" - smb")
        return not any(wanted in line and any(kind in line for kind in remote) for line in mounts)


def can_read(path: os.PathLike[str]) -> bool:
    """Whether this user may read the path, or can see that it is missing."""
    try:
        os.stat(path)
    except PermissionError:
        return False
    except OSError:
        return True
    return os.access(path, os.R_OK, effective_ids=True)


def sync(path: str | os.PathLike[str], *, whole_file_system: bool = False) -> None:
    """Put a file's content or a folder's entries on disk."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        if whole_file_system:
            import ctypes

            if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        else:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
