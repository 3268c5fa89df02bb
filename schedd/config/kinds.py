"""The general types of value that keys take. Numbers and booleans may be in quotes."""

import functools
import math
import os
from collections.abc import Callable, Mapping
from typing import Any

from schedd import units
from schedd.config.problems import without_urls
from schedd.config.record import Key, Kind, Mistakes, read_table, read_value
from schedd.text import shortened, suggestion

Reader = Callable[[Any, str], Any]
STRING = {"type": "string"}
_MOST_ITEMS = 10_000


def kind(schema: dict[str, Any], *, secret: bool = False) -> Callable[[Reader], Kind]:
    return lambda read: Kind(read, schema, secret)


def string(value: object, expected: str = "text in quotes") -> str:
    if not isinstance(value, str):
        raise ValueError(f"expected {expected}")
    if "\0" in value:
        raise ValueError("expected text with no NUL character")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:  # from a command line
            raise ValueError("expected text, and found bytes that are not UTF-8") from None
    return value


def word(value: object, expected: str) -> str:
    """One line that is not empty, without the spaces around it. A whole number will do."""
    text = (str(value) if type(value) is int else string(value, expected)).strip()
    if not text or "\n" in text:
        raise ValueError(f"expected {expected}")
    return text


def absolute(path: str, folder: str) -> str:
    # ".." stays: where `folder` is a symlink, only the kernel knows what lies above it.
    parts = os.path.join(folder, path).split("/")
    return "/" + "/".join(part for part in parts if part not in ("", "."))


@kind(STRING)
def text(value: object, folder: str) -> str:
    return string(value)


@kind({"type": ["string", "integer"]})
def argument(value: object, folder: str) -> str:
    """Text for a program. A fraction needs its quotes, or 1.10 would arrive as 1.1."""
    return str(value) if type(value) is int else string(value)


@kind(STRING)
def name(value: object, folder: str) -> str:
    return word(value, "a name")


@kind(STRING)
def path(value: object, folder: str) -> str:
    typed = word(value, "a path")
    if typed.startswith("~"):
        raise ValueError('expected a full or relative path: "~" is not expanded here')
    return absolute(typed, folder)


@kind({"type": "boolean"})
def boolean(value: object, folder: str) -> bool:
    typed = str(value).strip().lower() if isinstance(value, str | int) else ""
    if typed in ("true", "yes", "on", "1"):
        return True
    if typed in ("false", "no", "off", "0"):
        return False
    raise ValueError("expected true or false")


def as_number(value: object) -> float:
    """The value as a float. Anything that is no number gives NaN, which fails every range check."""
    try:
        return float(value) if type(value) in (int, float, str) else math.nan  # type: ignore[arg-type]
    except (ValueError, OverflowError):
        return math.nan


def number(least: int, most: int) -> Kind:
    def read(value: object, folder: str) -> float:
        if not least <= (found := as_number(value)) <= most:
            raise ValueError(f"expected a number from {least:,} to {most:,}")
        return found

    return Kind(read, {"type": "number", "minimum": least, "maximum": most})


def integer(least: int, most: int = 1_000_000) -> Kind:
    def read(value: object, folder: str) -> int:
        if not least <= (found := as_number(value)) <= most or not found.is_integer():
            raise ValueError(f"expected a whole number from {least:,} to {most:,}")
        return int(found)

    return Kind(read, {"type": "integer", "minimum": least, "maximum": most})


def _measure(parse: Callable[[object], float], least: str) -> Kind:
    floor = parse(least)
    parse_text = functools.lru_cache(256)(parse)  # thousands of jobs share a few values

    def read(value: object, folder: str) -> float:
        found = parse_text(value) if isinstance(value, str) else parse(value)
        if found < floor:
            raise ValueError(f"expected at least {least}")
        return found

    return Kind(read, {"type": ["string", "number"], "minimum": floor})


def duration(least: str = "0s") -> Kind:
    return _measure(units.parse_duration, least)


def size(least: str) -> Kind:
    return _measure(units.parse_size, least)


def choice(*options: str) -> Kind:
    def read(value: object, folder: str) -> str:
        typed = value.strip().lower() if isinstance(value, str) else ""
        if typed not in options:
            listed = ", ".join(f'"{option}"' for option in options[:-1])
            nearest = suggestion(typed[:100], options)
            raise ValueError(f'expected {listed} or "{options[-1]}".{nearest}')
        return typed

    return Kind(read, {"enum": list(options)})


def several(item: Kind) -> Kind:
    """One value or a list of them, read as a list with no repeats."""

    def read(value: object, folder: str) -> list[Any]:
        if not isinstance(value, list | tuple):
            return [item.read(value, folder)]
        if len(value) > _MOST_ITEMS:
            raise ValueError(f"expected a list of at most {_MOST_ITEMS:,}")
        return list(dict.fromkeys(item.read(each, folder) for each in value))

    return Kind(read, {"anyOf": [item.schema, {"type": "array", "items": item.schema}]})


def table_of(item: Kind, check_name: Callable[[str], object]) -> Kind:
    """A table whose names the user chooses."""

    def read(table: object, folder: str) -> dict[str, Any]:
        if not isinstance(table, dict):
            raise ValueError("expected a table, such as { NAME = ... }")
        problems: list[str] = []
        values = {}
        for name, value in table.items():
            # What follows "=" in a name is a value that was typed in the wrong place.
            label = shortened(without_urls(str(name).partition("=")[0]))
            try:
                check_name(string(name))
            except ValueError as error:
                problems.append(f"{label}: {error}")
            values[name] = read_value(label, item, value, folder, problems)
        if problems:
            raise Mistakes(problems)
        return values

    return Kind(read, {"type": "object", "additionalProperties": item.schema}, item.secret)


def table_with(keys: Mapping[str, Key], check: Callable[[dict[str, Any]], list[str]]) -> Kind:
    """A table of declared keys. `check` finds what is wrong with the table as a whole."""

    def read(table: object, folder: str) -> dict[str, Any]:
        if not isinstance(table, dict):
            raise ValueError("expected a table")
        problems = check(table)
        values = read_table(keys, table, folder, problems)
        if problems:
            raise Mistakes(problems)
        return values

    return Kind(read, {"type": "object"}, secret=True)
