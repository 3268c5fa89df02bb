"""The file that a command may write its result to.

The folder is the job's user's and the runner may be root, so nothing at the path is trusted.
"""

import os
import stat
from codecs import BOM_UTF8
from contextlib import suppress
from functools import partial

from schedd.runner.bootstrap.channel import LARGEST_RESULT
from schedd.runner.masking import Secrets
from schedd.runner.protocol import Spec
from schedd.runner.results import Checked, Pending, check
from schedd.system.mounts import Mounts

_NONE = Checked()


def new_path(spec: Spec, run: int) -> str | None:
    """A path for one process alone, so that an earlier attempt's file is never its result."""
    if "results" not in spec or "entrypoint" in spec:
        return None
    return f"{spec['results']}/{run}-{os.urandom(6).hex()}.json"


def collect(
    path: str, spec: Spec, secrets: Secrets, mounts: Mounts, is_wanted: bool, in_flow: bool
) -> Checked | Pending | None:
    """Read the file if it is wanted, and remove it. What would take long is left pending."""
    uid = spec["credentials"][0] if "credentials" in spec else None
    if uid == os.geteuid():
        uid = None  # then the runner can read nothing that the job could not
    if uid is not None and any(map(mounts.is_unsafe_mount_point, (spec["results"], path))):
        return _rejected("is on a mount of the job's own")
    try:
        size = os.lstat(path).st_size
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        return _rejected(f"cannot be read: {error.strerror}")
    if size > LARGEST_RESULT:  # even to remove it may take seconds
        return Pending(partial(_remove_large, path, size), True)
    data = _read(path, uid) if is_wanted else _NONE
    _remove(path)
    if isinstance(data, Checked):
        return data
    checking = partial(check, secrets, data, in_flow=in_flow)
    return checking() if secrets.is_cheap_json(data) else Pending(checking, True)


def _read(path: str, uid: int | None) -> bytes | Checked:
    try:
        # O_PATH opens nothing: not what a link leads to, nor a FIFO or a device.
        handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        try:
            status = os.fstat(handle)
            if not stat.S_ISREG(status.st_mode):
                return _rejected("is not a regular file")
            if uid not in (None, status.st_uid):
                return _rejected("belongs to another user")
            descriptor = os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK)
        finally:
            os.close(handle)
        with open(descriptor, "rb") as file:
            data = file.read(min(status.st_size, LARGEST_RESULT) + 1)
    except OSError as error:
        return _rejected(f"cannot be read: {error.strerror}")
    if len(data) > min(status.st_size, LARGEST_RESULT):
        return _rejected("was still being written when the job ended")
    data = data.removeprefix(BOM_UTF8)
    return data if data.strip() else _NONE


def _remove_large(path: str, size: int) -> Checked:
    _remove(path)
    return Checked(None, f"the result takes {size:,} bytes, and the limit is 1 MiB")


def _remove(path: str) -> None:
    with suppress(OSError):  # a folder, say, which the daemon sweeps away
        os.unlink(path)


def _rejected(why: str) -> Checked:
    return Checked(None, f"the result in $SCHEDD_RESULT {why}")
