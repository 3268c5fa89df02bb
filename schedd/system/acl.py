"""POSIX access control lists, in the kernel's format for extended attributes."""

import errno
import os
import struct
from collections.abc import Collection

_ACCESS, _DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
_VERSION = struct.pack("<I", 2)
_ENTRY = struct.Struct("<HHI")  # tag, rights, id
_OWNER, _USER, _GROUP, _MASK, _OTHERS = 1, 2, 4, 16, 32
_NO_ID = 2**32 - 1


def grant(
    descriptor: int, users: Collection[int], rights: int, mode: int, *, default: bool = False
) -> bool:
    """Give the users `rights`, and all others what `mode` says. False if there are no ACLs here.

    A folder's default list is the one that new files in it get.
    """
    entries = [
        (_OWNER, mode >> 6 & 7, _NO_ID),
        *((_USER, rights, uid) for uid in sorted(users)),
        (_GROUP, mode >> 3 & 7, _NO_ID),
        (_MASK, rights, _NO_ID),
        (_OTHERS, mode & 7, _NO_ID),
    ]
    value = _VERSION + b"".join(_ENTRY.pack(*entry) for entry in entries)
    try:
        os.setxattr(descriptor, _DEFAULT if default else _ACCESS, value)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        return False
    return True


def named_users(descriptor: int) -> set[int]:
    try:
        value = os.getxattr(descriptor, _ACCESS)
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.EOPNOTSUPP):
            raise
        return set()
    return {uid for tag, _, uid in _ENTRY.iter_unpack(value[len(_VERSION) :]) if tag == _USER}
