"""What runs in a job's own interpreter, which may be as old as Python 3.8 and lack schedd.

The runner sends this text down descriptor 3, then the settings, then a batch of attempts and its
deadline for each opening of the gate. Reports go to descriptor 4, a line each, fields between tabs:

    last  STATUS TIME CPU RESULT REASON   the run has ended, and with it the batch
    next  (the same)                      the run has ended, and the next begins
    late                                  it does not after all: the deadline has passed
    exit  (the same)                      the run ends with this process
    stale                                 the code on disk has changed; nothing was begun
    progress  RUN VALUE

The runner does not wait on that pipe. A byte on descriptor 3 rings for it.
"""

from __future__ import annotations

import marshal
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, BinaryIO

CHANNEL, REPORTS = 3, 4
LARGEST_RESULT = 1 << 20
LARGEST_PROGRESS = 4000  # so that it is written whole, from any thread
LONGEST_REASON = 8000
DRAIN_SECONDS = 5
CLOCK_REALTIME_COARSE = 5  # the clock by which files are stamped
CO_VARARGS = 4


class Run:
    """The argument of a function that takes one."""

    def __init__(self, job: str, run: int, attempt: int, slot: str, data: str | None) -> None:
        self.job = job
        self.id = run
        self.attempt = attempt
        self.slot = slot or None
        self.data = None if data is None else __import__("json").loads(data)

    def progress(self, value: object) -> None:
        """Show a small JSON-like value in `schedd status`."""
        report(b"progress\t%d\t%s\n" % (self.id, to_json(value, LARGEST_PROGRESS, "progress")))
        ring()

    def __repr__(self) -> str:
        return f"<run {self.id} of {self.job}, attempt {self.attempt}>"


def report(line: bytes) -> None:
    while line:
        try:
            line = line[os.write(REPORTS, line) :]
        except BlockingIOError:
            ring()
            time.sleep(0.0005)


def ring() -> None:
    os.write(CHANNEL, b"\n")


def to_json(value: object, limit: int, what: str) -> bytes:
    import json

    try:
        text = json.dumps(value, allow_nan=False, default=str)
    except (ValueError, TypeError):
        text = json.dumps(repr(value))
    if len(text) > limit:
        print(f"schedd: the {what} is not kept: it is over {limit} bytes", file=sys.stderr)
        return b""
    return text.encode()


class Entrypoint:
    def __init__(self, name: str, warm: bool) -> None:
        module, _, path = name.partition(":") if ":" in name else name.rpartition(".")
        __import__(module)
        target: Any = sys.modules[module]
        for attribute in path.split("."):
            target = getattr(target, attribute)
        if not callable(target):
            raise TypeError(f"the entrypoint {name} is not a function")
        self.function: Callable[..., Any] = target
        self.takes_run = needs_argument(target)
        self.warm = warm
        self.loop: Any = None

    def call(self, job: str, attempt: tuple[int, int, str, str | None]) -> tuple[int, bytes, bytes]:
        """Returns the exit status, the result and the reason for a failure."""
        try:
            value = self.function(Run(job, *attempt)) if self.takes_run else self.function()
            if value is not None and hasattr(type(value), "__await__"):
                value = self.wait_for(value)
            if value is None:
                return 0, b"", b""
            if self.takes_run or isinstance(value, bool) or not isinstance(value, int):
                return 0, to_json(value, LARGEST_RESULT, "result"), b""
        except BaseException as error:
            return failure(error)
        if value == 0:
            return 0, b"", b""
        reason = f"the function returned {value:d}, which is its exit status as it takes no run"
        return value & 255 or 1, b"", reason.encode()

    def wait_for(self, awaitable: Any) -> Any:
        import asyncio

        async def result() -> Any:
            return await awaitable

        if not self.warm:
            return asyncio.run(result())
        if self.loop is None:  # kept, since connections made in one run belong to its loop
            self.loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self.loop)
        return self.loop.run_until_complete(result())


def needs_argument(function: Any) -> bool:
    if type(function) is type(needs_argument) and not function.__code__.co_flags & CO_VARARGS:
        return bool(function.__code__.co_argcount > len(function.__defaults__ or ()))
    import inspect  # slow, so only for wrappers, methods and the like

    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    except ValueError:  # a built-in with no signature
        pass
    return False


def failure(error: BaseException) -> tuple[int, bytes, bytes]:
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return (error.code & 255 or 1) if error.code else 0, b"", b""
        print(error.code, file=sys.stderr)
        reason = str(error.code)
    else:
        import traceback

        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        lines = traceback.format_exception_only(type(error), error)
        reason = next(line for line in lines if not line.startswith(" "))
    # Never part of a line, in which the runner might not recognise a secret.
    line = reason.encode(errors="replace").partition(b"\n")[0]
    return 1, b"", line if len(line) < LONGEST_REASON else type(error).__name__.encode()


class Freshness:
    """Remembers the files that this process has loaded, to notice a deploy."""

    def __init__(self, folders: list[str]) -> None:
        self.folders = {path: self.stamp(path)[:2] for path in folders}
        self.files: dict[str, tuple[tuple[int, ...], str | None]] = {}
        self.seen = set(sys.modules)
        self.standard = os.path.dirname(os.__file__) + os.sep
        self.since = time.clock_gettime_ns(CLOCK_REALTIME_COARSE)

    @staticmethod
    def stamp(path: str) -> tuple[int, ...]:
        try:
            status = os.stat(path)
        except OSError:
            return (0, 0, 0, 0)
        return (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)

    def note_imports(self) -> None:
        if len(sys.modules) == len(self.seen):
            return
        modules = sys.modules.copy()
        for name in modules.keys() - self.seen:
            try:  # not by getattr, which would set off a lazy import
                names = object.__getattribute__(modules[name], "__dict__")
            except AttributeError:
                continue
            path = names.get("__file__")
            if isinstance(path, str) and (
                "-packages" in path or not path.startswith(self.standard)
            ):
                stamp = self.stamp(path)
                # Written since the import began, it may differ from what was loaded.
                doubtful = self.since <= stamp[3] <= time.time_ns()
                self.files[path] = (() if doubtful else stamp, names.get("__cached__"))
        self.seen = set(modules)

    def is_stale(self) -> bool:
        self.note_imports()
        self.since = time.clock_gettime_ns(CLOCK_REALTIME_COARSE)
        changed = [cache for path, (old, cache) in self.files.items() if self.stamp(path) != old]
        # Python trusts its cache after an edit that kept the size, within the same second.
        for cache in filter(None, changed):
            if "__pycache__" in cache:
                try:  # noqa: SIM105  (contextlib is slow to import)
                    os.unlink(cache)
                except OSError:
                    pass
        return bool(changed) or any(self.stamp(p)[:2] != old for p, old in self.folders.items())


def enter(settings: dict[str, Any]) -> Entrypoint:
    try:
        os.chdir(settings["workdir"])
    except OSError as error:
        sys.exit(f"cannot enter workdir {settings['workdir']}: {error.strerror}")
    sys.path.insert(0, os.getcwd())
    return Entrypoint(settings["entrypoint"], settings["warm"])


def next_batch(orders: BinaryIO) -> tuple[list[tuple[int, int, str, str | None]], float]:
    try:
        return marshal.loads(marshal.load(orders)), marshal.load(orders)
    except (EOFError, OSError):
        sys.exit()


def leave(status: int, result: bytes, reason: bytes) -> None:
    try:  # noqa: SIM105
        report(b"exit\t%d\t0\t0\t%s\t%s\n" % (status, result, reason))
    except OSError:  # the job has closed it, or the runner has died
        pass
    sys.exit(status)


def leave_stale() -> None:
    report(b"stale\n")
    ring()
    sys.exit()


def serve_once(settings: dict[str, Any], orders: BinaryIO) -> None:
    if settings["ahead"]:
        __import__("json")  # while there is time
    freshness = Freshness([sys.prefix] if settings["ahead"] else [])
    (attempt,), _ = next_batch(orders)
    if freshness.is_stale():
        leave_stale()
    pid = os.getpid()
    try:
        verdict = enter(settings).call(settings["job"], attempt)
    except BaseException as error:
        verdict = failure(error)
    if os.getpid() != pid:  # the job forked, and this is its child
        sys.exit(verdict[0])
    leave(*verdict)


def serve_warm(settings: dict[str, Any], orders: BinaryIO) -> None:
    import fcntl
    import termios

    __import__("json")

    pipes = (os.dup(1), os.dup(2))

    def wait_until_output_is_read() -> None:
        """So that the runner knows whose output is whose, at no cost to a silent run."""
        for stream in (sys.stdout, sys.stderr):
            try:  # noqa: SIM105
                stream.flush()
            except (OSError, ValueError, AttributeError):
                pass
        for pipe in pipes:
            if fcntl.ioctl(pipe, termios.FIONREAD, b"\0\0\0\0") != b"\0\0\0\0":
                patience = time.monotonic() + DRAIN_SECONDS
                while any(fcntl.ioctl(pipe, termios.FIONREAD, b"\0\0\0\0")):
                    if time.monotonic() > patience:
                        break
                    time.sleep(0.00005)

    freshness = Freshness([sys.prefix, settings["workdir"]])
    try:
        entrypoint = enter(settings)
    except BaseException as error:
        next_batch(orders)
        if settings["ahead"]:  # it may have been mended since
            leave_stale()
        status, _, reason = failure(error)
        return leave(status or 1, b"", reason)
    job, pid, environ = settings["job"], os.getpid(), os.environ
    checked = not settings["ahead"]  # a worker started for a batch always serves it
    while True:
        freshness.note_imports()
        attempts, deadline = next_batch(orders)
        if not checked and freshness.is_stale():
            leave_stale()
        checked = False
        cpu, number, slot = time.process_time_ns(), 0, None
        for attempt in attempts:
            environ["SCHEDD_RUN_ID"] = str(attempt[0])
            if attempt[1] != number or attempt[2] != slot:
                _, number, slot, _ = attempt
                environ.update(SCHEDD_ATTEMPT=str(number), SCHEDD_SLOT=slot)
            status, result, reason = entrypoint.call(job, attempt)
            if os.getpid() != pid:
                os._exit(status)
            wait_until_output_is_read()
            last = attempt is attempts[-1] or time.monotonic() >= deadline
            before, cpu = cpu, time.process_time_ns()
            times = (time.time_ns() // 1000, (cpu - before) // 1000)
            kind = b"last" if last else b"next"
            report(b"%s\t%d\t%d\t%d\t%s\t%s\n" % (kind, status, *times, result, reason))
            if last:
                break
            # Only after "next" is written: past the deadline, the runner trusts what it has read.
            if time.monotonic() >= deadline:
                report(b"late\n")
                break
        ring()


def main(orders: BinaryIO) -> None:
    settings = marshal.load(orders)
    sys.argv[:] = [settings["entrypoint"], *(settings["args"] or ())]
    os.set_inheritable(CHANNEL, False)
    os.set_inheritable(REPORTS, False)
    os.set_blocking(REPORTS, False)
    (serve_warm if settings["warm"] else serve_once)(settings, orders)


if __name__ == "__main__":
    main(globals()["orders"])
