"""The keys that make a job behave as its entry did, and what they cannot carry over."""

import os
import re
import shutil
from collections.abc import Iterator
from string import Template
from typing import Any

from schedd.config.job import DEFAULT_PATH
from schedd.config.settings import Settings
from schedd.config.zones import zone_name
from schedd.crontab.lines import Entry
from schedd.errors import ScheddError
from schedd.launch.accounts import uid_of
from schedd.notify.channels import find_sendmail
from schedd.switch.drafts import defaults_warnings, user_warnings

_MAIL_HEADERS = ("MAILFROM", "CONTENT_TYPE", "CONTENT_TRANSFER_ENCODING")


def table_for(entry: Entry, inherited: dict[str, str], settings: Settings) -> dict[str, Any]:
    """Return the keys of the entry's job. One whose value is None is to be left out."""
    env = inherited | entry.variables
    env.pop("LOGNAME", None)  # cron does not let a crontab change it
    shell = env.pop("SHELL", "/bin/sh" if "shell" in settings.defaults else None)
    home = env.get("HOME", "~" if "workdir" in settings.defaults else None)
    if "HOME" in env and not env["HOME"].startswith("/"):
        raise ScheddError("HOME must be a full path: cron expands neither ~ nor variables")
    recipients = [f"mail:{address}" for address in _addresses(entry)]
    event = "failure" if entry.mails_only_failure else "output"
    return {
        "description": entry.description or None,
        "schedule": entry.schedule,
        "timezone": env.get("CRON_TZ") or None,
        "jitter": f"{delay}m" if (delay := _delay(env)) else None,
        "command": entry.command,
        "stdin": entry.stdin,
        "user": entry.user,
        "shell": shell if shell is None or shell.replace("/", "").isalnum() else [shell],
        "workdir": home,
        "overlap": "allow",
        "catch_up": "none",
        "run_on": "all",
        "notify": (recipients[0] if len(recipients) == 1 else recipients) or None,
        "notify_on": event if recipients else None,
        "env": env,
    }


def _addresses(entry: Entry) -> list[str]:
    typed = Template(entry.variables.get("MAILTO", entry.user))
    addresses = typed.safe_substitute(USER=entry.user, LOGNAME=entry.user).replace(",", " ")
    return [address for address in addresses.split() if address != "/dev/null"]


def _delay(variables: dict[str, str]) -> int:
    minutes = variables.get("RANDOM_DELAY") or "0"
    if not (minutes.isascii() and minutes.isdigit() and len(minutes) < 9 and int(minutes) <= 1440):
        raise ScheddError("RANDOM_DELAY must be a number of minutes, from 0 to 1440")
    return int(minutes)


def times_of(entry: Entry) -> dict[str, Any]:
    """Return the values of a job that is due when the entry is."""
    zone = entry.variables.get("CRON_TZ")
    return {
        "schedule": [entry.schedule],
        "timezone": zone_name(zone) if zone else None,
        "jitter": 60 * _delay(entry.variables),
    }


def starts_with_user(entry: Entry) -> bool:
    """Whether the command looks like a user column and then a command."""
    match = re.match(r"([\w.-]+)\s+[^-\s]", entry.command, re.ASCII)
    if not match or uid_of(match[1]) is None:
        return False
    return not shutil.which(match[1], path=f"{entry.variables.get('PATH', '')}:{DEFAULT_PATH}")


def warnings(
    entry: Entry, table: dict[str, Any], settings: Settings, is_debian: bool
) -> Iterator[str]:
    """Yield what may fail or differ. That depends only on the entry's user and variables."""
    variables = entry.variables
    yield from user_warnings(entry.user)
    if "HOME" in variables and not os.path.isdir(variables["HOME"]):
        yield f"there is no folder {variables['HOME']} (HOME), so runs will fail until there is"
    if table["notify"] and not find_sendmail():
        yield "there is no sendmail on this host, so output will be logged and not mailed"
    for name in filter(variables.get, _MAIL_HEADERS):
        yield f"{name} has no effect on schedd's mail"
    for name in filter(variables.get, ("CRON_TZ", "RANDOM_DELAY") if is_debian else ()):
        yield f"{name} now takes effect, as under cronie. Debian's cron ignored it"
    yield from defaults_warnings(table, settings)
