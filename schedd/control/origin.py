"""What a program says of itself with each request, for the audit record.

The daemon believes a name only from its owner, who could write the record anyway.
"""

import os

FIELD = "_origin"

# Empty for a program that uses `Client`.
claim: dict[str, str] = {}


def as_command() -> None:
    claim["via"] = "command"
    user = os.environ.get("SUDO_USER")
    if user and os.environ.get("SUDO_UID") != str(os.geteuid()):
        claim.update(via="sudo", name=user)


def as_web() -> None:
    claim.update(via="web", name="web")
