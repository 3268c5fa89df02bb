"""The table of web operations, and the parameters that several of them share."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeVar

from schedd.control.access import Access
from schedd.control.parameters import About, Parameters

F = TypeVar("F", bound=Callable[..., object])

JOBS_A_PAGE = 50

NAME = About(pattern=r"^[^/\x00.][^/\x00]*(/[^/\x00.][^/\x00]*)*$")
JobName = Annotated[str, NAME]
Match = Annotated[str, About("Only jobs whose names hold this text.")]
Offset = Annotated[int, About("How many jobs to pass over.", minimum=0, maximum=10**6)]
Limit = Annotated[int, About("The most to give.", minimum=1, maximum=1000)]


class WebOperation(NamedTuple):
    summary: str
    path: str  # in the API; empty if only the pages use it
    parameters: Parameters
    reply: Any  # its type
    carry_out: Callable[..., object]  # takes the instance, and the arguments by name
    is_control: bool
    access: Access = Access.VIEWER


OPERATIONS: dict[str, WebOperation] = {}


def operation(
    path: str = "", *, is_control: bool = False, access: Access = Access.VIEWER
) -> Callable[[F], F]:
    """Register a function. The first line of its docstring is the summary in the API.

    It runs with the rights of whoever is logged in, as `Users.act_as` describes. One that takes
    any other way to the state must have `Access.OWNER`.
    """

    def register(function: F) -> F:
        summary = (function.__doc__ or "").partition("\n")[0].removesuffix(".")
        reply = function.__annotations__["return"]
        OPERATIONS[function.__name__] = WebOperation(
            summary, path, Parameters.of(function), reply, function, is_control, access
        )
        return function

    return register
