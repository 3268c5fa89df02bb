"""Putting a job's process in its sandbox, before its gate.

No other process takes part. So the job is still the runner's own child, with its own exit status.
"""

import os
from collections.abc import Callable

from schedd.runner.protocol import Attempt, Sandbox, Spec
from schedd.runner.sandbox_view import SandboxError, View, explained
from schedd.system import confinement as kernel

# These let root treat files as it does outside. None of them passes a read-only mount.
_ROOT_KEEPS = {kernel.CHOWN, kernel.DAC_OVERRIDE, kernel.FOWNER}
_FOR_SETTING_UP = {kernel.SYS_ADMIN, kernel.SETPCAP, kernel.NET_ADMIN}


def enter(
    sandbox: Sandbox,
    become_user: Callable[[], None],
    readable: list[str],
    writable: list[str],
) -> None:
    """Confine this process, and give it these paths of the spool. Raises SandboxError.

    It becomes the job's user first, so that it can bring in no path which is closed to that user.
    """
    if not kernel.landlock_version():
        raise SandboxError("it needs Linux 5.19 or later, with Landlock enabled and allowed")
    is_privileged = kernel.SYS_ADMIN in kernel.capabilities()
    if os.geteuid() == 0 and not is_privileged:
        raise SandboxError("schedd runs as root without CAP_SYS_ADMIN, as in most containers")
    kernel.keep_capabilities()
    become_user()
    own = "" if is_privileged else " (this host may not let ordinary users have namespaces)"
    with explained(f"namespaces of its own{own}"):
        if not is_privileged:
            kernel.enter_user_namespace()
        held = kernel.capabilities()
        kept = held & _ROOT_KEEPS if os.getuid() == 0 else set()
        kernel.set_capabilities(kept | held & _FOR_SETTING_UP)
        kernel.unshare(kernel.MOUNTS | kernel.IPC | (0 if sandbox["network"] else kernel.NETWORK))
        kernel.stop_propagation()
    if not sandbox["network"]:
        with explained("loopback"):
            kernel.raise_loopback()
    View(sandbox, readable, writable).build()
    with explained("dropping privileges"):
        os.chdir("/")
        kernel.drop_privileges(kept)
        kernel.enter_landlock()


def spool_paths(spec: Spec, attempt: Attempt) -> tuple[list[str], list[str]]:
    """The paths that the attempt's process may read, and those that it may write to."""
    readable, writable = [], [spec["results"]] if "results" in spec else []
    if attempt.flow:
        _, scratch, inputs = attempt.flow
        readable.append(os.path.dirname(inputs))  # the file itself is replaced for a retry
        writable.append(scratch)
    return readable, writable


def for_one_flow(spec: Spec, attempts: list[Attempt]) -> tuple[Spec, list[Attempt]]:
    """A sandbox holds the files of one flow, so a worker or a template serves only that flow.

    Returns a spec whose digest says so, and the attempts that can share the first one's process.
    """
    scratch = _scratch_of(attempts[0])
    spec = spec.copy()
    for key in ("warm", "forks"):
        if key in spec:
            spec[key] = f"{spec[key].partition(' ')[0]} {scratch}"
    return spec, [attempt for attempt in attempts if _scratch_of(attempt) == scratch]


def _scratch_of(attempt: Attempt) -> str:
    return attempt.flow[1] if attempt.flow else ""
