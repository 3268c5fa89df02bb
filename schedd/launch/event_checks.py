"""What would keep `watch` or `webhook` from starting a run. These may hang with their paths."""

import os
from itertools import takewhile

from schedd.config.patterns import is_pattern
from schedd.config.triggers import resolved
from schedd.errors import ScheddError
from schedd.launch import inspection
from schedd.launch.accounts import Account
from schedd.launch.variables import read_webhook_secret

_SHORTEST_SECRET = 16


def folder_of(pattern: str) -> str:
    """The part of a pattern that has no wildcard, less the file's name."""
    parts = resolved(pattern).split("/")[:-1]
    return "/".join(takewhile(lambda it: not is_pattern(it), parts)) or "/"


def watch_problem(pattern: str, account: Account) -> str | None:
    if inspection.is_missing(f"{(folder := folder_of(pattern))}/."):
        return f"watch: there is no folder {folder} yet"
    can_tell = os.geteuid() == 0 or account.is_ours
    if can_tell and not inspection.may(account, folder, os.R_OK | os.X_OK):
        return f"watch: {account.name} may not list {folder}"
    if os.path.isdir(pattern):
        return f'watch: {pattern} is a folder. For its files, write "{pattern}/*"'
    return None


def secret_problem(path: str, daemon_uid: int) -> str | None:
    if inspection.is_missing(path):  # the path is not shown, since it may be the secret itself
        return "webhook.secret_file: its file does not exist"
    if os.geteuid() != daemon_uid:
        return None
    try:
        secret = read_webhook_secret(path)
    except ScheddError as error:
        return str(error)
    if os.stat(path).st_mode & 0o004:
        return f"webhook.secret_file: other users can read it. Run chmod o-r {path}"
    if len(secret) < _SHORTEST_SECRET:
        return "webhook.secret_file: so short a secret can be guessed. Use openssl rand -hex 32"
    return None
