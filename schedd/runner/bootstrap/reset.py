"""Putting back the process-wide state that a warm worker's run has changed.

What importing a module does is kept, even during a run, since the import will not happen again.

Reading all such state takes longer than a short run does. So what is set through a function is
saved when that function is called, and only the rest is compared after each run. process_state.py
lists both kinds.
"""

from __future__ import annotations

import sys
from _contextvars import copy_context

from .channel import note
from .entrypoint import STANDARD_LIBRARY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_UNREADABLE = object()


def _copy_of(read: Callable[[], Any]) -> Any:
    try:
        value = read()
    except Exception:
        return _UNREADABLE
    return value[:] if type(value) is list else value


class ProcessState:
    """Saves and restores the state. Make it before the job's import, and call `begin` after."""

    def __init__(self, by_module: dict[str, Callable[[ProcessState, Any], None]]) -> None:
        self.context = copy_context()  # each run gets a copy
        self._is_watching = False
        self._saved: dict[tuple[str, Any], Callable[[], bool]] = {}
        self._reads: list[Callable[[], Any]] = []
        self._writes: list[tuple[str, Callable[[Any], object]]] = []
        self._expected: list[Any] = []
        self._noted: set[str] = set()
        self._unloaded = dict(by_module)
        for name in by_module:
            self._attach(name)
        # Every import that loads a module comes through here, and no other does.
        machinery = vars(sys.modules["_frozen_importlib"])
        self._plain_load, machinery["_find_and_load"] = machinery["_find_and_load"], self._load

    def begin(self) -> None:
        """Take the present state as the one in which every run starts."""
        self.context = copy_context()
        self._expected = [_copy_of(read) for read in self._reads]
        self._is_watching = True

    def compare(self, what: str, read: Callable[[], Any], write: Callable[[Any], object]) -> None:
        """Have `read` called after each run, and `write` if it gives something new."""
        self._reads.append(read)
        self._writes.append((what, write))
        self._expected.append(_copy_of(read))

    def watch(
        self,
        what: str,
        owner: Any,
        setters: str,
        read: Callable[..., Any],
        write: Callable[..., object],
        key: Callable[..., tuple[Any, ...]] = lambda *_, **__: (),
        always: bool = False,
    ) -> None:
        """Save `read(*key)` when a run first calls one of the setters, for `write(*key, value)`.

        `key` is given the setter's arguments. `always` is for changes that `read` may not show.
        """

        def save(part: tuple[Any, ...]) -> Callable[[], bool]:
            value = read(*part)

            def undo() -> bool:
                differs = bool(read(*part) != value)
                if differs or always:
                    write(*part, value)
                return differs

            return undo

        def watched(setter: Any, name: str) -> Any:
            def call(*arguments: Any, **options: Any) -> Any:
                if self._is_watching:
                    try:
                        part = key(*arguments, **options)
                        if (what, part) not in self._saved:
                            self._saved[what, part] = save(part)
                    except Exception:  # the setter says what is wrong with its arguments
                        pass
                return setter(*arguments, **options)

            call.__name__ = call.__qualname__ = name
            call.__module__, call.__doc__ = owner.__name__, setter.__doc__
            vars(call)["__wrapped__"] = setter
            return call

        for name in setters.split():
            if hasattr(owner, name):
                setattr(owner, name, watched(getattr(owner, name), name))

    def has_changed(self) -> bool:
        try:
            return bool(self._saved) or [read() for read in self._reads] != self._expected
        except Exception:
            return True

    def restore(self) -> str:
        """Undo the run's changes. Returns the name of one that cannot be undone, if any."""
        self._is_watching = False
        saved, self._saved = self._saved, {}
        what = ""
        try:
            for (what, _), undo in reversed(saved.items()):
                if undo():
                    self._note(what)
            for index, (what, write) in enumerate(self._writes):
                if _copy_of(self._reads[index]) != self._expected[index]:
                    write(_copy_of(lambda: self._expected[index]))  # noqa: B023
                    self._note(what)
        except BaseException:
            return f"a change to {what}"
        self._is_watching = True
        return ""

    def _note(self, what: str) -> None:
        if what not in self._noted:
            self._noted.add(what)
            note(f"a change to {what} ends with its run; one made at import would last")

    def _attach(self, name: str) -> None:
        if module := sys.modules.get(name):
            file = getattr(module, "__file__", None) or STANDARD_LIBRARY
            if file.startswith(STANDARD_LIBRARY):
                self._unloaded.pop(name)(self, module)

    def _load(self, name: str, importer: Any) -> Any:
        if name in sys.modules:
            return self._plain_load(name, importer)
        was_watching, self._is_watching = self._is_watching, False
        if was_watching:
            before, context = [_copy_of(read) for read in self._reads], copy_context()
        try:
            module = self._plain_load(name, importer)
            if name in self._unloaded:
                self._attach(name)
            return module
        finally:
            if was_watching:
                self._keep_changes(before, context)
                self._is_watching = True

    def _keep_changes(self, before: list[Any], context: Any) -> None:
        """After an import: expect what it has set, except where the run had set that before."""
        kept = self.context.copy()
        for variable, value in copy_context().items():
            if context.get(variable, _UNREADABLE) is not value:
                kept.run(variable.set, value)
        self.context = kept
        for index, read in enumerate(self._reads):
            if index >= len(before) or before[index] == self._expected[index]:
                self._expected[index] = _copy_of(read)
