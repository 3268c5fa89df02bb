"""The boundary between schedd's code and the job's: importing the function, and calling it."""

from __future__ import annotations

import os
import sys
from os import getpid

from .channel import (
    INVALID_RESULT,
    LARGEST_PROGRESS,
    LARGEST_RESULT,
    as_field,
    exit_stale,
    note,
    report_exit,
    try_report,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container
    from typing import Any

    from .channel import Attempt, Exit

STANDARD_LIBRARY = os.path.dirname(os.__file__)
CO_VARARGS, CO_COROUTINE = 4, 128
_USUAL_NAMES = ("", "r", "ctx", "context", "job", "task")  # besides those with "run" in them

_loaded_by_python = set(sys.modules)
_values: Any = None


def values() -> Any:
    """The JSON codec, which is slow to import, and which many jobs never need."""
    global _values
    if _values is None:
        from .values import Codec

        _values = Codec()
    return _values


class RunArgument:
    """The argument of a function that takes one."""

    __module__ = "__main__"  # where pickle finds it, when a job hands it to a forked pool

    _inputs: Any = None
    _masks: list[str] | None = None  # the job's secrets, for `schedd.django.worker`

    def __init__(self, job: str, attempt: Attempt) -> None:
        self.job = job
        self.id, self.attempt, slot, data, self._previous_slot, self._flow = attempt[:6]
        self.slot = slot or None
        self.data = None if data is None else values().decode(data)

    @property
    def previous_slot(self) -> str | None:
        return self._previous_slot or None

    @property
    def flow(self) -> str | None:
        return self._flow[0] if self._flow else None

    @property
    def flow_dir(self) -> str | None:
        return self._flow[1] if self._flow else None

    @property
    def inputs(self) -> Any:
        if self._inputs is None and self._flow:
            with open(self._flow[2], encoding="utf-8") as file:
                self._inputs = values().decode(file.read())
        elif self._inputs is None:
            self._inputs = {"data": self.data, "results": {}}
        return self._inputs

    def progress(self, value: object) -> None:
        """Show a small JSON-like value in `schedd status`."""
        if text := values().encode(value, LARGEST_PROGRESS):
            try_report(b"progress\t%d\t%s\n" % (self.id, text), wake=True)
        elif not hasattr(self, "_is_size_noted"):
            self._is_size_noted = True
            note(f"the progress is not kept: it is over {LARGEST_PROGRESS} bytes")

    def __repr__(self) -> str:
        return f"<run {self.id} of {self.job}, attempt {self.attempt}>"


class Entrypoint:
    def __init__(self, settings: dict[str, Any]) -> None:
        """Enter the job's folder and import its function. Raises whatever that does."""
        self.job, self.name = settings["job"], settings["entrypoint"]
        self.pid = getpid()
        self.loop: Any = None
        self.is_warm = settings["warm"]
        self.success_codes = settings["success_codes"] or (0,)
        vars(sys.modules["__main__"])["RunArgument"] = RunArgument
        RunArgument._masks = settings.get("masks")
        try:
            os.chdir(settings["workdir"])
        except OSError as error:
            sys.exit(f"cannot enter workdir {settings['workdir']}: {error.strerror}")
        sys.path.insert(0, os.getcwd())
        self.tasks: Any = None
        name = self.name
        module, _, path = name.partition(":") if ":" in name else name.rpartition(".")
        modules = settings["tasks"] or [module]
        self.package = modules[0].partition(".")[0]
        for module in modules:
            target = _import_job(
                module, module.partition(".")[0], settings["django"] and module is modules[0]
            )
        if settings["tasks"]:
            # This is the job's own schedd, which may be of another version than the runner's.
            serving = _import_job("schedd.tasks.serving", "schedd", False)
            self.tasks, target = serving.Dispatcher(self.job), self._call_task
        else:
            for attribute in path.split("."):
                target = getattr(target, attribute)
        if not callable(target):
            raise TypeError(f"the entrypoint {name} is not a function")
        self.function: Callable[..., Any] = target
        self.parameter = _required_parameter(target)
        self.takes_run = self.parameter is not None
        if settings["django"]:
            from .django_setup import Dispatcher, around, close_connections

            if self.tasks:
                self.tasks = Dispatcher(type(self.tasks), self.job)
            else:
                self.function = around(target)
            close_connections()

    def _call_task(self, run: RunArgument) -> Any:
        return self.tasks.resolve(run)(run)

    def explain_arguments(self, attempt: Attempt) -> None:
        """Say what the function is given, if it looks as though it expects something else."""
        name = self.parameter
        if name is None:
            if attempt[3] is not None:
                note(f"{self.name} needs no argument, so it is not given the run or its data")
        elif "run" not in name.lower() and name.strip("_") not in _USUAL_NAMES:
            note(f"{self.name} is given the run as `{name}`; the run's data is `{name}.data`")

    def call(self, attempt: Attempt) -> Exit:
        """Run one attempt. It never raises, and once the function has returned it cannot fail."""
        try:
            value = self.invoke(attempt)
            if value is not None and type(value) not in (dict, list, str, int):
                value = self.complete(value)
        except BaseException as error:
            return failure(error)
        return (0, b"", b"") if value is None else self.conclude(value, attempt)

    def is_coroutine(self, attempt: Attempt) -> bool:
        """Whether it is certain that the call will only make a coroutine."""
        function = self.function
        if self.tasks and getattr(function, "__self__", None) is self:
            try:
                function = self.tasks.resolve(RunArgument(self.job, attempt))
            except Exception:  # the call will raise it again, for the run
                return False
        code = getattr(function, "__code__", None)
        return code is not None and bool(code.co_flags & CO_COROUTINE)

    def invoke(self, attempt: Attempt) -> Any:
        return self.function(RunArgument(self.job, attempt)) if self.takes_run else self.function()

    def conclude(self, value: Any, attempt: Attempt) -> Exit:
        """The exit status and result of a run whose function has returned `value`."""
        if value is None:
            return 0, b"", b""
        kind = type(value)
        if not self.takes_run and kind is not bool and issubclass(kind, int):
            return _exit_status(int.__add__(value, 0), self.success_codes)
        if getpid() != self.pid:  # the job forked, and this is its child
            return 0, b"", b""
        if kind is int and -(1 << 64) < value < 1 << 64:
            return 0, b"%d" % value, b""
        # Encoding calls the job's own methods, which may hang, crash or use up the memory.
        try_report(b"returned\t%d\n" % attempt[0])
        if attempt[5]:
            return 0, _exact_result(value), b""
        try:
            result = values().encode(value, LARGEST_RESULT)
        except BaseException:
            result = b""
        if not result:
            note(f"the result is not kept: it is over {LARGEST_RESULT} bytes, or nested too deeply")
        return 0, result, b""

    def complete(self, value: Any) -> Any:
        """Run what a call has only prepared: a coroutine or a generator."""
        name = type(value).__name__
        if is_awaited(value):
            if self.loop is None:
                from .coroutines import FreshLoop, WarmLoop

                self.loop = WarmLoop(self.package) if self.is_warm else FreshLoop()
            value = self.loop.run(value)
            return self.complete(value) if type(value).__name__ == "generator" else value
        if name.endswith("GeneratorContextManager"):
            raise TypeError(f"the entrypoint {self.name} is a context manager: none of it has run")
        if name == "generator":
            try:
                while True:
                    next(value)
            except StopIteration as end:
                value = end.value
            return self.complete(value)
        return value


def is_awaited(value: object) -> bool:
    return type(value).__name__ == "async_generator" or hasattr(type(value), "__await__")


def import_for_batches(settings: dict[str, Any], await_work: Callable[[], object]) -> Entrypoint:
    """A warm worker's import. If it fails, so does the first run, and the process ends."""
    try:
        entrypoint = Entrypoint(settings)
    except BaseException as error:
        await_work()
        if settings["ahead"]:  # it may have been mended since
            exit_stale()
        status, _, why = failure(error)
        report_exit(status or 1, b"", why)
    if settings["ahead"]:
        values()  # while there is time
    return entrypoint


def failure(error: BaseException) -> Exit:
    from .failures import exit_of

    return exit_of(error)


def _exact_result(value: object) -> bytes:
    """Encode a result with no substitutions, since other steps of its flow read it."""
    try:
        text: str = values().encode_exactly(value)
    except RecursionError:
        why = "the result is not JSON: it is nested too deeply"
    except (TypeError, ValueError) as error:
        why = f"the result is not JSON: {error}"
    except BaseException as error:
        why = f"the result is not JSON: encoding it raised {type(error).__name__}"
    else:
        if len(text) <= LARGEST_RESULT:
            return text.encode()
        why = f"the result takes {len(text):,} bytes, and the limit is 1 MiB"
    return INVALID_RESULT + as_field(why.replace("\t", " "))


def _exit_status(number: int, success_codes: Container[int]) -> Exit:
    if number == 0 or number in success_codes:
        return number, b"", b""
    shown = number if abs(number) < 1 << 64 else "a huge number"
    reason = f"the function returned {shown}, which is its exit status as it takes no run"
    return number & 255 or 1, b"", b"\t" + as_field(reason)


def _import_job(module: str, package: str, has_django: bool) -> Any:
    plain_import = sys.modules["builtins"].__import__
    has_library = STANDARD_LIBRARY in sys.path
    folders = sys.path[: sys.path.index(STANDARD_LIBRARY) if has_library else 1]
    standard = getattr(sys, "stdlib_module_names", None) or {
        *_names_in([STANDARD_LIBRARY, f"{STANDARD_LIBRARY}/lib-dynload"]),
        *sys.builtin_module_names,
    }
    if clashes := (_names_in(folders) & standard) - (_loaded_by_python - {package}):
        from .shadowing import install_importer

        install_importer(clashes, standard, folders, package)
    if has_django:
        from .django_setup import set_up

        set_up()
    plain_import(module)
    return sys.modules[module]


def _names_in(folders: list[str]) -> set[str]:
    names = set()
    for folder in folders:
        try:
            names |= {entry.partition(".")[0] for entry in os.listdir(folder)}
        except OSError:
            continue
    return names


def _required_parameter(function: Any) -> str | None:
    """The name of the first argument that the function needs; "" if it is marked as the run."""
    if type(function) is type(failure) and not function.__code__.co_flags & CO_VARARGS:
        code = function.__code__
        if code.co_argcount <= len(function.__defaults__ or ()):
            return None
        name: str = code.co_varnames[0]
    else:
        import inspect  # slow, so only for wrappers, methods and the like

        try:
            signature = inspect.signature(function)
        except (ValueError, TypeError):  # a built-in with no signature
            return None
        try:
            signature.bind()
        except TypeError:
            name = next(iter(signature.parameters))
        else:
            return None
    try:
        return "" if "Run" in str(function.__annotations__[name]) else name
    except Exception:  # from Python 3.14, annotations are evaluated here
        return name
