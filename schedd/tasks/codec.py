"""A task's arguments and result as JSON, so that they arrive as they were sent.

A value that JSON lacks is a table with one key, its tag: {"$date": "2027-03-01"}.
"""

import json
import math
import sys
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from importlib import import_module
from typing import Any

from schedd.config.data import MAX_NESTING

_PLAIN = frozenset((str, int, bool, type(None)))
_FOLD = "[fold]"  # the second time that the clock shows this
_AS_TEXT = {"$decimal": ("decimal", "Decimal"), "$uuid": ("uuid", "UUID")}
_ALLOWED = "JSON's types, a tuple, a date, a time, a datetime, a timedelta, a Decimal or a UUID"


class _Unencodable(ValueError):
    """A part of a value would not arrive as it is. `path` leads to it."""

    path = ""


def encode(value: object, name: str, *, sort: bool = False) -> Any:
    """The value in JSON's types. With `sort`, the pairs of a "$dict" are sorted.

    Raises ValueError, whose text calls the value `name`.
    """
    try:
        return _encode(value, sort, 0)
    except _Unencodable as error:
        raise ValueError(f"{name}{error.path[:200]} {error}") from None


def _encode(value: Any, sort: bool, depth: int) -> Any:
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is float:
        if not math.isfinite(value):
            raise _Unencodable(f"is {value}, which JSON has no form for")
        return value
    if kind not in (list, tuple, dict):
        return _tagged(value)
    if depth > MAX_NESTING:
        raise _Unencodable(f"is nested more than {MAX_NESTING} levels deep, or holds itself")
    parts = []
    for place, part in value.items() if kind is dict else enumerate(value):
        try:
            parts.append(part if type(part) in _PLAIN else _encode(part, sort, depth + 1))
        except _Unencodable as error:
            error.path = f"[{place!r}]{error.path}"
            raise
    if kind is not dict:
        return parts if kind is list else {"$tuple": parts}
    if all(type(key) is str for key in value) and not _has_tag(value):
        return dict(zip(value, parts, strict=True))
    try:
        pairs = [[_encode(key, sort, depth + 1), it] for key, it in zip(value, parts, strict=True)]
    except _Unencodable as error:
        raise _Unencodable(f"has a key that {error}") from None
    return {"$dict": sorted(pairs, key=lambda pair: json.dumps(pair[0])) if sort else pairs}


def _has_tag(table: dict[str, Any]) -> bool:
    return len(table) == 1 and next(iter(table)) in _DECODERS


def _tagged(value: Any) -> dict[str, Any]:
    kind = type(value)
    if kind is date:
        return {"$date": value.isoformat()}
    if kind is datetime or kind is time:
        return {f"${kind.__name__}": value.isoformat() + _zone(value) + _FOLD * value.fold}
    if kind is timedelta:
        return {"$timedelta": [value.days, value.seconds, value.microseconds]}
    for tag, (module, name) in _AS_TEXT.items():
        if _is_a(value, module, name):
            return {tag: str(value)}
    raise _Unencodable(
        f"is of the type {kind.__qualname__}, which would not arrive as one: use {_ALLOWED}"
    )


def _is_a(value: object, module: str, name: str) -> bool:
    """Whether the value is of exactly this class, without importing the class's module."""
    return type(value) is getattr(sys.modules.get(module), name, None)


def _zone(moment: datetime | time) -> str:
    zone: Any = moment.tzinfo
    if _is_a(zone, "zoneinfo", "ZoneInfo") and zone.key:
        return f"[{zone.key}]"
    if zone is None or type(zone) is timezone or zone.utcoffset(None) is not None:
        return ""  # the offset says it all
    raise _Unencodable(
        f"has a zone of the type {type(zone).__qualname__}: use zoneinfo.ZoneInfo(NAME)"
    )


def decode(value: Any) -> Any:
    """The reverse of `encode`. Raises ValueError for a tag whose content is malformed."""
    if type(value) is list:
        return [part if type(part) in _PLAIN else decode(part) for part in value]
    if type(value) is not dict:
        return value
    if not _has_tag(value):
        return {key: part if type(part) in _PLAIN else decode(part) for key, part in value.items()}
    ((tag, content),) = value.items()
    try:
        return _DECODERS[tag](content)
    except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError, OSError) as error:
        raise ValueError(f"a {tag} cannot be read: {error}") from None


def _moment(kind: type[datetime] | type[time], text: str) -> datetime | time:
    clock, _, zone = text.removesuffix(_FOLD).partition("[")
    moment = kind.fromisoformat(clock).replace(fold=text.endswith(_FOLD))
    if not zone:
        return moment
    from zoneinfo import ZoneInfo

    return moment.replace(tzinfo=ZoneInfo(zone.removesuffix("]")))


def _from_text(module: str, name: str) -> Callable[[Any], Any]:
    return lambda text: getattr(import_module(module), name)(str(text))


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "$date": date.fromisoformat,
    "$datetime": lambda text: _moment(datetime, text),
    "$time": lambda text: _moment(time, text),
    "$timedelta": lambda parts: timedelta(*parts),
    "$tuple": lambda parts: tuple(decode(parts)),
    "$dict": lambda pairs: dict(decode(pairs)),
    **{tag: _from_text(*where) for tag, where in _AS_TEXT.items()},
}
