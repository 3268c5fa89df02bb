"""Trying a job's sandbox for `check`, in a process that runs nothing of the job's."""

import os
import signal
from collections.abc import Callable
from functools import partial

from schedd.launch.event_checks import folder_of
from schedd.runner import sandbox
from schedd.runner.protocol import Credentials, Sandbox
from schedd.runner.sandbox_view import SandboxError
from schedd.runner.spawn import become_user
from schedd.system.helpers import LIMIT


def problem(wanted: Sandbox, credentials: Credentials | None, path: str) -> str | None:
    """Why the sandbox cannot be set up, or that it hides `path`, which exists outside."""
    if_hidden = f"it hides {path} from the job. Move that, or make its folder the workdir"
    return _try_in_a_fork(wanted, credentials, partial(os.path.exists, path), if_hidden)


def watch_problem(wanted: Sandbox, credentials: Credentials | None, pattern: str) -> str | None:
    """As `problem`, for a watched folder. The sandbox may have an empty one in its place."""
    folder = folder_of(pattern)
    try:
        outside = os.stat(folder)
    except OSError:
        return None  # the check of `watch` itself reports this

    def is_shown() -> bool:
        return os.path.exists(folder) and os.path.samestat(os.stat(folder), outside)

    if_hidden = f"it hides the watched folder {folder} from the job. Add that to writable"
    return _try_in_a_fork(wanted, credentials, is_shown, if_hidden)


def _try_in_a_fork(
    wanted: Sandbox, credentials: Credentials | None, is_shown: Callable[[], bool], if_hidden: str
) -> str | None:
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_REAL, LIMIT)
            answer = _enter(wanted, credentials) or ("" if is_shown() else if_hidden)
            os.write(writing, os.fsencode(answer))
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        answer = os.fsdecode(pipe.read())
    if os.waitpid(child, 0)[1]:
        return "runs may hang, as setting it up did not end in time"
    return answer or None


def _enter(wanted: Sandbox, credentials: Credentials | None) -> str | None:
    try:
        sandbox.enter(wanted, partial(become_user, credentials), [], [])
    except (SandboxError, OSError) as error:
        return f"runs will fail, as it cannot be set up: {error}"
    return None
