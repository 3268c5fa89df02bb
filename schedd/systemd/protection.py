"""Whether `sandbox = true` can stand in for a service's own sandbox.

It has to forbid all that the service's did. And it must not hide files which the service saw: a
backup that finds /home empty would succeed, and be wrong.
"""

import os
from pathlib import Path
from typing import Any

from schedd.launch.accounts import Account
from schedd.systemd.syntax import YES, Unmatched
from schedd.systemd.units import Unit

_HOMES = ("/home", "/root", "/run/user")
_NEEDED = {"ProtectSystem": ("strict",), "ProtectHome": (*YES, "tmpfs"), "PrivateTmp": YES}
_IMPLIED = (
    *("NoNewPrivileges", "PrivateDevices", "PrivateIPC", "PrivateMounts", "ProtectClock"),
    *("ProtectControlGroups", "ProtectHostname", "ProtectKernelModules", "ProtectKernelTunables"),
)


def keys(service: Unit, account: Account | None, workdir: str, notes: list[str]) -> dict[str, Any]:
    """Return the sandbox's keys. If the two differ there are none, and no setting is taken."""
    typed = {it.key: it.value.lower() for it in service.settings if it.section == "Service"}
    if not all(typed.get(key) in values for key, values in _NEEDED.items()):
        return {}
    # A sandbox shows the job its own home and its folder.
    if not account or account.uid == 0 or _is_in(account.home, _HOMES) or _is_in(workdir, _HOMES):
        return {}
    service.take("|".join(_NEEDED))
    for key in _IMPLIED:
        service.is_on(key)  # which refuses a stricter form, such as "private"
    writable = []
    for word in service.words("ReadWrite(Paths|Directories)"):
        path = word.removeprefix("-")
        if not path.startswith("/") or _is_in(path, (*_HOMES, "/tmp", "/var/tmp")):
            raise Unmatched(f"ReadWritePaths={word}")
        if path == word or os.path.exists(path):
            writable.append(path)
        else:
            notes.append(f"ReadWritePaths={word} is left out, since there is no such path")
    for word in service.words("ReadOnly(Paths|Directories)"):
        if _is_in(word.lstrip("-+"), (*writable, "/tmp", "/var/tmp", "/dev")):
            raise Unmatched(f"ReadOnlyPaths={word}")
    notes.append(
        "sandbox = true also hides /run and most devices, and forbids sudo and sendmail. "
        "List any socket that the job needs in writable"
    )
    network = False if service.is_on("PrivateNetwork") else None
    return {"sandbox": True, "writable": writable or None, "network": network}


def _is_in(path: str, folders: tuple[str, ...]) -> bool:
    real = Path(os.path.realpath(path))
    return any(real.is_relative_to(os.path.realpath(folder)) for folder in folders)
