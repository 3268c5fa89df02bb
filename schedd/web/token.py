"""The file that holds the token."""

import os
import re
import secrets
from pathlib import Path

from schedd.errors import ScheddError

_CURE = "To make one: (umask 077; openssl rand -hex 32 >FILE)"


def create_if_missing(path: Path) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # An empty file is what a crash leaves between making and writing it.
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
            if os.fstat(file.fileno()).st_size == 0:
                os.fchmod(file.fileno(), 0o600)
                file.write(f"{secrets.token_hex(32)}\n")
    except OSError as error:
        raise ScheddError(
            f"cannot keep a token in {path}: {error.strerror}. Run this as the daemon's user, "
            "with sudo if that is root."
        ) from None


def read(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            token = file.read(4096).strip()
    except OSError as error:
        raise ScheddError(f"cannot read the token in {path}: {error.strerror}. {_CURE}") from None
    if not re.fullmatch(r"[!-~]{16,1000}", token):
        raise ScheddError(
            f"{path} must hold a token and nothing else: 16 to 1,000 ASCII characters with no "
            f"space, saved as UTF-8. {_CURE}"
        )
    return token


def is_public(path: Path) -> bool:
    path = path.resolve()
    return bool(path.stat().st_mode & 0o004) and all(up.stat().st_mode & 1 for up in path.parents)
