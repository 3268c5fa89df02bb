"""A service's variables, folder, limits and retries, as the keys of a job."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from math import inf
from typing import Any

from schedd.config.job import DEFAULT_PATH
from schedd.errors import ScheddError
from schedd.launch.accounts import Account
from schedd.launch.systemd_envfile import NAME
from schedd.launch.variables import read_systemd_env_file
from schedd.systemd import commands, syntax
from schedd.systemd.host import Systemd
from schedd.systemd.syntax import Unmatched
from schedd.systemd.units import Unit

_IO_CLASSES = {"0": "none", "1": "realtime", "2": "best-effort", "3": "idle"}
_FOREVER = 365 * 86_400


def variables(service: Unit, systemd: Systemd, notes: list[str]) -> dict[str, str]:
    env = dict(systemd.variables)
    if env.get("PATH") == DEFAULT_PATH:
        del env["PATH"]
    for word in service.words("Environment"):
        name, equals, value = word.partition("=")
        if equals and NAME.fullmatch(name):
            env[name] = value
        else:
            notes.append("a word of Environment= is no NAME=value, and systemd ignores it too")
    return env


def env_files(service: Unit, account: Account | None) -> list[str]:
    files = service.each("EnvironmentFile", service.expand)
    for typed in files:
        path = typed.removeprefix("-")
        if not path.startswith("/") or re.search(r"[*?[]", path):
            raise Unmatched(f"EnvironmentFile={typed}")
        if account and os.access(path, os.R_OK) and os.geteuid() in (0, account.uid):
            try:
                read_systemd_env_file(typed, account)
            except ScheddError as error:
                raise Unmatched(f"EnvironmentFile= ({error})") from None
    # Of a file that is named twice, the later reading counts.
    return list(dict.fromkeys(reversed(files)))[::-1]


def workdir(service: Unit, notes: list[str]) -> str:
    typed = service.text("WorkingDirectory") or "/"
    folder = typed.removeprefix("-")
    if not (folder == "~" or folder.startswith("/")):
        raise Unmatched(f"WorkingDirectory={typed}")
    if folder != typed:
        folder = folder if folder == "~" or os.path.isdir(folder) else "/"
        notes.append(f"WorkingDirectory={typed} is now always {folder}")
    return folder


def limits(service: Unit) -> dict[str, Any]:
    def limit(keys: str, pattern: str, convert: Callable[[str], Any] = str) -> Any:
        def read(value: str) -> Any:
            if not re.fullmatch(pattern, value):
                raise ValueError(f'a job cannot have "{value}"')
            return None if value == "infinity" else convert(value)

        return service.last(keys, read)

    older = limit("MemoryLimit", r"infinity|\d+(\.\d+)?[KMGT]?")
    kind = limit("IOSchedulingClass", "[0-3]|none|idle|best-effort|realtime")
    kind, level = _IO_CLASSES.get(kind, kind), limit("IOSchedulingPriority", "[0-7]")
    if level and kind != "idle":
        kind = f"{kind or 'best-effort'}:{level}"
    return {
        "umask": limit("UMask", "0*[0-7]{1,3}", lambda it: f"{int(it, 8):03o}"),
        "nice": limit("Nice", r"[-+]?\d{1,2}", int),
        "io_priority": None if kind and kind.startswith("none") else kind,
        "memory_max": limit("MemoryMax", r"infinity|\d+(\.\d+)?[KMGT]?") or older,
        "cpu_max": limit("CPUQuota", r"\d+(\.\d+)?%"),
        "tasks_max": limit("TasksMax", r"infinity|\d+", int),
        "open_files_max": limit("LimitNOFILE", r"(\d+)(:\1)?", lambda it: int(it.split(":")[0])),
    }


def timeout(service: Unit, *, is_oneshot: bool, count: int, notes: list[str]) -> str | None:
    """The job's timeout: the start timeout of a oneshot service, and else its RuntimeMaxSec=."""
    starting = _span(service, "TimeoutStartSec|TimeoutSec")
    running = _span(service, "RuntimeMaxSec")
    if is_oneshot and starting and count > 1:
        notes.append("TimeoutStartSec= was for each command, and timeout is for all together")
    elif not is_oneshot and count > 1:
        notes.append("TimeoutStartSec= no longer limits the commands before ExecStart=")
    span = starting if is_oneshot else running
    return syntax.duration(span) if span else None


def stop_timeout(service: Unit, systemd: Systemd) -> float:
    span = systemd.stop_timeout
    with suppress(Unmatched):  # then systemd ignores it too
        if (own := service.last("TimeoutStopSec|TimeoutSec", syntax.seconds)) is not None:
            span = own
    return min(span or inf, _FOREVER)


def retries(service: Unit, notes: list[str]) -> dict[str, Any]:
    delay = service.last("RestartSec", syntax.seconds)
    final = commands.statuses(service, "RestartPreventExitStatus")
    if (restart := service.text("Restart") or "no") == "no":
        return {}
    starts = service.last("StartLimitBurst", int) or 5
    service.take("StartLimitIntervalSec")
    if restart != "on-failure" or delay == inf:
        raise Unmatched(f"Restart={restart}")
    notes.append(f"Restart=on-failure now gives up after {starts} attempts, however far apart")
    return {
        "retries": starts - 1,
        "retry_delay": syntax.duration(delay or 0.1),
        "retry_backoff": 1,
        "retry_max_delay": syntax.duration(delay) if delay and delay > 3600 else None,
        "no_retry_codes": final or None,
    }


def _span(service: Unit, keys: str) -> float | None:
    span = service.last(keys, syntax.seconds)
    return None if span in (0, inf) else span
