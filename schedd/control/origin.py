"""What a program says of itself with each request, for the audit record.

The daemon believes a name only from its owner, who could write the record anyway.
"""

import os
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from schedd.control.rights import Rights

FIELD = "_origin"

# Empty for a program that uses `Client`.
claim: dict[str, str] = {}


class Person(NamedTuple):
    """Someone who is logged in to the dashboard."""

    uid: int
    gids: tuple[int, ...]
    is_owner: bool
    rights: "Rights"  # for use with no daemon, which finds them itself


# While this is set, requests are made in that person's name and with their rights alone.
acting_for: ContextVar[Person | None] = ContextVar("acting_for", default=None)


def present_claim() -> dict[str, object]:
    if (person := acting_for.get()) is None:
        return {**claim}
    ids = {} if person.is_owner else {"ids": [person.uid, *person.gids]}
    return {"via": "web", "name": person.rights.user, **ids}


def person_in(sent: object) -> str | None:
    """The name in an owner's claim."""
    from schedd.text import printable

    if isinstance(sent, dict) and sent.get("via") in ("sudo", "web"):
        return printable(name[:100]) if isinstance(name := sent.get("name"), str) else None
    return None


def as_command() -> None:
    claim["via"] = "command"
    user = os.environ.get("SUDO_USER")
    if user and os.environ.get("SUDO_UID") != str(os.geteuid()):
        claim.update(via="sudo", name=user)


def as_web() -> None:
    claim.update(via="web", name="web")
