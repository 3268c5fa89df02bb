"""The package `bootstrap` as it is sent to a worker.

It is read once, when the runner starts, so that an upgrade on disk changes neither side.
"""

import marshal
import os
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER

_MARSHAL_VERSION = 2  # which every Python 3 reads
_FOLDER = os.path.join(os.path.dirname(__file__), "bootstrap")
_COMMON = (
    "channel",
    "entrypoint",
    "values",
    "failures",
    "shadowing",
    "coroutines",
    "freshness",
    "django_setup",
)


def marshalled(value: object) -> bytes:
    return marshal.dumps(value, _MARSHAL_VERSION)  # type: ignore[arg-type]


def _read(name: str) -> tuple[bytes, bytes]:
    """A module's source, and its bytecode for an interpreter of the runner's own version."""
    loader = SourceFileLoader(name, os.path.join(_FOLDER, f"{name}.py"))
    return loader.get_data(loader.path), marshal.dumps(loader.get_code(name))


def _bootstraps() -> dict[str, bytes]:
    loader = marshalled(_read("loader")[0])
    common = {name: _read(name) for name in _COMMON}
    own = {
        "fresh": ("fresh",),
        "forked": ("fresh", "template", "variables"),
        "warm": ("warm", "reset", "process_state", "pipes", "variables"),
        "shared": ("shared", "streams", "pipes", "variables"),
    }
    return {
        kind: loader + marshalled((MAGIC_NUMBER, common | {name: _read(name) for name in names}))
        for kind, names in own.items()
    }


BOOTSTRAPS = _bootstraps()  # by the kind of worker
