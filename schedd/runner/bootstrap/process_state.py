"""The process-wide state that a run can change, by the standard module that holds it.

A `write` that raises retires the worker.
"""

from __future__ import annotations

import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .reset import ProcessState


def _cannot_restore(*_: object) -> None:
    raise RuntimeError


def _sys(state: ProcessState, sys: Any) -> None:
    def set_list(name: str) -> Callable[[Any], None]:
        return lambda items: getattr(sys, name).__setitem__(slice(None), items)

    def streams() -> tuple[Any, ...]:
        return sys.stdin, sys.stdout, sys.stderr, sys.excepthook

    def set_streams(values: tuple[Any, ...]) -> None:
        sys.stdin, sys.stdout, sys.stderr, sys.excepthook = values

    state.compare("sys.argv", lambda: sys.argv, set_list("argv"))
    state.compare("sys.path", lambda: sys.path, set_list("path"))
    state.compare("the standard streams or sys.excepthook", streams, set_streams)
    # After those are put back, since a wrapper that is dropped closes what it wraps.
    state.compare(
        "the standard streams",
        lambda: sys.stdin.closed or sys.stdout.closed or sys.stderr.closed,
        _cannot_restore,
    )
    for name in ("recursionlimit", "switchinterval", "trace", "profile"):
        setter = f"set{name}"
        state.watch(f"sys.{setter}", sys, setter, getattr(sys, f"get{name}"), getattr(sys, setter))


def _django_zone() -> str | None:
    """Django's time zone, if it is set up. It sets TZ once, and relies on that ever after."""
    settings = getattr(sys.modules.get("django.conf"), "settings", None)
    return settings.TIME_ZONE if settings is not None and settings.configured else None


def _os(state: ProcessState, os: Any) -> None:
    def set_variable(name: bytes, value: bytes | None) -> None:
        if name == b"TZ" and _django_zone() == os.environ.get("TZ", ""):
            return
        if value is None:
            os.environb.pop(name, None)
            os.unsetenv(name)
        else:
            os.environb[name] = value
        if name == b"TZ" and hasattr(time, "tzset"):
            time.tzset()

    def umask(plain: Any = os.umask) -> int:
        mask: int = plain(0o077)
        plain(mask)
        return mask

    state.compare("the working directory", os.getcwd, os.chdir)
    variable = (os.environb.get, set_variable)
    for owner, setters, key in (
        (type(os.environ), "__setitem__ __delitem__", lambda _, name, *__: (os.fsencode(name),)),
        (os, "putenv unsetenv", lambda name, *_: (os.fsencode(name),)),
    ):
        state.watch("the environment", owner, setters, *variable, key, always=True)
    # Noticing the call is enough: after any change, the worker sets descriptors 1 and 2 again.
    state.watch("a descriptor", os, "dup2", lambda: None, _cannot_restore)
    state.watch("the umask", os, "umask", umask, os.umask)
    state.watch(
        "the priority",
        os,
        "nice setpriority",
        lambda: os.getpriority(os.PRIO_PROCESS, 0),
        lambda nice: os.setpriority(os.PRIO_PROCESS, 0, nice),
    )
    state.watch(
        "the CPU affinity",
        os,
        "sched_setaffinity",
        lambda: os.sched_getaffinity(0),
        lambda cpus: os.sched_setaffinity(0, cpus),
    )
    state.watch(
        "the user, groups or root",
        os,
        "setuid seteuid setreuid setresuid setgid setegid setregid setresgid setgroups initgroups "
        "chroot",
        lambda: (os.getresuid(), os.getresgid(), os.getgroups(), os.stat("/")[1:3]),
        _cannot_restore,
    )


def _signal(state: ProcessState, signal: Any) -> None:
    def set_timer(which: int, value: tuple[float, float]) -> None:
        signal.setitimer(which, *value)

    def first(number: int, *_: object, **__: object) -> tuple[int]:
        return (number,)

    timer = (signal.getitimer, set_timer)
    state.watch("a signal's handler", signal, "signal", signal.getsignal, signal.signal, first)
    state.watch("an alarm", signal, "setitimer", *timer, first)
    state.watch("an alarm", signal, "alarm", *timer, lambda _: (signal.ITIMER_REAL,))
    state.watch(
        "the blocked signals",
        signal,
        "pthread_sigmask",
        lambda mask=signal.pthread_sigmask: mask(signal.SIG_BLOCK, ()),
        lambda blocked: signal.pthread_sigmask(signal.SIG_SETMASK, blocked),
    )


def _resource(state: ProcessState, resource: Any) -> None:
    limit = (resource.getrlimit, resource.setrlimit)
    state.watch("a resource limit", resource, "setrlimit", *limit, lambda which, _: (which,))
    state.watch("a resource limit", resource, "prlimit", *limit, lambda _, which, *__: (which,))


def _locale(state: ProcessState, locale: Any) -> None:
    def every_category(*value: str, plain: Any = locale.setlocale) -> Any:
        return plain(locale.LC_ALL, *value)

    state.watch("the locale", locale, "setlocale", every_category, every_category)


def _socket(state: ProcessState, socket: Any) -> None:
    timeout = (socket.getdefaulttimeout, socket.setdefaulttimeout)
    state.watch("the default socket timeout", socket, "setdefaulttimeout", *timeout)


def _gc(state: ProcessState, gc: Any) -> None:
    def write(value: tuple[bool, tuple[int, ...]]) -> None:
        (gc.enable if value[0] else gc.disable)()
        gc.set_threshold(*value[1])

    setters = "enable disable set_threshold"
    state.watch("gc", gc, setters, lambda: (gc.isenabled(), gc.get_threshold()), write)


def _random(state: ProcessState, random: Any) -> None:
    reseed = lambda _: random.seed()  # noqa: E731
    state.watch("the random seed", random, "seed setstate", lambda: None, reseed, always=True)


def _warnings(state: ProcessState, warnings: Any) -> None:
    def write(filters: list[Any]) -> None:
        warnings.resetwarnings()
        warnings.filters[:] = filters

    state.compare("the warning filters", lambda: warnings.filters, write)


def _logging(state: ProcessState, logging: Any) -> None:
    def read(logger: Any) -> tuple[Any, ...]:
        return logger.level, logger.propagate, logger.handlers[:], logger.filters[:]

    def write(logger: Any, value: tuple[Any, ...]) -> None:
        for handler in logger.handlers:
            if handler not in value[2]:
                handler.flush()
        level, logger.propagate, logger.handlers, logger.filters = value
        logger.setLevel(level)

    setters = "addHandler removeHandler setLevel addFilter removeFilter"
    state.watch("logging", logging.Logger, setters, read, write, lambda it, *_, **__: (it,))
    state.watch(
        "logging", logging, "disable", lambda: logging.root.manager.disable, logging.disable
    )


def _decimal(state: ProcessState, decimal: Any) -> None:
    def read() -> tuple[int, str]:
        context = state.context.run(decimal.getcontext)
        return context.prec, context.rounding

    def write(value: tuple[int, str]) -> None:
        context = state.context.run(decimal.getcontext)
        context.prec, context.rounding = value

    decimal.getcontext()  # so that the importing run shares it with those to come
    state.compare("the decimal context", read, write)


def _tempfile(state: ProcessState, tempfile: Any) -> None:
    import os

    usual = os.environ.get("TMPDIR", "/tmp")  # which the module sets by itself
    state.compare(
        "tempfile.tempdir",
        lambda: None if tempfile.tempdir == usual else tempfile.tempdir,
        lambda folder: setattr(tempfile, "tempdir", folder),
    )


def _multiprocessing(state: ProcessState, multiprocessing: Any) -> None:
    state.watch(
        "the multiprocessing start method",
        multiprocessing,
        "set_start_method",
        lambda: multiprocessing.get_start_method(allow_none=True),
        lambda method: multiprocessing.set_start_method(method, force=True),
    )


def _asyncio(state: ProcessState, asyncio: Any) -> None:
    def forget_closed_loop(_: None) -> None:
        """Make `get_event_loop` give a new loop, as it does in a new process."""
        current = getattr(getattr(asyncio.events, "_event_loop_policy", None), "_local", None)
        if current and (current._loop is None or current._loop.is_closed()):
            current._loop, current._set_called = None, False

    loop = asyncio.BaseEventLoop
    state.watch("the event loop", loop, "close", lambda: None, forget_closed_loop, always=True)


BY_MODULE: dict[str, Callable[[ProcessState, Any], None]] = {
    "sys": _sys,
    "os": _os,
    "signal": _signal,
    "resource": _resource,
    "locale": _locale,
    "socket": _socket,
    "gc": _gc,
    "random": _random,
    "warnings": _warnings,
    "logging": _logging,
    "decimal": _decimal,
    "tempfile": _tempfile,
    "multiprocessing": _multiprocessing,
    "asyncio": _asyncio,
}
