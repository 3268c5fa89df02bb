"""The arguments of a request, which may come from any program and any permitted user."""

from typing import Any, TypeVar

from schedd.errors import ScheddError

T = TypeVar("T", str, int, float, bool, list[Any])

_LONGEST_TEXT = 1000


class Arguments:
    def __init__(self, request: dict[str, Any]) -> None:
        self._request = request

    def optional(self, name: str, kind: type[T]) -> T | None:
        value: Any = self._request.get(name)
        if value is not None and not _fits(value, kind):
            raise ScheddError(f'"{name}" is not a usable {kind.__name__}: {ascii(value)[:80]}')
        result: T | None = value
        return result

    def required(self, name: str, kind: type[T]) -> T:
        value = self.optional(name, kind)
        if value is None:
            raise ScheddError(f'The request lacks "{name}".')
        return value


def _fits(value: Any, kind: type) -> bool:
    if type(value) is not kind and (kind, type(value)) != (float, int):
        return False
    if kind is str:  # SQLite takes no lone surrogates
        return len(value) <= _LONGEST_TEXT and value.encode(errors="replace").decode() == value
    return kind is list or bool(abs(value) < 2**53)
