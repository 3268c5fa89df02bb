"""The registry of control operations, and what their handlers are given.

An operation is one function under `@operation`. Its name is the request's `op`, its keyword-only
parameters are the arguments, and what it returns is the reply. From that one definition it can be
reached through the socket, with the daemon down if it says so, and in the web API by its routes.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import (
    Any,
    Concatenate,
    NamedTuple,
    ParamSpec,
    Protocol,
    TypeVar,
    get_args,
    overload,
)

from schedd.config.job import Job
from schedd.control.access import Access
from schedd.control.parameters import Parameters
from schedd.control.rights import Rights
from schedd.engine.api import Allocation, Engine
from schedd.store.audit import Entry
from schedd.store.runs import RunStore

P = ParamSpec("P")
R = TypeVar("R")

# A handler that takes long is a generator. What it has changed is committed at each `yield`, which
# gives None to go on at once, or the monotonic time up to which it waits for something to change.
Steps = Generator[float | None, None, R]


class Caller(Protocol):
    """The sender of a request. It lasts as long as their connection."""

    uid: int
    is_owner: bool  # root or the daemon's user
    rights: Rights
    by: str  # the person, as the history and the audit record name them
    via: str  # "command", "sudo", "web" or "client"
    is_gone: bool
    batch: str  # the name under which parts of an enqueue are put aside; never used again
    on_leave: Callable[[], None] | None  # drops those parts, after a refusal too
    outcome: object  # the reply to send if the disk fails after the next commit


def sender_of(caller: Caller, client: str) -> str:
    """The name that a client's receipts are stored under, so that no other user can match it."""
    return f"{caller.uid}:{client}"


class Context(Protocol):
    """What every handler works on, with or without a daemon."""

    @property
    def engine(self) -> Engine: ...
    @property
    def store(self) -> RunStore: ...
    def record(self, entry: Entry) -> None: ...
    def all_jobs(self) -> list[str]: ...
    def require_job(self, name: str) -> None:
        """Read the job's file if it has changed. Raises NotFound, or Conflict if it is broken."""


class _Holds(Protocol):
    def refresh(self) -> None: ...
    def allocation_of(self, pid: int) -> Allocation | None: ...


class _Cluster(Protocol):
    @property
    def membership(self) -> Any: ...
    def require_options(self, job: str) -> None: ...
    def equal_of(self, run: int) -> Steps[int | None]: ...
    def obstacle_to(self, pid: int, job: Job) -> Steps[str | None]: ...


class DaemonContext(Context, Protocol):
    """What a handler that needs the daemon has besides."""

    is_unpacking: bool  # whether accepted parts of a batch may still have to become runs
    just_closed: set[int]  # the runs and flows that have ended since the last turn

    @property
    def holds(self) -> _Holds: ...
    @property
    def cluster(self) -> _Cluster | None: ...
    def may_enqueue(self, uid: int, name: str) -> Steps[bool]: ...


class Route(NamedTuple):
    """An operation as a POST of the web API, which passes on only the arguments named here."""

    name: str
    path: str  # with arguments in braces
    summary: str
    body: Sequence[str] = ()
    present: Callable[[Any], Mapping[str, object]] | None = None  # the API's form of the reply


class Operation(NamedTuple):
    name: str
    handler: Callable[..., Any]
    parameters: Parameters
    reply: Any  # its type
    access: Access
    is_action: bool
    works_offline: bool
    is_repeatable: bool
    works_while_starting: bool
    routes: Sequence[Route]


OPERATIONS: dict[str, Operation] = {}


class _Register(Protocol):
    """Types the result as `Connection.call` sees it: the arguments, and the reply."""

    @overload
    def __call__(
        self, handler: Callable[Concatenate[Any, Caller, P], Steps[R]], /
    ) -> Callable[P, R]: ...
    @overload
    def __call__(self, handler: Callable[Concatenate[Any, Caller, P], R], /) -> Callable[P, R]: ...


def operation(
    *routes: Route,
    access: Access = Access.OWNER,
    is_action: bool = True,
    works_offline: bool = False,
    is_repeatable: bool = True,
    works_while_starting: bool = False,
    alias: str | None = None,
) -> _Register:
    """Register a handler. Its name then stands for the operation, as `Connection.call` takes it.

    `is_action` is false for one that only looks, which the audit record leaves out.
    `is_repeatable` is false if a request that got no reply must not be carried out again offline.
    `alias` is a second name, for requests that a released daemon must refuse.
    """

    def register(handler: Callable[..., Any], /) -> Any:
        name, parameters = handler.__name__, Parameters.of(handler)
        reply = handler.__annotations__["return"]
        if getattr(reply, "__origin__", None) is Generator:
            reply = get_args(reply)[2]
        defined = Operation(
            name=name,
            handler=handler,
            parameters=parameters,
            reply=reply,
            access=access,
            is_action=is_action,
            works_offline=works_offline,
            is_repeatable=is_repeatable,
            works_while_starting=works_while_starting,
            routes=routes,
        )
        OPERATIONS.update(dict.fromkeys(filter(None, (name, alias)), defined))
        return name

    return register
