"""Trying a job's sandbox for `check`, in a process that runs nothing of the job's."""

import os
import signal
from functools import partial

from schedd.runner import sandbox
from schedd.runner.protocol import Sandbox
from schedd.runner.sandbox_view import SandboxError
from schedd.runner.spawn import become_user
from schedd.system.helpers import LIMIT


def problem(
    wanted: Sandbox, credentials: tuple[int, int, list[int]] | None, path: str
) -> str | None:
    """Why the sandbox cannot be set up, or that it hides `path`, which exists outside."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_REAL, LIMIT)
            os.write(writing, os.fsencode(_try(wanted, credentials, path)))
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        answer = os.fsdecode(pipe.read())
    if os.waitpid(child, 0)[1]:
        return "runs may hang, as setting it up did not end in time"
    return answer or None


def _try(wanted: Sandbox, credentials: tuple[int, int, list[int]] | None, path: str) -> str:
    try:
        sandbox.enter(wanted, partial(become_user, credentials), [], [])
    except (SandboxError, OSError) as error:
        return f"runs will fail, as it cannot be set up: {error}"
    if os.path.exists(path):
        return ""
    return f"it hides {path} from the job. Move that, or make its folder the workdir"
