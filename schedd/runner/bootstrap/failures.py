"""An exception that left the job's code, as a traceback in its log and a reason in its record."""

from __future__ import annotations

import sys

from .channel import SNOOZE, SNOOZED, as_field

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType

    from .channel import Exit


def exit_of(error: BaseException) -> Exit:
    kind = type(error)
    name = kind.__qualname__
    if kind.__module__ != "builtins":
        name = f"{kind.__module__}.{name}"
    reason = name
    try:
        if any(f"{base.__module__}.{base.__qualname__}" == SNOOZE for base in kind.__mro__):
            return 1, b"", SNOOZED + b"%r" % float(error.seconds)  # type: ignore[attr-defined]
        if not isinstance(error, SystemExit):
            reason = _summary(error)
            sys.excepthook(kind, error, _jobs_frames(error))
        elif error.code is None or isinstance(error.code, int):
            return (error.code & 255 or 1) if error.code else 0, b"", b""
        else:
            name, reason = "" if kind is SystemExit else name, str(error.code)
            print(reason, file=sys.stderr)
    except BaseException:  # the job's hook, stream or __str__ is broken too
        pass
    return 1, b"", as_field(name[:200].replace("\t", " ")) + b"\t" + as_field(reason)


def _summary(error: BaseException) -> str:
    import traceback

    lines = traceback.format_exception_only(type(error), error)
    while lines[0].startswith(" "):  # where a SyntaxError is
        del lines[0]
    return "".join(lines)


def _jobs_frames(error: BaseException) -> TracebackType | None:
    """Take schedd's own frames out of the traceback."""
    entries, entry = [], error.__traceback__
    while entry:
        if entry.tb_frame.f_builtins is not sys._getframe().f_builtins:
            entries.append(entry)
        entry = entry.tb_next
    for earlier in reversed(entries):
        earlier.tb_next, entry = entry, earlier
    error.__traceback__ = entry
    return entry
