"""A crontab's lines, read as cron reads them."""

import re
import shutil
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from schedd.config.job import DEFAULT_PATH
from schedd.crontab.sources import Source
from schedd.crontab.times import is_time_field, schedule_of
from schedd.errors import ScheddError
from schedd.launch.accounts import uid_of
from schedd.launch.syntax import syntax_error
from schedd.switch.jobfile import digest

_VARIABLE = re.compile(r"""(?:"([^"=]+)"|'([^'=]+)'|([^\s="']+))[ \t]*=[ \t]*(.*)""", re.ASCII)
_QUOTED = re.compile(r"""("[^"]*"|'[^']*')""")
# cronie lets root put "-" first, to keep an entry out of syslog.
_ENTRY = re.compile(r"-?(@\S*|(?:\S+[ \t]+){4}\S+)[ \t]*(.*)", re.ASCII)
_COMMAND = re.compile(r"((?:[^\\%]|\\.?)*+)(?:%(.*))?")
_LINE = re.compile(r"[^\r\n]*(?:\r*\n|\r)|[^\r\n]+")
_TURNED_OFF = re.compile(r"[ \t]*# moved to schedd \((\w+)\): ")
# An entry or a variable that is switched off, or the last line of a header that came with the file.
_NO_DESCRIPTION = re.compile(
    r"([\d*][\d*,/-]*\s+){2}\S+\s+\S+\s+\S+\s|@[a-z]+\s|\w+=|m\s+h\s+dom\s|\(Cron(ie)? version"
)


class Entry(NamedTuple):
    line: int
    schedule: str
    user: str
    command: str
    stdin: str | None
    variables: dict[str, str]  # those set above it
    description: str
    mails_only_failure: bool
    move: str | None = None  # the id of the switch that turned it off

    @property
    def identity(self) -> str:
        return identity(self.schedule, self.user, self.command, self.stdin)


class Mistake(NamedTuple):
    line: int
    cause: str


def identity(schedule: str, user: str | None, command: object, stdin: str | None) -> str:
    """Return what is the same for all spellings of an entry, and for its job."""
    return digest((re.sub(r"\b0+(?=\d)", "", schedule.lower()), user, command, stdin))


def split(text: str) -> list[str]:
    """Return the lines with their ends."""
    return _LINE.findall(text)


def turned_off(line: str, move: str) -> str:
    return f"# moved to schedd ({move}): {line}"


def split_move(line: str) -> tuple[str | None, str]:
    """Return the id of the switch that turned the line off, and the line as it was before."""
    match = _TURNED_OFF.match(line)
    return (match[1], line[match.end() :]) if match else (None, line)


def read_lines(source: Source, is_debian: bool) -> Iterator[Entry | Mistake]:
    variables: dict[str, str] = {}
    comments: list[str] = []
    for number, line in enumerate(split(source.text), 1):
        move, line = split_move(line.rstrip("\r\n"))
        line = line.lstrip(" \t\ufeff")
        if line.startswith("#"):
            comment = line.strip("# \t").encode(errors="replace").decode()
            comments = [] if _NO_DESCRIPTION.match(comment) else [*comments[-19:], comment]
            continue
        description = " ".join(" ".join(comments).split()).strip("-=* ")
        comments = []
        try:
            if not line.strip():
                continue
            if re.search("[\udc80-\udcff]", line):
                raise ScheddError("it is not UTF-8: save the file as UTF-8")
            if not move and (match := _VARIABLE.fullmatch(line)):
                name = _require_plain(match[1] or match[2] or match[3])
                variables = variables | {name: _value(match[4], is_debian)}
            else:
                entry = _entry(number, line, source.user, variables, description, is_debian)
                yield entry._replace(move=move)
        except ScheddError as error:
            if not move:
                yield Mistake(number, str(error))


def _value(typed: str, is_debian: bool) -> str:
    typed = typed.rstrip(" \t")
    if not typed.startswith(("'", '"')):
        return typed
    if not _QUOTED.fullmatch(typed):
        raise ScheddError("a value in quotes must end with its closing quote, with no comment")
    value = typed[1:-1]
    if is_debian:  # whatever its manual says, it trims and unquotes a second time
        value = value.rstrip(" \t")
        return value[1:-1] if _QUOTED.fullmatch(value) else value
    return value


def _entry(
    number: int,
    line: str,
    user: str | None,
    variables: dict[str, str],
    description: str,
    is_debian: bool,
) -> Entry:
    if re.match(r"export\s", line):
        raise ScheddError('cron has no "export": write NAME=value')
    if not (match := _ENTRY.fullmatch(line)):
        _require_plain(line)
        raise ScheddError("expected five time fields and a command, or NAME=value")
    schedule, rest = schedule_of(_require_plain(match[1]).split()), match[2]
    if _starts_with_time_field(rest, names_user=user is None):
        raise ScheddError(
            "there are six time fields, and cron takes five. For seconds or a year, use schedd add"
        )
    if user is None:
        user, rest = re.split(r"[ \t]+", f"{rest} ", maxsplit=1)
        user, rest = _require_plain(user), rest[:-1]
        if "/" in user or not rest.strip():
            raise ScheddError("expected a user and then a command, as this is the system format")
    option = re.match(r"-n[ \t]+", rest)  # cronie's
    command, stdin = _split_input(rest[option.end() if option else 0 :], is_debian)
    if not command.strip():
        raise ScheddError("there is no command")
    if stdin is not None and syntax_error(variables.get("SHELL", "/bin/sh"), command):
        raise ScheddError(
            "cron ends the command at the first %, even in quotes, and what is left of this one "
            "cannot run. Write \\% for a percent sign"
        )
    return Entry(number, schedule, user, command, stdin, variables, description, bool(option))


def _starts_with_time_field(text: str, names_user: bool) -> bool:
    """Whether the first word is a sixth field. "sun" could also be a user, or a program."""
    word, *rest = re.split(r"[ \t]+", text, maxsplit=1)
    if not (any(rest) and is_time_field(word)):
        return False
    if not word.isalpha():
        return True
    return uid_of(word) is None if names_user else not shutil.which(word, path=DEFAULT_PATH)


def _split_input(text: str, is_debian: bool) -> tuple[str, str | None]:
    """Return the command and its input. The first bare %, even in quotes, is between them."""
    match = _COMMAND.fullmatch(text)
    assert match
    escapable = "%\\" if is_debian else "%"
    command = re.sub(r"\\(.)", lambda pair: pair[1] if pair[1] in escapable else pair[0], match[1])
    if match[2] is None and not (trimmed := command.rstrip(" \t")).endswith("\\"):
        command = trimmed
    if not match[2]:
        return command, None
    stdin = re.sub(r"(?<!\\)%", "\n", match[2]).replace("\\%", "%")
    return command, stdin if stdin.endswith("\n") else stdin + "\n"


def _require_plain(text: str) -> str:
    """Return the text, unless it has the odd spaces or dashes that come from a web page."""
    for char in "" if text.isascii() else text:
        if not char.isascii() and not char.isalnum():
            name = unicodedata.name(char, "character").lower()
            raise ScheddError(f"retype the {name} (U+{ord(char):04X}), which cron cannot read")
    return text
