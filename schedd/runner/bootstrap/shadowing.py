"""For a job that has a module named like one of the standard library's, such as `types`.

The job's files get the job's module. The standard library, installed packages and schedd get the
standard one. So it makes no difference what was imported before the job's folder was on the path.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection
    from typing import Any


def install_importer(
    clashes: set[str], standard: Collection[str], folders: list[str], package: str
) -> None:
    """Replace `__import__` if any of the standard names in `clashes` is a module of the job."""
    finder = sys.modules["_frozen_importlib_external"].PathFinder
    names = set()
    for name in clashes:
        found = finder.find_spec(name, folders)
        if not (found and found.origin):  # a folder or file that is no module
            continue
        if name not in sys.builtin_module_names and not sys.modules["_imp"].is_frozen(name):
            names.add(name)
        elif name == package:
            raise ImportError(f"{found.origin} cannot be imported, as Python has its own {name}")
    if names:
        vars(sys.modules["builtins"])["__import__"] = _Importer(names, standard, folders)


class _Importer:
    def __init__(self, names: set[str], standard: Collection[str], folders: list[str]) -> None:
        self._names, self._standard, self._folders = names, standard, folders
        self._import = sys.modules["builtins"].__import__
        self._hidden: dict[str, Any] = {}
        self._is_swapped = False
        self._swap()

    def __call__(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Any = (),
        level: int = 0,
    ) -> Any:
        scope = globals or sys._getframe(1).f_globals
        top = ((scope.get("__package__") or "") if level else name).partition(".")[0]
        if top in self._names:
            is_standard = not self._is_jobs(scope.get("__file__") or "")
        else:  # while it loads, compiled code takes what it imports straight from sys.modules
            is_standard = top in self._standard and name not in sys.modules
        if self._is_swapped or not is_standard:
            return self._import(name, globals, locals, fromlist, level)
        path, self._is_swapped = sys.path, True
        sys.path = [folder for folder in path if folder not in self._folders]
        self._swap()
        try:
            return self._import(name, globals, locals, fromlist, level)
        finally:
            self._swap()
            sys.path, self._is_swapped = path, False

    def _is_jobs(self, file: str) -> bool:
        """Whether it was imported from one of the job's folders, and not from a Python in one."""
        holders = [folder for folder in sys.path if file.startswith(folder.rstrip("/") + "/")]
        return max(holders, key=len, default=None) in self._folders

    def _swap(self) -> None:
        """Exchange the modules that have one of the names for the other set."""
        shown = [name for name in list(sys.modules) if name.partition(".")[0] in self._names]
        hidden, self._hidden = self._hidden, {name: sys.modules.pop(name) for name in shown}
        sys.modules.update(hidden)
