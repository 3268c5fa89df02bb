"""The text of an `env_file`: its variables, and the lines that may not mean what they seem to.

A shell, systemd, Docker and the dotenv libraries each read such a file in their own way. No message
here shows a value, since any of them may be a password.
"""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from schedd.errors import ScheddError

# An option on a continued line, or the syntax of a shell or of make.
_NO_NAME = re.compile(r"""^-|[=$"`]|[+:?]$""")
_ASSIGNMENT = re.compile(r"(export +)?[A-Za-z_]\w*=", re.ASCII)
_TYPED = re.compile(
    r"""[^=]*=(?:[^\S\n]*(?:"(?P<double>(?:\\.|[^"\\])*)"|'(?P<single>(?:\\.|[^'\\])*)')"""
    r"|(?P<bare>.*?)(?=\s#|$))(?P<comment>.*)",
    re.DOTALL,
)
_NOT_EXPANDED = "is kept as typed, since nothing is expanded. If that is meant, use single quotes"
# The part of a line, what to look for in it, and how that is read.
_AMBIGUITIES = (
    ("bare double", r"\$[\w{(]|`", f"has a $ or ` that {_NOT_EXPANDED}"),
    ("bare", r"(^\s*|:)~(/|$)", f"has a ~ that {_NOT_EXPANDED}"),
    (
        "double",
        r"(?<!\\)(\\\\)*\\[abfnrtv]",
        "has an escape such as \\n or \\t, which is read as a line break or another control "
        "character. For a backslash, use single quotes; for a line break, type one",
    ),
    ("double", r"(?<!\\)(\\\\)*\\[$`\n]", "keeps its backslash, which a shell would drop"),
    ("bare", r"\\", "keeps its backslash, which a shell would drop. If that is meant, use quotes"),
    ("bare", r"[\u00a0\u202f\u200b]", "holds a no-break or zero-width space, which is kept"),
    ("single", r"\\\\", "has \\\\, which is read as one backslash, even in single quotes"),
    ("bare", r"""(["']).*\1""", "keeps its quotes, since they are not around the whole value"),
    (
        "bare",
        r";\s*($|export\s)|\s[A-Z_][A-Z\d_]*=",
        "takes all the rest of its line. If that is meant, use quotes",
    ),
    (
        "double single",
        r"\n(export +)?[A-Z_][A-Z\d_]*=[^=\n]",
        "takes in the assignment below it, since its quote is still open there",
    ),
    (
        "comment",
        r"^\s*#[^\s#]",
        "ends before the #. To keep the rest, put quotes around the whole value; for a comment, "
        "put a space after the #",
    ),
)


class _Variable(NamedTuple):
    line: int
    name: str
    value: str
    typed: dict[str, str | None]  # the groups of _TYPED


def parse(path: str, text: str) -> dict[str, str]:
    """Return the variables, or raise ScheddError for the first line that cannot be read."""
    return {variable.name: variable.value for variable in _variables(path, text)}


def ambiguities(path: str, text: str) -> Iterator[str]:
    """Say how each line is read that other programs would read differently."""
    for variable in _variables(path, text):
        for parts, pattern, reading in _AMBIGUITIES:
            if any(re.search(pattern, variable.typed[part] or "") for part in parts.split()):
                yield f"env_file {path}, line {variable.line}: {variable.name} {reading}"


def _variables(path: str, text: str) -> Iterator[_Variable]:
    from dotenv.parser import parse_stream

    stream = io.StringIO(text, newline=None)
    lines = [*stream.getvalue().split("\n"), ""]
    for name, value, (original, line), is_error in parse_stream(stream):
        line += original[: len(original) - len(original.lstrip())].count("\n")
        if not (name or is_error):  # a comment, or a blank line
            continue
        match = _TYPED.fullmatch(original.strip())
        if not (name and match) or value is None:
            problem = _why_no_assignment(original.strip())
        elif not (problem := _problem(name, match["bare"] or "", lines[line])):
            yield _Variable(line, name, value, match.groupdict())
            continue
        raise ScheddError(f"env_file {path}, line {line}: {problem}")


def _why_no_assignment(typed: str) -> str:
    if re.match(r"(\.|source)\s", typed):
        return "expected NAME=value. No shell reads this file: list the other file in env_file too"
    if re.match(r"""[^=]*=\s*["']""", typed):
        return "expected NAME=value, with nothing but a comment after the closing quote"
    return "expected NAME=value"


def _problem(name: str, bare: str, next_line: str) -> str:
    if not name.isprintable():
        return "the name holds an invisible character: type it again"
    if _NO_NAME.search(name):
        return "expected NAME=value, with a name of letters, digits and underscores"
    if re.fullmatch(r"\s*[“”„‘’].*[“”‘’]\s*", bare):
        return "the value is in curly quotes: use straight ones, or put those around them"
    # A Windows folder also ends in a backslash, but what follows it is a line of its own.
    stands_alone = not next_line.strip() or next_line[0] == "#" or _ASSIGNMENT.match(next_line)
    if bare.endswith("\\") and (bare[-2:-1].isspace() or not stands_alone):
        return "a \\ does not continue a line: put the value on one line, or in quotes"
    return ""
