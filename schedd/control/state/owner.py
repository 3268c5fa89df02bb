"""Whose instance it is, so that root can work on its state and leave nothing of root's there."""

import os
import pwd
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from schedd.errors import ScheddError
from schedd.instance import Instance


def daemon_uid(instance: Instance) -> int:
    """The owner of the state or, before the first start, whoever would make it."""
    place = next(path for path in (instance.state, *instance.state.parents) if os.path.exists(path))
    if place != instance.state and os.geteuid() != 0 and os.access(place, os.W_OK):
        return os.geteuid()
    return os.lstat(place).st_uid or os.stat(place).st_uid


@contextmanager
def as_owner(instance: Instance) -> Iterator[None]:
    """Act as the state's owner, if this is root. Import first: the owner may be unable to."""
    uid = daemon_uid(instance)
    if os.geteuid() != 0 or uid == 0:
        yield
        return
    if threading.active_count() > 1:  # the other threads would change their user too
        raise ScheddError(f"{instance.state} belongs to uid {uid}: do this as that user.")
    try:
        gid = pwd.getpwuid(uid).pw_gid
    except KeyError:
        gid = uid
    own_gid, own_groups = os.getegid(), os.getgroups()
    try:
        os.setgroups([])
        os.setegid(gid)
        os.seteuid(uid)
        yield
    finally:
        os.seteuid(0)
        os.setegid(own_gid)
        os.setgroups(own_groups)
