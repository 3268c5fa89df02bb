"""What would make every run of Python code fail, found by following its imports in the source.

It reports only what is certain. Whatever the code could arrange as it runs is taken to work.
"""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from schedd.config.names import names_for_tasks
from schedd.launch import python_files
from schedd.launch.accounts import Account
from schedd.launch.blocking import Preparer
from schedd.launch.inspection import Target
from schedd.launch.python_outline import Binding, Class, Fault, Function, Import, Literal, Outline
from schedd.text import suggestion

# For each job. Imports beyond these are not followed.
_MOST_BYTES, _MOST_MODULES, _MOST_DEPTH = 2_000_000, 1000, 50
_OWN_LIBRARY = os.path.dirname(os.__file__)


class _Failure(Exception):
    """Why every run would fail."""


class _Module(NamedTuple):
    name: str
    path: str = ""  # of its source
    folders: tuple[str, ...] | None = None  # of a package. None if unknown
    outline: Outline = Outline()


def examine(
    preparer: Preparer,
    python: str,
    workdir: str,
    variables: dict[str, str],
    account: Account,
    target: Target,
) -> tuple[tuple[str, str] | None, list[str]]:
    """Return the first failure, with its key if it has its own, and the modules that were named."""
    folder, script = workdir, target.script
    if script and not (folder := preparer.call("script", script, python_files.folder_of, script)):
        return None, []
    extra = filter(None, variables.get("PYTHONPATH", "").split(":"))
    own = [folder, *(os.path.join(workdir, it) for it in extra)]
    user_base = variables.get("PYTHONUSERBASE", f"{variables['HOME']}/.local")
    key, imports = "", _Imports(preparer, account, python, own, user_base)
    try:
        imports.start_up()
        if target.django:
            key = "django"
            imports.library("django")
            imports.django_settings(target.django)
        key = "tasks" if target.tasks else ""
        for module in target.tasks:
            imports.module(module)
        if target.tasks:
            imports.library("schedd")
            if not target.django:  # whose own tasks name no job
                imports.tasks_of(target.job)
        elif target.main:
            imports.main(target.main)
        elif script:
            imports.script(script)
        elif name := target.entrypoint:
            module, _, path = name.partition(":") if ":" in name else name.rpartition(".")
            imports.module(module)
            imports.function(module, path)
    except _Failure as failure:
        return (key, str(failure)), imports.own_files
    return None, imports.own_files


class _Imports:
    """Follows one process's imports through the job's own code. Its methods raise _Failure."""

    def __init__(
        self, preparer: Preparer, account: Account, python: str, own: list[str], user_base: str
    ) -> None:
        self._call, self._account, self._own = preparer.call, account, own
        arguments = python, user_base, account
        self._python = self._call("python", python, python_files.installation, *arguments)
        self._where = f"in {own[0]} or in " + (
            "the Python of schedd" if python == sys.executable else python
        )
        self._knows_path = self._python.is_complete
        self._is_path_altered = False
        self._modules: dict[str, _Module] = {}
        self._followed: set[str] = set()  # the job's own packages, wherever they are installed
        self._bytes = self._depth = 0
        self._unless_altered: list[tuple[str, str]] = []  # a missing name, and the message
        self._possible: list[tuple[_Module, Import]] = []  # imports that may or may not happen
        self._is_surveying = False
        self.own_files: list[str] = []  # of the modules that the job names

    def start_up(self) -> None:
        for hook in ("sitecustomize", "usercustomize"):
            if found := self._find(hook, [*self._own, *self._python.folders]):
                self._knows_path &= not self._read(found).outline.alters_imports

    def module(self, name: str) -> None:
        """Import a module that the job names."""
        top = name.partition(".")[0]
        own = self._find(top, self._own)
        if own and own.path and _is_built_in(top):
            raise _Failure(f"{own.path} cannot be imported, as Python has its own {top}")
        if top != "schedd" and (own or top not in sys.stdlib_module_names):
            self._followed.add(top)
        if not (module := self._required(name)):
            raise _Failure(f"{self._no_module(name)}. Set workdir or python")
        if own and module.path:
            self.own_files.append(module.path)
        self._conclude()

    def main(self, name: str) -> None:
        """Run a module as `python -m` does, which for a package is its `__main__`."""
        self.module(name)
        if self._modules.get(name, _Module(name)).folders:
            if not self._required(f"{name}.__main__"):
                raise _Failure(f'"{name}" is a package with no __main__.py, so -m cannot run it')
            self._conclude()

    def library(self, name: str) -> None:
        if not self._required(name):
            raise _Failure(f"{self._no_module(name)}. Install it there, or set python")

    def tasks_of(self, job: str) -> None:
        """See that the imported modules' tasks are not all for other jobs."""

        def only_others() -> list[str]:
            named = {it for module in self._modules.values() for it in module.outline.task_jobs}
            return sorted(named) if named.isdisjoint(("", *names_for_tasks(job))) else []

        if only_others():
            self._survey()
        if not self._is_path_altered and (others := only_others()):
            raise _Failure(f'no task names the job "{job}": one has job="{others[0]}"')

    def script(self, path: str) -> None:
        self._run(self._read(_Module("__main__", path)))
        self._conclude()

    def django_settings(self, name: str) -> None:
        self.module(name)
        apps = self._modules.get(name, _Module(name)).outline.names.get("INSTALLED_APPS")
        listed = apps.texts if isinstance(apps, Literal) else ()
        for app in listed:
            if not self._required(top := app.partition(".")[0]):
                raise _Failure(f"INSTALLED_APPS of {name}: {self._no_module(top)}")
            self._import(app)  # which may name a class, after the module that has it
        for app in listed:
            self._import(f"{app.rpartition('.apps.')[0] or app}.models")
        self._conclude()

    def function(self, module_name: str, path: str) -> None:
        """Look up the entrypoint in a module that is imported, and see that a run can call it."""
        module = self._modules.get(module_name, _Module(module_name))
        module, target = self._look_up(module, path.split("."))
        if isinstance(target, Class):
            made = None if "__new__" in target.members else target.members.get("__init__")
            target = None
            if isinstance(made, Function):
                target = made._replace(positional=made.positional[1:])
        if problem := _call_problem(target):
            self._unless_altered.append(
                (path.rpartition(".")[2], f"{module_name}:{path} {problem}")
            )
        elif isinstance(target, Function) and not self._is_altered(path.rpartition(".")[2]):
            self._meet(module, target.needs)
        self._conclude()

    def _look_up(self, module: _Module, names: Sequence[str]) -> tuple[_Module, Binding]:
        """What a dotted name stands for, and the module that defines that."""
        for _ in range(_MOST_DEPTH):
            if not names:
                return module, Literal("module") if module.outline.size else None
            name, *names = names
            if self._is_altered(name):
                break
            if name not in module.outline.names:
                if self._lacks(module, name):
                    self._note_missing(module, name, "")
                elif not (names or module.outline.has_more_names or name.startswith("__")):
                    return module, Literal("module")
                break
            target = module.outline.names[name]
            if isinstance(target, Import):
                source = _absolute(target.module, module) or ""
                module, names = self._modules.get(source, _Module("")), [*target.names, *names]
                continue
            while names and isinstance(target, Class):
                member, *names = names
                if member not in target.members and not hasattr(type, member):
                    hint = suggestion(member, target.members)
                    text = f'the class {name} in {module.path} has no "{member}".{hint}'
                    self._unless_altered.append((member, text.removesuffix(".")))
                name, target = member, target.members.get(member)
            return module, None if names else target
        return module, None

    def _required(self, name: str) -> _Module | None:
        """Returns None only if the module is sure to be missing."""
        if found := self._import(name):
            return found
        self._survey()
        return _Module(name) if self._is_path_altered else None

    def _survey(self) -> None:
        """Read the modules that may have been imported, to learn what they could have arranged.

        Their own faults do not count. Only code that seems to fail pays for this.
        """
        self._is_surveying = True
        while self._possible:
            module, possible = self._possible.pop()
            with suppress(_Failure):
                if (name := _absolute(possible.module, module)) and (source := self._import(name)):
                    for each in possible.names if source.folders else ():
                        self._import(f"{name}.{each}")
        self._is_surveying = False

    def _import(self, name: str) -> _Module | None:
        """Returns None if the imports that are sure to happen leave the module missing."""
        if name in self._modules:
            return self._modules[name]
        above, _, last = name.rpartition(".")
        if above:
            if not (parent := self._import(above)):
                return None
            if name in self._modules:  # its package has imported it
                return self._modules[name]
            if parent.folders is None or self._is_path_altered:
                return _Module(name)
            found = self._find(name, parent.folders)
        else:
            found = self._top_level(last)
        if found and found.path:
            self._modules[name] = found = self._read(found)
            self._run(found)
        elif found:
            self._modules[name] = found
        return found

    def _top_level(self, name: str) -> _Module | None:
        python, unknown = self._python, _Module(name)
        if self._is_path_altered or name == "__main__":
            return unknown
        is_standard = name in sys.stdlib_module_names and name not in self._followed
        own = self._find(name, self._own)
        if own and own.path and not is_standard:
            return own
        if is_standard and not self._may_be_dropped(name):
            return unknown
        if path := dict(python.editable).get(name):
            return (name in self._followed and self._find(name, [os.path.dirname(path)])) or unknown
        if not (found := self._find(name, [*self._own, *python.folders])):
            # Another version may have built-in modules that ours has not.
            may_be_built_in = name.startswith("_") and python.version != sys.version_info.minor
            return None if self._knows_path and not may_be_built_in else unknown
        if is_standard or not (found.path or self._knows_path):
            return unknown
        return found if name in self._followed or (own and not found.path) else unknown

    def _may_be_dropped(self, name: str) -> bool:
        """Whether the job's version of Python might lack this module of our standard library."""
        is_other = self._python.version != sys.version_info.minor
        return is_other and bool(self._find(name, [_OWN_LIBRARY]))

    def _find(self, name: str, folders: Iterable[str]) -> _Module | None:
        """Search as Python does: in each folder a package, then compiled code, then source."""
        last, portions = name.rpartition(".")[2], []
        for folder in folders:
            if (entries := self._entries(folder)) is None:
                return _Module(name)
            path = os.path.join(folder, last)
            if last in entries and (inner := self._entries(path)) is not None:
                if (file := _module_file("__init__", inner)) is not None:
                    return _Module(name, f"{path}/{file}", (path,)) if file else _Module(name)
                portions.append(path)
            if (file := _module_file(last, entries)) is not None:
                return _Module(name, f"{path}.py", ()) if file else _Module(name)
        namespace = Outline(has_more_names=False)
        return _Module(name, "", tuple(portions), namespace) if portions else None

    def _entries(self, folder: str) -> frozenset[str] | None:
        return self._call("the folder", folder, python_files.entries, folder, self._account)

    def _read(self, module: _Module) -> _Module:
        is_spent = self._bytes > _MOST_BYTES or len(self._modules) > _MOST_MODULES
        if is_spent or self._depth > _MOST_DEPTH or not module.path:
            return _Module(module.name)
        arguments = module.path, self._account, self._python.program, self._python.version
        outline = self._call("the module", module.path, python_files.outline, *arguments)
        if outline is None:
            raise _Failure(f"{self._account.name} cannot read {module.path}")
        self._bytes += outline.size
        return module._replace(outline=outline)

    def _run(self, module: _Module) -> None:
        if error := module.outline.syntax_error:
            raise _Failure(f"{module.path}, line {error.line}: {error.text}")
        self._is_path_altered |= module.outline.alters_imports
        self._possible += ((module, it) for it in module.outline.may_import)
        if self._is_surveying:
            self._possible += ((module, it) for it in module.outline.needs if type(it) is Import)
            return
        self._depth += 1
        self._meet(module, module.outline.needs)
        self._depth -= 1

    def _meet(self, module: _Module, needs: Iterable[Import | Fault]) -> None:
        for need in needs:
            where = f"{module.path}, line {need.line}: "
            if isinstance(need, Fault):
                if not need.missing:
                    raise _Failure(where + need.text)
                # To import a package's module makes its name one of the package's.
                if not self._find(need.missing, module.folders or ()):
                    self._unless_altered.append(("", where + need.text))
            elif (name := _absolute(need.module, module)) is None:
                if not self._is_path_altered:
                    raise _Failure(f"{where}the relative import leads outside any package")
            elif source := self._import(name):
                for each in need.names:
                    if self._lacks(source, each):
                        self._note_missing(source, each, where)
            elif not (need.follows_call or self._required(name)):
                raise _Failure(where + self._no_module(name))

    def _lacks(self, module: _Module, name: str) -> bool:
        """Whether it has neither such a name nor such a module."""
        if name in module.outline.names or module.folders is None:
            return False
        is_inside = bool(module.folders and self._import(f"{module.name}.{name}"))
        return not (is_inside or module.outline.has_more_names or name.startswith("__"))

    def _note_missing(self, module: _Module, name: str, where: str) -> None:
        hint = suggestion(name, module.outline.names)
        text = f'{where}{module.path or module.name} has no "{name}".{hint}'
        self._unless_altered.append((name, text.removesuffix(".")))

    def _is_altered(self, name: str) -> bool:
        """Whether one of the modules might set this name in another."""
        outlines = (it.outline for it in self._modules.values())
        return any(it.alters_others or name in it.attributes_set for it in outlines)

    def _conclude(self) -> None:
        if self._unless_altered:
            self._survey()
        for name, text in self._unless_altered:
            if not self._is_altered(name):
                raise _Failure(text)

    def _no_module(self, name: str) -> str:
        return f'there is no module "{name}" that {self._account.name} can read, {self._where}'


def _call_problem(target: Binding) -> str | None:
    if isinstance(target, Literal):
        kind = "None" if target.type == "NoneType" else f"of the type {target.type}"
        return f"is not a function: it is {'a module' if target.type == 'module' else kind}"
    if not isinstance(target, Function):
        return None
    if target.is_context_manager:
        return "is a context manager, so none of it would run"
    if target.positional[1:] or target.keywords:
        wanted = ", ".join((*target.positional, *target.keywords))
        return f"needs ({wanted}), but it is given only the run, by position"
    return None


def _module_file(name: str, entries: frozenset[str]) -> str | None:
    """The name of a module's source among these, or "" if it is compiled, or else None."""
    compiled = re.compile(rf"{re.escape(name)}\.(.+\.)?so")
    if any(compiled.fullmatch(it) for it in entries if it.endswith(".so")):
        return ""
    return f"{name}.py" if f"{name}.py" in entries else "" if f"{name}.pyc" in entries else None


def _absolute(name: str, importer: _Module) -> str | None:
    if not (level := len(name) - len(rest := name.lstrip("."))):
        return name
    parts = importer.name.split(".")
    kept = len(parts) - level + bool(importer.folders)
    return ".".join(filter(None, [*parts[:kept], rest])) if kept > 0 else None


def _is_built_in(name: str) -> bool:
    return name in sys.builtin_module_names or bool(sys.modules["_imp"].is_frozen(name))
