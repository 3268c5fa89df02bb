"""Keeping the modules that a library imports, and the daemon never uses, out of its memory."""

import importlib
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any


class _Deferred(ModuleType):
    """Stands for a module, and imports it if it is used after all."""

    def __getattr__(self, name: str) -> Any:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


@contextmanager
def sparing(*, optional: Collection[str], required: Collection[str]) -> Iterator[None]:
    """Within this, `optional` modules look absent, and `required` ones load at first use."""
    modules: dict[str, Any] = sys.modules
    stand_ins = dict.fromkeys(optional) | {name: _Deferred(name) for name in required}
    for name, stand_in in stand_ins.items():
        modules.setdefault(name, stand_in)
    try:
        yield
    finally:
        for name, stand_in in stand_ins.items():
            if modules.get(name, False) is stand_in:
                del modules[name]
