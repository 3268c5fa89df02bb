"""The `%` specifiers of a unit, as the system's manager fills them in."""

import os
import platform
import re
from collections.abc import Callable
from pathlib import Path

_FIXED = {
    "%": "%",
    "C": "/var/cache",
    "E": "/etc",
    "L": "/var/log",
    "S": "/var/lib",
    "t": "/run",
    "T": "/tmp",
    "V": "/var/tmp",
    "D": "/usr/share",
    "u": "root",
    "U": "0",
    "g": "root",
    "G": "0",
    "h": "/root",  # whatever User= says
}
_OF_THE_HOST: dict[str, Callable[[], str]] = {
    "H": platform.node,
    "l": lambda: platform.node().partition(".")[0],
    "m": lambda: Path("/etc/machine-id").read_text().strip(),
    "o": lambda: platform.freedesktop_os_release()["ID"],
}


def parts(name: str) -> tuple[str, str, str]:
    """Split "backup@home.timer" into its prefix, instance and type."""
    stem, _, kind = name.rpartition(".")
    prefix, _, instance = stem.partition("@")
    return prefix, instance, kind


def expand(text: str, unit: str, path: str) -> str:
    """Raises ValueError for a specifier whose value can change, such as the boot's id."""
    prefix, instance, _ = parts(unit)
    named = {"i": instance, "p": prefix, "j": prefix.rpartition("-")[2]}
    known = _FIXED | named | {letter.upper(): _unescaped(it) for letter, it in named.items()}
    known |= {"n": unit, "N": unit.rpartition(".")[0], "y": path, "Y": os.path.dirname(path)}
    known["f"] = "/" + _unescaped(instance or prefix).lstrip("/")

    def value(match: re.Match[str]) -> str:
        try:
            return known[match[1]] if match[1] in known else _OF_THE_HOST[match[1]]()
        except (KeyError, OSError):
            raise ValueError(f"only systemd can fill in {match[0]}") from None

    return re.sub(r"%([%a-zA-Z0-9])", value, text)


def _unescaped(part: str) -> str:
    escaped = part.replace("-", "/").encode()
    return re.sub(rb"\\x([0-9a-fA-F]{2})", lambda it: bytes([int(it[1], 16)]), escaped).decode()
