"""Who is behind a request and through which program, as the sender claims it.

The claim goes into the audit record. The daemon believes a name only from its owner, who could
write the record anyway.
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
    rights: "Rights"  # used offline only: a daemon looks them up itself


# While this is set, requests are made in that person's name and with their rights alone.
acting_for: ContextVar[Person | None] = ContextVar("acting_for", default=None)


def present_claim() -> dict[str, object]:
    """The claim to send with a request that is made now."""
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
    """Claim that this process's requests come from the command line."""
    claim["via"] = "command"
    user = os.environ.get("SUDO_USER")
    if user and os.environ.get("SUDO_UID") != str(os.geteuid()):
        claim.update(via="sudo", name=user)


def as_web() -> None:
    """Claim that this process's requests come from the dashboard."""
    claim.update(via="web", name="web")
