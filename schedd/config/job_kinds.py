"""The types of value that are particular to jobs."""

import contextlib
import re
import shlex
from datetime import UTC, date, time
from typing import Any

from schedd import units
from schedd.config import kinds
from schedd.config.data import encode_data
from schedd.config.kinds import STRING, kind, string, word
from schedd.config.zones import zone_name
from schedd.errors import ScheddError

ON_CALENDAR = "OnCalendar="
_ARGUMENTS = {"type": "array", "items": kinds.argument.schema}
_RUN_VARIABLES = ("SCHEDD_JOB", "SCHEDD_RUN_ID", "SCHEDD_SLOT", "SCHEDD_ATTEMPT")
# 0.1.0 let a job set these, so outside a file of steps they only get a warning.
_FLOW_VARIABLES = (
    "SCHEDD_PREVIOUS_SLOT",
    "SCHEDD_FLOW_ID",
    "SCHEDD_FLOW_DIR",
    "SCHEDD_INPUTS",
    "SCHEDD_RESULT",
)
_SERVICE_VARIABLES = ("NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC", "JOURNAL_STREAM")
_RESERVED = "schedd sets this variable for each run: choose another name"


@kind(_ARGUMENTS)
def arguments(value: object, folder: str) -> list[str]:
    if not isinstance(value, list | tuple):
        raise ValueError('expected a list, such as ["--days", "7"]')
    return [kinds.argument.read(item, folder) for item in value]


@kind({"anyOf": [{"type": "string", "minLength": 1}, {**_ARGUMENTS, "minItems": 1}]})
def command(value: object, folder: str) -> str | list[str]:
    expected = "a shell command, or a list of a program and its arguments"
    if isinstance(value, list | tuple):
        argv: list[str] = arguments.read(value, folder)
        if argv and argv[0].strip():
            return argv
    elif (script := string(value, expected)).strip():
        return script
    raise ValueError(f"expected {expected}")


@kind(command.schema)
def shell(value: object, folder: str) -> list[str]:
    expected = 'expected a shell and its options, such as "bash -eo pipefail"'
    if isinstance(value, str) and len(value) > 4096:  # shlex takes quadratic time
        raise ValueError(expected)
    try:
        argv: list[str] = command.read(shlex.split(value) if isinstance(value, str) else value, "")
    except ValueError:
        raise ValueError(expected) from None
    return argv[:-1] if argv[1:] and argv[-1] == "-c" else argv  # the runner adds its own -c


@kind(STRING)
def optional_path(value: object, folder: str) -> str:
    typed = word(value, "a path")
    path: str = kinds.path.read(typed.removeprefix("-"), folder)
    return f"-{path}" if typed.startswith("-") else path


@kind(STRING)
def entrypoint(value: object, folder: str) -> str:
    expected = 'a module and a function, such as "shop.tasks:send_mail"'
    typed = word(value, expected)
    parts = typed.replace(":", ".", 1).split(".")
    if len(parts) < 2 or not all(part.replace("-", "_").isidentifier() for part in parts):
        raise ValueError(f"expected {expected}")
    if typed.endswith(".py") or ".py:" in typed:
        raise ValueError(f'expected {expected}, with no ".py"')
    return typed


@kind(STRING)
def settings_module(value: object, folder: str) -> str:
    expected = 'a settings module, such as "shop.settings"'
    typed = word(value, expected)
    if typed.endswith(".py") or not all(it.isidentifier() for it in typed.split(".")):
        raise ValueError(f'expected {expected}: dots for slashes, and no ".py"')
    return typed


@kind(STRING)
def module(value: object, folder: str) -> str:
    expected = 'a module, such as "shop.tasks"'
    typed = word(value, expected)
    parts = typed.replace("-", "_").split(".")
    if typed.endswith(".py") or not all(part.isidentifier() for part in parts):
        raise ValueError(f'expected {expected}: dots for slashes, no ".py" and no function')
    return typed


@kind(STRING)
def python(value: object, folder: str) -> str:
    typed = word(value, "an interpreter or a virtualenv")
    return kinds.path.read(typed, folder) if "/" in typed or typed[0] == "." else typed


@kind(STRING)
def workdir(value: object, folder: str) -> str:
    typed = word(value, "a folder")
    return typed if typed.startswith("~") else kinds.absolute(typed, folder)


@kind(STRING)
def writable(value: object, folder: str) -> str:
    if (path := workdir.read(word(value, "a path"), folder)) == "/":
        raise ValueError("that would leave no sandbox. Name the folders that the job writes to")
    return str(path)


@kind({"type": ["string", "integer"], "minimum": 0, "maximum": 7})
def io_priority(value: object, folder: str) -> str:
    typed = str(value).strip().lower() if type(value) in (str, int) else ""
    if typed == "idle":
        return typed
    match = re.fullmatch(r"(best[-_ ]?effort|real[-_ ]?time)?(?:(?(1)[: ] *)([0-7]))?", typed)
    if not (typed and match):
        raise ValueError(
            'expected "idle", a level from 0 (highest) to 7, or a class and a level, such as '
            '"best-effort:7" or "realtime:0"'
        )
    return f"{'realtime' if typed.startswith('real') else 'best-effort'}:{match[2] or 4}"


@kind({}, secret=True)
def data(value: object, folder: str) -> str:
    def with_dates_as_text(value: object) -> object:
        if isinstance(value, dict):
            return {name: with_dates_as_text(item) for name, item in value.items()}
        if isinstance(value, list):
            return [with_dates_as_text(item) for item in value]
        return value.isoformat() if isinstance(value, date | time) else value

    with contextlib.suppress(RecursionError):  # encode_data says that it is too deep
        value = with_dates_as_text(value)
    return encode_data(value)


@kind(STRING)
def schedule(value: object, folder: str) -> str:
    if isinstance(value, date):  # TOML's own, typed without quotes
        return value.isoformat()
    return string(value, 'a schedule in quotes, such as "30 2 * * *" or "every 5 minutes"').strip()


@kind(STRING)
def calendar_event(value: object, folder: str) -> str:
    """Returns the event as "OnCalendar=...", which is how `schedule` holds it."""
    typed = string(value, 'a calendar event in quotes, such as "Mon..Fri 02:30" or "daily"')
    return ON_CALENDAR + re.sub(r"(?i)^OnCalendar\s*=\s*", "", typed.strip())


@kind(STRING)
def exception(value: object, folder: str) -> str:
    if isinstance(value, date):
        return value.isoformat()
    return string(value, "a date such as 2027-12-25, or a schedule in quotes").strip()


@kind(STRING)
def _holiday(value: object, folder: str) -> str:
    from schedd.schedule.holidays import read_holiday

    typed = (
        value.isoformat() if isinstance(value, date) else word(value, "a date, such as 2027-12-25")
    )
    read_holiday(typed)
    return typed


_holiday_list = kinds.several(_holiday)


@kind(_holiday_list.schema)
def holidays(value: object, folder: str) -> str | list[str]:
    """A list of days, or the path of a file. One day need not be in a list."""
    if isinstance(value, str):
        with contextlib.suppress(ScheddError):
            return [_holiday.read(value, folder)]
        if not re.fullmatch(r"[\d\s,./-]+", value):  # or else it is a mistyped date
            return str(kinds.path.read(value, folder))
    return list(_holiday_list.read(value, folder))


@kind(STRING)
def moment(value: object, folder: str) -> str:
    """Check a date or time, and return it as text: the job's zone is not known yet."""
    from schedd.schedule import ScheduleError, parse_time

    expected = 'a date from 1970 on, such as "2027-03-01" or "2027-03-01 09:00"'
    typed = value.isoformat() if isinstance(value, date) else word(value, expected)
    # With no year, as in "tomorrow", it would move each time that the file is read.
    if re.match(r"\d{4}", typed):
        with contextlib.suppress(ScheduleError):
            parse_time(typed, UTC, 0)
            return typed
    raise ValueError(f"expected {expected}")


@kind(STRING)
def timezone(value: object, folder: str) -> str:
    return zone_name(word(value, 'an IANA time zone such as "Europe/Berlin"'))


@kind({"type": ["string", "integer"], "minimum": 0})
def account(value: object, folder: str) -> str:
    expected = "one name or numeric id"
    typed = word(value, expected)
    if re.search(r"^-|[:,]", typed) or (typed.isdigit() and not kinds.as_number(typed) < 2**32 - 1):
        raise ValueError(f"expected {expected}")
    return typed


@kind({"type": ["string", "integer"]})
def group(value: object, folder: str) -> str:
    """A group's name or id. It may start with "@", as it must in `operators`."""
    name: str = account.read(value.removeprefix("@") if isinstance(value, str) else value, folder)
    if name[0] in "@%*":
        raise ValueError("expected the name or the numeric id of one group")
    return name


@kind({"type": ["string", "integer"]})
def user_or_group(value: object, folder: str) -> str:
    name: str = account.read(value, folder)
    if name[0] in "%*":
        raise ValueError('expected a user, or "@" and a group')
    return f"@{group.read(name, folder)}" if name[0] == "@" else name


@kind({"type": ["string", "integer"], "pattern": "^(0o|0)?[0-7]{1,3}$"})
def umask(value: object, folder: str) -> int:
    if isinstance(value, str) and re.fullmatch(r"(0o|0)?[0-7]{1,3}", value.strip()):
        return int(value, 8)
    # TOML hands over 22 and 0o26 as the same number, so only the unmistakable ones are taken.
    if type(value) is int and value in (*range(8), 0o22, 0o27, 0o77):
        return value
    raise ValueError('expected octal digits in quotes, such as "022"')


@kind({"type": ["string", "number"], "minimum": 0.01})
def cpus(value: object, folder: str) -> float:
    count = kinds.as_number(value)
    if isinstance(value, str) and value.rstrip().endswith("%"):
        count = kinds.as_number(value.rstrip()[:-1]) / 100
    if not 0.01 <= count <= 4096:
        raise ValueError('expected a number of CPUs, from 0.01, or a share of one such as "50%"')
    return count


@kind(STRING)
def rate(value: object, folder: str) -> list[float]:
    expected = 'a number of starts and a period, such as "10/s" or "100/1h"'
    if match := re.fullmatch(r"(\d{1,9})\s*(?:/|per\s)\s*(.+)", word(value, expected), re.I):
        try:
            period = units.parse_duration(f"1{match[2]}" if match[2].isalpha() else match[2])
        except ValueError:
            period = 0
        if int(match[1]) and period:
            return [int(match[1]), period]
    raise ValueError(f"expected {expected}")


@kind(STRING)
def recipient(value: object, folder: str) -> str:
    """A channel's name, or mail:ADDRESS."""
    typed = word(value, 'the name of a channel, or "mail:ADDRESS"')
    if not typed.startswith("mail:"):
        return typed
    address = typed.removeprefix("mail:").lstrip()
    # sendmail would take these as an option, a second recipient, a pipe or a file.
    if not re.fullmatch(r"[^-|/\s,;<>][^\s,;<>]*", address) or not address.isprintable():
        raise ValueError('expected one address after "mail:", such as "mail:ops@example.org"')
    return f"mail:{address}"


@kind({"type": "string", "pattern": "^https?://"}, secret=True)
def web_address(value: object, folder: str) -> str:
    expected = "a URL that starts with https:// or http://, with no spaces"
    typed = word(value, expected)
    if not re.fullmatch(r"https?://[^\s/]\S*", typed, re.I) or not typed.isprintable():
        raise ValueError(f"expected {expected}")
    return typed


@kind({"type": ["string", "integer", "boolean"]}, secret=True)
def _variable(value: Any, folder: str) -> Any:
    return str(value).lower() if isinstance(value, bool) else kinds.argument.read(value, folder)


def _check_variable_name(name: str) -> None:
    if not name or "=" in name or not name.isprintable():
        raise ValueError('expected the name of a variable, with no "=" or control character')
    if name in _RUN_VARIABLES:
        raise ValueError(_RESERVED)


@kind(STRING)
def _passed_variable(value: object, folder: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][\w.-]*", name := string(value).strip(), re.ASCII):
        raise ValueError('expected whole names of variables, such as ["TZ", "DATABASE_URL"]')
    if name.startswith("SCHEDD_") or name in _SERVICE_VARIABLES:
        raise ValueError(f"{name} is schedd's own, and is not passed on")
    return name


# Not shown, because someone will type NAME=value.
passed_variables = kinds.several(_passed_variable)._replace(secret=True)
_places = kinds.several(kinds.choice("file", "journal", "stdout"))


@kind(_places.schema)
def log_places(value: object, folder: str) -> list[str]:
    if places := _places.read(value, folder):
        return list(places)
    raise ValueError('expected "file", "journal" or "stdout", or a list of them')


def reserved_variables(values: dict[str, Any]) -> list[str]:
    """A problem for each variable of a flow that a job sets itself."""
    return [
        f"{table}.{name}: {_RESERVED}"
        for table in ("env", "secrets")
        for name in values.get(table, ())
        if name in _FLOW_VARIABLES
    ]


variables = kinds.table_of(_variable, _check_variable_name)
# Not shown, because someone will paste the secret itself in place of its file.
secret_files = kinds.table_of(kinds.path._replace(secret=True), _check_variable_name)
