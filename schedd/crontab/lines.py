"""A crontab's lines, read as cron reads them."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from schedd.crontab.sources import Source
from schedd.crontab.times import schedule_of
from schedd.errors import ScheddError

_VARIABLE = re.compile(r"""(?:"([^"=]+)"|'([^'=]+)'|([^\s="']+))[ \t]*=[ \t]*(.*)""", re.ASCII)
_QUOTED = re.compile(r"""("[^"]*"|'[^']*')""")
# cronie lets root put "-" first, to keep an entry out of syslog.
_ENTRY = re.compile(r"-?(@\S*|(?:\S+[ \t]+){4}\S+)[ \t]*(.*)", re.ASCII)
_COMMAND = re.compile(r"((?:[^\\%]|\\.?)*+)(?:%(.*))?")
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


class Mistake(NamedTuple):
    line: int
    cause: str


def read_lines(source: Source, is_debian: bool) -> Iterator[Entry | Mistake]:
    variables: dict[str, str] = {}
    comments: list[str] = []
    for number, line in enumerate(re.split(r"\r*\n|\r", source.text), 1):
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
            if match := _VARIABLE.fullmatch(line):
                name = _typed_plainly(match[1] or match[2] or match[3])
                variables = variables | {name: _value(match[4], is_debian)}
            else:
                yield _entry(number, line, source.user, variables, description, is_debian)
        except ScheddError as error:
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
        _typed_plainly(line)
        raise ScheddError("expected five time fields and a command, or NAME=value")
    schedule, rest = schedule_of(_typed_plainly(match[1]).split()), match[2]
    if re.match(r"[*?][ \t]", rest):
        raise ScheddError("there are six time fields, and cron takes five")
    if user is None:
        user, rest = re.split(r"[ \t]+", f"{rest} ", maxsplit=1)
        user, rest = _typed_plainly(user), rest[:-1]
        if "/" in user or not rest.strip():
            raise ScheddError("expected a user and then a command, as this is the system format")
    option = re.match(r"-n[ \t]+", rest)  # cronie's
    command, stdin = _split_input(rest[option.end() if option else 0 :], is_debian)
    if not command.strip():
        raise ScheddError("there is no command")
    return Entry(number, schedule, user, command, stdin, variables, description, bool(option))


def _split_input(text: str, is_debian: bool) -> tuple[str, str | None]:
    """The first bare % ends the command, whatever quotes it is in. Later ones end lines."""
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


def _typed_plainly(text: str) -> str:
    """Text pasted from a web page looks right, and has other spaces and dashes."""
    for char in "" if text.isascii() else text:
        if not char.isascii() and not char.isalnum():
            name = unicodedata.name(char, "character").lower()
            raise ScheddError(f"retype the {name} (U+{ord(char):04X}), which cron cannot read")
    return text
