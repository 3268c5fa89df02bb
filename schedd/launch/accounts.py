"""The user that a job runs as."""

import grp
import os
import pwd
from typing import NamedTuple

from schedd.errors import ScheddError


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    groups: list[int]
    home: str

    @property
    def is_ours(self) -> bool:
        return (self.uid, self.gid) == (os.geteuid(), os.getegid())


def uid_of(user: str) -> int | None:
    try:
        return int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid
    except KeyError:
        return None


def look_up(user: str | None, group: str | None) -> Account:
    uid = os.geteuid() if user is None else uid_of(user)
    if uid is None:
        raise ScheddError(f'there is no user "{user}" on this host')
    try:
        entry = pwd.getpwnam(user) if user and not user.isdecimal() else pwd.getpwuid(uid)
        name, gid, home = entry.pw_name, entry.pw_gid, entry.pw_dir
    except KeyError:  # a bare number, as containers use
        name, gid, home = str(uid), uid, "/"
    own_gid = gid
    if group is not None:
        try:
            gid = int(group) if group.isdecimal() else grp.getgrnam(group).gr_gid
        except KeyError:
            raise ScheddError(f'there is no group "{group}" on this host') from None
    elif uid == os.geteuid():
        gid = os.getegid()
    return Account(name, uid, gid, sorted({gid, *os.getgrouplist(name, own_gid)}), home)
