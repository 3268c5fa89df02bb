"""Preparing a launch for a command, which has no loop and can wait for the time limit."""

import os
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

from schedd.config.job import Job
from schedd.instance import Instance
from schedd.launch import spec
from schedd.launch.accounts import Account
from schedd.launch.resolver import Resolver, Steps, time_limit
from schedd.runner.protocol import Spec
from schedd.system import sockets
from schedd.system.helpers import LIMIT, Call, GivenUp, Helpers

T = TypeVar("T")


class Preparer:
    """Resolves jobs, as a context manager. It raises ScheddError, also after a time limit."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._resolver = Resolver(instance, self._variables_to_pass)
        self._helpers = Helpers()
        self._timed_out: dict[str, GivenUp] = {}  # by lane
        self._answers: dict[object, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._helpers.close()
        self._resolver.close()

    @cached_property
    def daemon_variables(self) -> dict[str, str] | None:
        """The daemon's environment, if one is running and this user may see them."""
        try:
            with sockets.connect(self._instance.socket, timeout=LIMIT) as connection:
                if sockets.peer_uid(connection) != os.lstat(self._instance.state).st_uid:
                    return None  # a link could lead to another user's process
                block = Path(f"/proc/{sockets.peer_pid(connection)}/environ").read_bytes()
        except OSError:
            return None
        pairs = (os.fsdecode(entry).partition("=") for entry in block.split(b"\0"))
        return {name: value for name, _, value in pairs}

    def _variables_to_pass(self) -> Mapping[str, str]:
        """What `pass_env` draws on: the daemon's environment, or what it would be if run here."""
        state = self._instance.state
        is_own = not os.path.lexists(state) or os.lstat(state).st_uid == os.geteuid()
        return self.daemon_variables or (os.environ if is_own else {})

    def account(self, user: str | None, group: str | None, seconds: float = LIMIT) -> Account:
        return self._finish(self._resolver.account(user, group), seconds)

    def spec(self, job: Job, account: Account) -> Spec:
        found = self._finish(self._resolver.resolve(job, account), time_limit(job))
        return spec.build(job, self._instance, account, found)

    def which(
        self, what: str, name: str, search_path: str, workdir: str, account: Account
    ) -> str | None:
        steps = self._resolver.which(what, name, search_path, workdir, account)
        return self._finish(steps, LIMIT)

    def call(self, what: str, path: str, function: Callable[..., T], *arguments: object) -> T:
        """Call a function that touches `path`: in a helper, if its mount might never answer.

        Jobs share most of their paths, so the same call is made only once.
        """
        if (key := (function, repr(arguments))) not in self._answers and (
            mount := self._resolver.mounts.unsafe_mount(path)
        ):
            self._answers[key] = self._wait(
                Call(function, arguments, f"{what} {path}", mount), LIMIT
            )
        return self.once(function, *arguments)

    def once(self, function: Callable[..., T], *arguments: object) -> T:
        """Call a function here, unless the same call has been made before."""
        if (key := (function, repr(arguments))) not in self._answers:
            self._answers[key] = function(*arguments)
        value: T = self._answers[key]
        return value

    def _wait(self, call: Call, seconds: float) -> Any:
        """Make a call in a helper, unless an earlier one on the same mount has timed out."""
        if earlier := self._timed_out.get(call.lane):
            raise GivenUp(f"{call.what} was not tried, since {earlier}")
        try:
            return self._helpers.wait(call, seconds)
        except GivenUp as error:
            self._timed_out[call.lane] = error
            raise

    def _finish(self, steps: Steps[T], seconds: float) -> T:
        try:
            call = next(steps)
            while True:
                call = steps.send(self._wait(call, seconds))
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
