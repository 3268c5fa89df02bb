"""A run's data from JSON, and its result and progress to JSON."""

from __future__ import annotations

from json import JSONDecoder, JSONEncoder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LONGEST_NUMBER = 14_000  # bits; Python refuses to read more than 4,300 digits


class Codec:
    def __init__(self) -> None:
        self.decode = JSONDecoder().decode
        self._strict = JSONEncoder(allow_nan=False, default=_text).encode
        self.encode_exactly = JSONEncoder(allow_nan=False).encode

    def encode(self, value: object, limit: int) -> bytes:
        """Each part that JSON has no form for becomes text. Empty if the whole is too large."""
        try:
            try:
                text = self._strict(value)
            except Exception:
                text = self._strict(_plain(value, ()))
        except (RecursionError, MemoryError):
            return b""
        return text.encode() if len(text) <= limit else b""


def _plain(value: Any, parents: tuple[int, ...]) -> object:
    if not issubclass(type(value), (dict, list, tuple)):
        return _scalar(value)
    if id(value) in parents:
        return "<circular>"
    parents += (id(value),)
    try:
        parts = list(value.items() if isinstance(value, dict) else value)
    except Exception:
        return _text(value)
    if isinstance(value, dict):
        return {_scalar(key): _plain(item, parents) for key, item in parts}
    return [_plain(item, parents) for item in parts]


def _scalar(value: Any) -> object:
    kind = type(value)
    if value is None or issubclass(kind, str):
        return value
    if issubclass(kind, int) and int.bit_length(value) < _LONGEST_NUMBER:
        return value
    if issubclass(kind, float) and float.__sub__(value, value) == 0:
        return value  # it is finite
    return _text(value)


def _text(value: object) -> str:
    try:
        return str(value)
    except (Exception, SystemExit):
        return f"<{type(value).__name__}>"
