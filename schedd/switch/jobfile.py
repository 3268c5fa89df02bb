"""An imported job's file, and turning it on and off. A comment on `enabled` says why it is so."""

import hashlib
import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress

from schedd.config.problems import ConfigError
from schedd.config.tomlfile import read_text
from schedd.errors import ScheddError
from schedd.switch import files

_LINE = re.compile(r"""^[ \t]*["']?enabled["']?[ \t]*=[^\r\n]*""", re.MULTILINE)
_HELD = "until the import is run with --switch"
_SWITCHED = re.compile(r"# switch (\w+), which --undo reverses")


def digest(value: object) -> str:
    """A short hash, for the comment that says what a job was imported from."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def texts(paths: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each of these jobs whose file can be read."""
    for name, path in paths.items():
        with suppress(ConfigError):
            yield name, read_text(path, check_trust=False)


def held(text: str) -> str:
    """Return the job's text, turned off because the other scheduler runs the original."""
    return _with_enabled(text, False, _HELD)


def is_held(text: str) -> bool:
    return f"false  # {_HELD}" in text


def move_of(text: str) -> str | None:
    """Return the id of the move that turned the job on."""
    return match[1] if (match := _SWITCHED.search(text)) else None


def turn_off(path: str) -> None:
    text = files.read(path)
    files.replace(path, held(text), expected=text)


def turn_on(path: str, move: str | None) -> None:
    text = files.read(path)
    note = f"switch {move}, which --undo reverses" if move else "imported"
    files.replace(path, _with_enabled(text, True, note), expected=text)


def _with_enabled(text: str, enabled: bool, note: str) -> str:
    """Change that one line, so that the admin's comments and layout stay."""
    text = text.removeprefix("\ufeff")
    line = f"enabled = {str(enabled).lower()}  # {note}"
    # A match may be inside a table or a long string, so each result is read back.
    edits = [text[: match.start()] + line + text[match.end() :] for match in _LINE.finditer(text)]
    with suppress(tomllib.TOMLDecodeError):
        wanted = tomllib.loads(text, parse_float=str) | {"enabled": enabled}
        for edit in (*edits, f"{line}\n{text}"):
            with suppress(tomllib.TOMLDecodeError):
                if tomllib.loads(edit, parse_float=str) == wanted:
                    return edit
    raise ScheddError("its job file is not valid TOML: see schedd check")
