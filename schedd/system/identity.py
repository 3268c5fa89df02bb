"""A user, and every name by which a setting can mean them."""

import grp
import os
import pwd
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from schedd.system import local_accounts


class Identity(NamedTuple):
    uid: int
    name: str  # the number, if it has none
    names: frozenset[str]  # such as "ann", "1000", "@ops" and "@27"
    is_whole: bool = True  # or else a lookup failed, and only the local files were read


def look_up(uid: int, gids: Iterable[int]) -> Identity:
    """Find a user's names, given their process's groups. It may wait for a directory server."""
    name, every = str(uid), set(gids)
    with suppress(KeyError):
        entry = pwd.getpwuid(uid)
        name = entry.pw_name
        every.update(os.getgrouplist(name, entry.pw_gid))
    groups = list(map(str, every))
    for gid in every:
        with suppress(KeyError):
            groups.append(grp.getgrgid(gid).gr_name)
    return _identity(uid, name, groups)


def look_up_locally(uid: int, gids: Iterable[int]) -> Identity:
    """As much of `look_up` as /etc/passwd and /etc/group say, which cannot hang."""
    name, numbers = local_name(uid), set(map(str, gids))
    return _identity(uid, name, [*numbers, *local_accounts.groups_of(name, numbers)])


def local_name(uid: int) -> str:
    user = local_accounts.user(str(uid))
    return user.name if user and user.uid == uid else str(uid)


def _identity(uid: int, name: str, groups: list[str]) -> Identity:
    return Identity(uid, name, frozenset({str(uid), name, *(f"@{group}" for group in groups)}))
