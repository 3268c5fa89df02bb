"""Marking each line of output with the step that it is from."""

from collections.abc import Iterable

from schedd.text import printable

_WIDEST = 24  # a longer name does not push the other lines to the right


class Labels:
    def __init__(self, names: Iterable[str]) -> None:
        self._width = min(max(map(len, names), default=0), _WIDEST)

    def __call__(self, name: str) -> str:
        return f"{printable(name):<{self._width}} | "
