"""The variables that tell a warm worker's run, and the programs that it starts, which run it is."""

from __future__ import annotations

from os import environb, fsencode, putenv, unsetenv

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .channel import Attempt, Flow

_VALUES_BEFORE_REUSE = 1000
_LONGEST_ENTRY = 4200  # a name and a path
_OWN_NAMES = (b"SCHEDD_RUN_ID", b"SCHEDD_ATTEMPT", b"SCHEDD_SLOT", b"SCHEDD_PREVIOUS_SLOT")
_FLOW_NAMES = (b"SCHEDD_FLOW_ID", b"SCHEDD_FLOW_DIR", b"SCHEDD_INPUTS")
NAMES = _OWN_NAMES + _FLOW_NAMES


class RunVariables:
    """Sets the variables for each run.

    The C library never frees a value that `putenv` was given. So after many values this switches to
    one reused buffer for each name. That takes ctypes, which is too slow to import for a first run.
    """

    def __init__(self) -> None:
        self._python: dict[bytes, bytes] = vars(environb)["_data"]
        self._count = 0
        self._libc: Any = None
        self._buffers: dict[bytes, Any] = {}
        self._id_field: Any = None
        self._run_id: Any = None  # the value's part of its buffer, while that is in the environment
        self._number, self._slot, self._previous_slot = 0, "", ""
        self._flow: Flow | None = None

    def forget(self) -> None:
        """Set all the variables next time, since something else may have changed them."""
        self._run_id, self._number = None, 0

    def set(self, attempt: Attempt) -> None:
        run, number, slot, _, previous_slot, flow = attempt[:6]
        if self._run_id is None:
            self._put(b"SCHEDD_RUN_ID", b"%d" % run)
        else:
            self._run_id.value = self._python[b"SCHEDD_RUN_ID"] = b"%d" % run
        if (
            number != self._number
            or slot != self._slot
            or previous_slot != self._previous_slot
            or flow != self._flow
        ):
            self._number, self._slot, self._previous_slot = number, slot, previous_slot
            self._put(b"SCHEDD_ATTEMPT", b"%d" % number)
            self._put(b"SCHEDD_SLOT", slot.encode())
            self._put(b"SCHEDD_PREVIOUS_SLOT", previous_slot.encode())
            if flow or self._flow:
                self._set_flow(flow)

    def _set_flow(self, flow: Flow | None) -> None:
        self._flow = flow
        for index, name in enumerate(_FLOW_NAMES):
            if flow:
                self._put(name, fsencode(flow[index]))
            else:
                self._python.pop(name, None)
                unsetenv(name)

    def _put(self, name: bytes, value: bytes) -> None:
        self._python[name] = value
        if self._libc:
            buffer = self._buffers[name]
            buffer.value = b"%s=%s" % (name, value)
            self._libc.putenv(buffer)
            if name == b"SCHEDD_RUN_ID":
                self._run_id = self._id_field
            return
        putenv(name, value)
        self._count += 1
        if self._count == _VALUES_BEFORE_REUSE:
            self._make_buffers()

    def _make_buffers(self) -> None:
        try:
            import ctypes

            libc = ctypes.PyDLL(None)
        except (ImportError, OSError):  # some builds lack it
            return
        # Never freed, since the environment is read until the process has gone.
        libc.malloc.restype = ctypes.POINTER(ctypes.c_char * _LONGEST_ENTRY)
        for name in NAMES:
            self._buffers[name] = libc.malloc(_LONGEST_ENTRY).contents
        offset = len("SCHEDD_RUN_ID=")
        field = ctypes.c_char * (_LONGEST_ENTRY - offset)
        self._id_field = field.from_buffer(self._buffers[b"SCHEDD_RUN_ID"], offset)
        self._libc = libc
