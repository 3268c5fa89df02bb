"""The users and groups in /etc/passwd and /etc/group.

The C library may ask a directory server, which may never answer. Reading these files cannot hang.
"""

import functools
import os
from collections.abc import Collection
from typing import NamedTuple

from schedd.system.files import signature

_USERS, _GROUPS = "/etc/passwd", "/etc/group"


class LocalUser(NamedTuple):
    name: str
    uid: int
    home: str


def version() -> str:
    """Differs after any change to either file."""
    return f"{signature(_USERS)} {signature(_GROUPS)}"


def user(name_or_id: str) -> LocalUser | None:
    row = _rows(_USERS, signature(_USERS)).get(name_or_id)
    if row and len(row) == 7:
        return LocalUser(row[0], int(row[2]), row[5])
    is_root = name_or_id in ("0", "root")
    return LocalUser("root", 0, "/root") if is_root and not os.path.isfile(_USERS) else None


def has_group(name_or_id: str) -> bool:
    return name_or_id in _rows(_GROUPS, signature(_GROUPS))


def groups_of(user: str, gids: Collection[str]) -> list[str]:
    """The names and the ids of the user's groups, and of the groups with these ids."""
    own = _rows(_USERS, signature(_USERS)).get(user, [])
    gids = {*gids, *own[3:4]}
    rows = (row for key, row in _rows(_GROUPS, signature(_GROUPS)).items() if key == row[0])
    found = (row for row in rows if row[2] in gids or user in "".join(row[3:4]).split(","))
    return [key for row in found for key in (row[0], row[2])]


@functools.lru_cache(2)
def _rows(path: str, _signature: str) -> dict[str, list[str]]:
    """The first row for each name, and for each id."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return {}
    with open(path, "rb") as file:
        rows = [line.split(":") for line in os.fsdecode(file.read()).split("\n")]
    entries = [
        row for row in rows if len(row) > 2 and row[2].isdecimal() and row[0][:1] not in "#+-"
    ]
    return {key: row for row in reversed(entries) for key in (row[0], row[2])}
