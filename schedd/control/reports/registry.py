"""The reports that the daemon makes for users who cannot read the state themselves."""

from collections.abc import Callable
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from schedd.control.access import Access
from schedd.instance import Instance

P = ParamSpec("P")
R = TypeVar("R")


class Served(NamedTuple):
    function: Callable[..., Any]
    access: Access


REPORTS: dict[str, Served] = {}


def served(
    access: Access,
) -> Callable[[Callable[Concatenate[Instance, P], R]], Callable[Concatenate[Instance, P], R]]:
    """Register a report. It runs with the daemon's rights, so no argument may name a file."""

    def register(
        function: Callable[Concatenate[Instance, P], R],
    ) -> Callable[Concatenate[Instance, P], R]:
        REPORTS[function.__name__] = Served(function, access)
        return function

    return register
