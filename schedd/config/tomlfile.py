"""Reading and parsing a TOML file, with errors that show the line and name the cause."""

import codecs
import os
import re
import stat
import tomllib
import unicodedata
from typing import Any

from schedd.config.problems import ConfigError, without_urls
from schedd.config.trust import TrustCache, distrust

MAX_BYTES = 1024 * 1024

# tomllib's time and memory grow with the square of the number of parts in a dotted key.
_DEEP_DOTTED_KEY = r"""(?m)(?:^|[{,\[])(?:[ \t]*(?:[\w-]+|"[^"\n]*"|'[^'\n]*')[ \t]*\.){100}"""
_HEADER = r"""\s*\[\[?[\w."' -]+\]\]?\s*(#.*)?"""
_PRIVATE_KEY = r"""(?i)\b(env|environment|secrets|data|ping|channels|cluster)["']?\s*[=.:\]]"""
_TOO_DEEP = "tables or lists are nested too deeply: the limit is 64 levels"


def read_text(path: str, *, check_trust: bool, cache: TrustCache | None = None) -> str:
    if check_trust and (reason := distrust(path, cache=cache)):
        raise ConfigError(path, [f"not trusted: {reason}"])
    try:
        content = read_bytes(path)
    except OSError as error:
        dangling = isinstance(error, FileNotFoundError) and os.path.islink(path)
        cause = "it is a link to a file that does not exist" if dangling else error.strerror
        raise ConfigError(path, [f"cannot be read: {cause}"]) from None
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            cause = "the file is in UTF-16"
        else:
            line = error.object.count(b"\n", 0, error.start) + 1
            cause = f"line {line} is not UTF-8 (byte 0x{error.object[error.start]:02x})"
        disables = _disables(content.decode("utf-8-sig", "replace"))
        raise ConfigError(path, [f"{cause}: save it as UTF-8"], disables=disables) from None


def read_bytes(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise ConfigError(path, ["expected a regular file, not a folder, pipe or device"])
        if status.st_size > MAX_BYTES:
            raise ConfigError(path, [f"the file is {status.st_size:,} bytes: the limit is 1 MiB"])
        return os.read(descriptor, status.st_size)
    finally:
        os.close(descriptor)


def parse_toml(path: str, text: str) -> dict[str, Any]:
    try:
        if text.count(".") >= 100 and re.search(_DEEP_DOTTED_KEY, text):
            problem = _TOO_DEEP
        else:
            return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        problem = _syntax_problem(text, str(error))
    except RecursionError:
        problem = _TOO_DEEP
    except ValueError:  # from int()
        problem = "a number has thousands of digits: put it in quotes"
    raise ConfigError(path, [problem], disables=_disables(text))


def _disables(text: str) -> bool:
    """Whether text that cannot be parsed has `enabled = false` above its first table."""
    text = re.sub(r"(?s)(\"{3}|'{3}).*?\1", '""', text)
    for line in text.splitlines():
        if re.fullmatch(_HEADER, line):
            break
        if re.match(r"""(?i)\s*["']?enabled["']?\s*=\s*["']?(false|no|off|0)\b""", line):
            return True
    return False


def _syntax_problem(text: str, message: str) -> str:
    lines = text.replace("\r\n", "\n").split("\n")
    cause, _, where = message.rpartition(" (at ")
    if match := re.match(r"line (\d+), column (\d+)", where):
        number, column = int(match[1]), int(match[2])
    else:  # the end of the document
        number = _last_open_line(lines, cause)
        column = len(lines[number - 1])
    line = lines[number - 1]
    hint = _hint(line, column, cause)
    line = "".join(line.partition("\r")[:2])  # with bare CRs, the whole file is one line
    if _may_hold_secret(lines[: number - 1], line):
        name = re.match(r"\s*[\w.-]+\s*=(?=\s*[^=\s])", line)
        kept = name.end() if name else 0
        line = line[:kept] + re.sub(r"[^\s\"'“”‘’\[\]{}]+", "***", line[kept:])
    line = without_urls(line)
    if len(line) > 160:
        line = f"{line[:157]}..."
    return f"line {number}, column {column}: {cause[:160]} in `{line}`.{hint}"


def _last_open_line(lines: list[str], cause: str) -> int:
    """The line to show for an error at the end of the file, such as that of an unclosed quote."""
    if cause.startswith(("Unterminated string", "Expected \"'")):
        for number, line in reversed(list(enumerate(lines, 1))):
            if line.count('"""') == 1 or (line.count("'") % 2 and re.search(r"=\s*'", line)):
                return number
    return max((number for number, line in enumerate(lines, 1) if line.strip()), default=1)


def _may_hold_secret(above: list[str], line: str) -> bool:
    """Whether the line may be part of a value that messages never show."""
    headers = [each for each in above if re.fullmatch(_HEADER, each)]
    is_variable = re.match(r"\s*(export )?[A-Z][A-Z0-9_]+\s*=", line)
    if is_variable or any(re.search(_PRIVATE_KEY, each) for each in [line, *headers[-1:]]):
        return not re.fullmatch(r"\s*\[+[\w.]*\]*\s*", line)
    starts_afresh = re.match(r"\s*([a-z_]+ *=|#)", line)
    return not starts_afresh and any(re.search(_PRIVATE_KEY, each) for each in above)


def _hint(line: str, column: int, cause: str) -> str:
    found = line[column - 1 : column]
    value = line.partition("=")[2].strip()
    if "\0" in line:
        return " The file holds NUL bytes, as UTF-16 does: save it as UTF-8."
    if line.startswith("```"):
        return " Remove the Markdown fences."
    if found == "\r":
        return " Save the file with LF or CRLF line ends."
    if set(found + value[-1:]) & set("“”„‘’«»"):
        return ' Replace the typographic quotes with plain ones (").'
    if not found.isascii() and not found.isalnum():
        name = unicodedata.name(found, "character").lower()
        return f" Retype or remove the {name} (U+{ord(found):04X})."
    if "\\" in line and ("scape" in cause or "hex" in cause):
        return " Within 'single quotes', a backslash is taken as it is."
    if cause.startswith("Cannot"):
        return " It is set twice."
    if "declaration" in cause:
        return ""
    if found == "}" and line[: column - 1].rstrip().endswith(","):
        return " Remove the comma before the closing brace."
    if value.startswith("{") and "}" not in value:
        return " A table in braces must be on one line."
    if not value or cause.startswith("Expected '='"):
        return ' Write each setting as key = "value".'
    if value in ("True", "False", "TRUE", "FALSE", "yes", "no", "on", "off"):
        return " Write true or false."
    if value[0] not in "\"'[{":
        return " Put the value in quotes."
    if value[0] == '"' and value.count('"') > 2:
        return " Put text that holds double quotes within 'single quotes'."
    if value[0] in "\"'" and value.count(value[0]) == 1:
        return " The closing quote is missing."
    return ""
