"""The reports that the daemon makes for users who cannot read the state themselves."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from schedd.control.access import Access
from schedd.instance import Instance
from schedd.system.files import can_read

if TYPE_CHECKING:
    from schedd.control.rights import Rights

P = ParamSpec("P")
R = TypeVar("R")

# Whom a report is being made for. None is someone who can read the state, and so may see it all.
viewer: ContextVar["Rights | None"] = ContextVar("viewer", default=None)


class Served(NamedTuple):
    function: Callable[..., Any]
    access: Access


REPORTS: dict[str, Served] = {}


def served(
    access: Access,
) -> Callable[[Callable[Concatenate[Instance, P], R]], Callable[Concatenate[Instance, P], R]]:
    """Register a report, and have it go through the daemon if the caller cannot read the state.

    It then runs with the daemon's rights, so no argument may name a file. With `Access.VIEWER`, it
    must take all that it shows from `open_view`, which keeps an operator to their jobs.
    """

    def register(
        function: Callable[Concatenate[Instance, P], R],
    ) -> Callable[Concatenate[Instance, P], R]:
        REPORTS[function.__name__] = Served(function, access)

        @functools.wraps(function)
        def call(instance: Instance, /, *args: P.args, **kwargs: P.kwargs) -> R:
            if rights := viewer.get():
                rights.require(access, f"use {function.__name__}")
            if can_read(instance.database):
                return function(instance, *args, **kwargs)
            from schedd.control.reports.remote import ask

            reply: R = ask(instance, function.__name__, args, kwargs)
            return reply

        return call

    return register
