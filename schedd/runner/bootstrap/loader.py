"""Runs the modules that the runner sends, apart from the job's: none enters `sys.modules`."""

import builtins
import marshal
import sys


def _start(orders: "BinaryIO") -> None:
    magic, sent = marshal.load(orders)
    is_compiled = magic == sys.modules["_frozen_importlib_external"].MAGIC_NUMBER
    loaded: dict[str, Any] = {}

    def load(
        name: str, scope: "Any" = None, _: "Any" = None, names: "Any" = (), level: int = 0
    ) -> "Any":
        if not level:
            return builtins.__import__(name, scope, None, names)
        if name not in loaded:
            source, code = sent[name]
            module = type(sys)(f"<schedd {name}>")
            vars(module)["__builtins__"] = own_builtins
            exec(marshal.loads(code) if is_compiled else source, vars(module))
            loaded[name] = module
        return loaded[name]

    own_builtins = {**vars(builtins), "__import__": load}
    settings = marshal.load(orders)
    sys.argv[:] = [settings["entrypoint"], *(settings["args"] or ())]
    load("entrypoint", level=1)  # first, since it notes which modules Python itself has loaded
    load(settings["kind"].replace("forked", "fresh"), level=1).serve(settings, orders)


TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO
elif "orders" in globals():
    _start(globals()["orders"])
