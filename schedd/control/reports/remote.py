"""Getting reports from the daemon, for a user who cannot read the state."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from schedd.control.connection import Connection, daemon_down
from schedd.control.session import Session
from schedd.errors import DaemonDown, NoAnswer
from schedd.instance import Instance
from schedd.system.coroutines import finish


class _Reading(Connection):
    """A connection that the daemon has handed to a process which serves reports."""

    def __init__(self, instance: Instance) -> None:
        super().__init__(instance)
        with ExitStack() as on_failure:
            on_failure.push(self)
            self.request("read")
            on_failure.pop_all()


class _ReadingSession(Session):
    connection_class = _Reading


_kept: dict[Instance, Session] = {}


def keep_session(instance: Instance) -> None:
    """From now on, ask on one connection and wait out a restart. It is for a single thread."""
    _kept.setdefault(instance, _ReadingSession(instance))


def ask(instance: Instance, report: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    given = {
        name: list(it) if isinstance(it, set | frozenset) else it for name, it in kwargs.items()
    }
    with ExitStack() as stack:
        session = _kept.get(instance) or stack.enter_context(_ReadingSession(instance, patience=0))
        try:
            return finish(session.exchange(lambda it: it.ask(report, args=args, kwargs=given)))
        except DaemonDown as error:
            is_silent = isinstance(error, NoAnswer)
            cause = f"The daemon of {instance.label} does not answer." if is_silent else ""
            raise DaemonDown(
                f"{cause or daemon_down(instance)}\nWithout it, only root and the daemon's user "
                "can read the jobs, their history and their logs."
            ) from None
