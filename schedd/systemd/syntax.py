"""The syntax of unit files: lines, quoted words, time spans and booleans."""

import codecs
import re
from collections.abc import Iterator
from math import ceil, inf
from typing import NamedTuple

from schedd.errors import ScheddError

BLANKS = " \t\r\n"
YES = ("1", "yes", "y", "true", "t", "on")
NO = ("0", "no", "n", "false", "f", "off")

_DOUBLE = r'"(?:\\.|[^"\\])*+"'
_SINGLE = r"'(?:\\.|[^'\\])*+'"
_WORD = re.compile(rf"""(?:{_DOUBLE}|{_SINGLE}|\\.?|[^{BLANKS}"'\\])++|(["'])""", re.DOTALL)
_QUOTED = re.compile(rf"({_DOUBLE}|{_SINGLE})|\\.", re.DOTALL)
_ESCAPE = re.compile(
    rb"""\\(?:([abfnrtv\\"']|x\p{2}|[0-3][0-7]{2})|(u\p{4}|U\p{8})|(s)|.)""".replace(
        rb"\p", rb"[0-9a-fA-F]"
    ),
    re.DOTALL,
)
_AMOUNT = re.compile(r"\s*\+?(\d{1,20}(?:\.\d+)?|\.\d+)\s*([a-zA-Zµμ]*)", re.ASCII)
_SECONDS = {
    unit: seconds
    for seconds, units in (
        (1e-6, "us usec µs μs"),
        (1e-3, "ms msec"),
        (1, "s sec second seconds"),
        (60, "m min minute minutes"),
        (3600, "h hr hour hours"),
        (86_400, "d day days"),
        (604_800, "w week weeks"),
        (2_629_800, "M month months"),
        (31_557_600, "y year years"),
    )
    for unit in units.split()
} | {"": 1}


class Unmatched(ScheddError):
    """A setting that a job cannot have. The message names it, and never a variable's value."""


class Setting(NamedTuple):
    section: str
    key: str  # empty for a line that is no assignment
    value: str
    where: str


def settings(path: str, text: str) -> Iterator[Setting]:
    section = ""
    for number, line in _lines(text):
        where = f"{path}, line {number}"
        if line.startswith("["):
            if not line.endswith("]"):
                raise ScheddError(f"{where}: expected a section such as [Timer], alone on its line")
            section = line[1:-1]
        elif line and not (section.startswith("X-") or line.startswith("X-")):
            key, equals, value = line.partition("=")
            yield Setting(section, key.strip(BLANKS) if equals else "", value.strip(BLANKS), where)


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Join the continued lines, and leave out the comments, even those among such lines."""
    parts: list[str] = []
    for number, line in enumerate([*re.split(r"\r\n|[\r\n]", text), ""], 1):
        if line.lstrip(BLANKS).startswith(("#", ";")):
            continue
        is_continued = (len(line) - len(line.rstrip("\\"))) % 2
        parts.append(f"{line[:-1]} " if is_continued else line)
        if not is_continued:
            yield number - len(parts) + 1, "".join(parts).strip(BLANKS)
            parts = []


def typed_words(value: str) -> list[str]:
    """Split at the blanks that are outside quotes. The words keep their quotes and escapes."""
    found = list(_WORD.finditer(value))
    if any(match[1] for match in found):
        raise ValueError("a quote is not closed")
    return [match[0] for match in found]


def unquote(word: str, *, is_strict: bool = True) -> str:
    """Remove the quotes and escapes. Unless `is_strict`, an unknown escape stays as it is."""

    def unescaped(match: re.Match[bytes]) -> bytes:
        if match[1] or match[2]:
            return codecs.decode(match[0], "unicode_escape").encode(
                "latin-1" if match[1] else "utf-8"
            )
        if is_strict and not match[3]:
            raise ValueError("it has an unknown escape")
        return b" " if match[3] else match[0]

    bare = _QUOTED.sub(lambda match: match[1][1:-1] if match[1] else match[0], word)
    return _ESCAPE.sub(unescaped, bare.encode()).decode()


def words(value: str) -> list[str]:
    return [unquote(word) for word in typed_words(value)]


def seconds(value: str) -> float:
    if value == "infinity":
        return inf
    amounts = _AMOUNT.findall(value)
    if not amounts or _AMOUNT.sub("", value) or any(unit not in _SECONDS for _, unit in amounts):
        raise ValueError('expected a time span such as "90s" or "1h 30min"')
    return sum(float(count) * _SECONDS[unit] for count, unit in amounts)


def duration(span: float) -> str:
    """A time span as a job file has it, rounded up to a second."""
    rest, text = ceil(span), ""
    for unit in "dhms":
        count, rest = divmod(rest, int(_SECONDS[unit]))
        text += f"{count}{unit}" if count else ""
    return text or "0s"


def boolean(value: str) -> bool:
    if value.lower() in (*YES, *NO):
        return value.lower() in YES
    raise ValueError("expected yes or no")
