"""Making a job's process, held at its gate.

The runner itself never touches the job's folder or program, either of which may be on a mount
that hangs. The one exception is the system's own shell.
"""

import os
import resource
import signal
import socket
import warnings  # noqa: F401  (os.execvpe imports it, and the job's user may not be able to)
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import NamedTuple, NoReturn

from schedd.runner import sandbox
from schedd.runner.cgroups import Cgroup, limits_of
from schedd.runner.command import CHANNEL, Command, command_for
from schedd.runner.protocol import Attempt, Credentials, Spec
from schedd.system import kernel, keyring, processes

_USUAL_OPEN_FILES = 1024  # more would break programs that use select()
_SET_IN_A_FORK = frozenset(("io_priority", "open_files_max", "sandbox"))


class Child(NamedTuple):
    pid: int
    pid_start: int
    holder: str
    channel: socket.socket
    stdout: int
    stderr: int
    reports: int | None
    cgroup: Cgroup | None


def spawn(
    spec: Spec,
    attempt: Attempt,
    cgroup: Cgroup | None,
    result_path: str | None,
    template: int | None = None,
) -> Child:
    """Start a process that waits at its gate. Raises OSError or ValueError.

    A later failure is written to the channel, and the process exits with 126 or 127.
    Descriptors 0 to 5 must be in use, so that none of those made here has such a number.
    """
    env = {
        **spec["env"],
        "SCHEDD_RUN_ID": str(attempt.run),
        "SCHEDD_SLOT": attempt.slot,
        "SCHEDD_PREVIOUS_SLOT": attempt.previous_slot,
        "SCHEDD_ATTEMPT": str(attempt.number),
    }
    if result_path:
        env["SCHEDD_RESULT"] = result_path
    if attempt.flow and "warm" not in spec:  # a warm worker sets them for each run
        env["SCHEDD_FLOW_ID"], env["SCHEDD_FLOW_DIR"], env["SCHEDD_INPUTS"] = attempt.flow
    command = command_for(spec)
    channel, far_end = socket.socketpair()
    ours: list[int] = []  # the reading ends: stdout, stderr and perhaps reports
    theirs = [far_end.detach()]

    def for_child(descriptor: int) -> int:
        theirs.append(descriptor)
        return descriptor

    def pipe() -> int:
        reading, writing = output_pipe(spec)
        ours.append(reading)
        return for_child(writing)

    try:
        descriptors = [for_child(_stdin(spec, attempt)), pipe(), pipe(), theirs[0]]
        if "entrypoint" in spec:
            descriptors.append(pipe())
        if template is not None:
            descriptors.append(template)
        procs = for_child(cgroup.open_procs()) if cgroup else None
        if command.holder == "shell" and command.argv[0].startswith("/") and not _needs_fork(spec):
            if procs is not None:
                descriptors.append(procs)
                command = command_for(spec, join_cgroup=True)
            pid = _spawn_shell(command.argv, env, descriptors, spec["umask"])
            pid_start = processes.start_time(pid) or 0
            with suppress(ProcessLookupError):
                _set_limits(pid, pid_start)
        else:
            # Whatever a fork works out for itself costs it a copy of each page that it touches.
            resets = _signal_resets()
            candidates = _candidate_paths(command.argv[0], env.get("PATH", os.defpath))
            if (pid := os.fork()) == 0:
                _become_job(spec, attempt, command, env, descriptors, procs, resets, candidates)
            pid_start = processes.start_time(pid) or 0
    except BaseException:
        channel.close()
        theirs += ours
        raise
    finally:
        for descriptor in theirs:
            os.close(descriptor)
    reports = ours[2] if "entrypoint" in spec else None
    return Child(pid, pid_start, command.holder, channel, ours[0], ours[1], reports, cgroup)


def output_pipe(spec: Spec) -> tuple[int, int]:
    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    if "credentials" in spec:  # or `echo >/dev/stderr` would be denied
        with suppress(PermissionError):
            os.fchown(writing, *spec["credentials"][:2])
    return reading, writing


def _stdin(spec: Spec, attempt: Attempt) -> int:
    """Open the job's input as a file in memory, so that the runner never waits for it to read."""
    has_data = attempt.data is not None and "entrypoint" not in spec
    text = f"{attempt.data}\n" if has_data else spec.get("stdin")
    if text is None:
        return os.open(os.devnull, os.O_RDONLY)
    data, written = text.encode(), 0
    descriptor = kernel.memfd_create(b"stdin")
    try:
        while written < len(data):
            written += os.pwrite(descriptor, data[written:], written)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def without_waiting(spec: Spec) -> Spec:
    """The spec for a start that is due now. A list that needs a fork anyway then skips dash."""
    return {**spec, "is_loadable": False} if "is_loadable" in spec and _needs_fork(spec) else spec


def _needs_fork(spec: Spec) -> bool:
    return bool(
        _changes_user(spec.get("credentials"))
        or spec.get("nice")
        or limits_of(spec)
        or not (_SET_IN_A_FORK.isdisjoint(spec) and _can_spawn_a_session())
    )


@cache
def _can_spawn_a_session() -> bool:
    """Whether `posix_spawn` has `setsid`. Builds for an old C library, as conda's are, lack it."""
    try:
        with suppress(TypeError):  # from the mask, which is read next: no process is made
            os.posix_spawn("", ["none"], {}, setsid=True, setsigmask=[""])  # type: ignore[list-item]
    except NotImplementedError:
        return False
    return True


def _changes_user(credentials: Credentials | None) -> bool:
    if credentials is None:
        return False
    uid, gid, groups = credentials
    return (uid, gid, {gid, *groups}) != (os.getuid(), os.getgid(), {gid, *os.getgroups()})


def become_user(credentials: Credentials | None) -> None:
    if credentials and _changes_user(credentials):
        uid, gid, groups = credentials
        os.setgroups(groups)
        os.setgid(gid)
        os.setuid(uid)
        keyring.link_user_keys()


def _spawn_shell(argv: list[str], env: dict[str, str], descriptors: list[int], umask: int) -> int:
    """Start a shell with `posix_spawn`, which costs a fraction of a fork."""
    own_umask = os.umask(umask)
    try:
        return os.posix_spawn(
            argv[0],
            argv,
            env,
            file_actions=[(os.POSIX_SPAWN_DUP2, fd, n) for n, fd in enumerate(descriptors)],
            setsid=True,
            setsigmask=(),
            setsigdef=_ignored_signals(),
        )
    finally:
        os.umask(own_umask)


@cache
def _ignored_signals() -> list[int]:
    """The signals that the runner ignores, which a job would inherit."""
    return [n for n in signal.valid_signals() if signal.getsignal(n) == signal.SIG_IGN]


@cache
def _signal_resets() -> list[Callable[[], int]]:
    """Calls into the C library, since the enums of `signal` cost a fork many copied pages."""
    return kernel.signal_resets(_ignored_signals())


def _set_limits(pid: int, pid_start: int) -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (min(_USUAL_OPEN_FILES, hard), hard))
    processes.mark(pid, pid_start)


def _enter_sandbox(spec: Spec, attempt: Attempt) -> None:
    become = partial(become_user, spec.get("credentials"))
    sandbox.enter(spec["sandbox"], become, *sandbox.spool_paths(spec, attempt))
    if os.path.samestat(os.fstat(0), os.stat(os.devnull)):
        # Through the one that was opened outside, root could change the device's mode.
        os.dup2(inside := os.open(os.devnull, os.O_RDONLY), 0)
        os.close(inside)


@lru_cache(16)
def _candidate_paths(program: str, search_path: str) -> list[str]:
    folders = [""] if "/" in program else search_path.split(":")
    return [os.path.join(folder, program) for folder in folders]


def _execute(argv: list[str], env: dict[str, str], candidates: list[str]) -> NoReturn:
    """Execute the program. `os.execvpe` is half a millisecond slower, so it only finds errors."""
    for path in candidates:
        if os.access(path, os.X_OK):
            try:  # noqa: SIM105  (`suppress` would cost a tenth of that)
                os.execve(path, argv, env)
            except OSError:
                pass
    os.execvpe(argv[0], argv, env)


def _become_job(
    spec: Spec,
    attempt: Attempt,
    command: Command,
    env: dict[str, str],
    descriptors: list[int],
    procs: int | None,
    signal_resets: list[Callable[[], int]],
    candidates: list[str],
) -> NoReturn:
    step, status, channel = "start", 126, descriptors[CHANNEL]
    try:
        os.setsid()
        for number, descriptor in enumerate(descriptors):
            os.dup2(descriptor, number)
        channel, last = CHANNEL, len(descriptors)
        if procs is not None:
            os.dup2(procs, last, inheritable=False)
        # At once: while this copy holds the runner's ends, nobody sees them close.
        os.closerange(last + (procs is not None), processes.own_descriptor_bound())
        if procs is not None:
            step = "join its cgroup"
            os.write(last, b"0")
        _set_limits(os.getpid(), processes.start_time(os.getpid()) or 0)
        os.umask(spec["umask"])
        if nice := spec.get("nice"):
            step = f"set nice to {nice}"
            os.setpriority(os.PRIO_PROCESS, 0, nice)
        if io_priority := spec.get("io_priority"):
            step = f"set io_priority to {io_priority}"
            kernel.set_io_priority(io_priority)
        if open_files := spec.get("open_files_max"):
            # Raised while that is allowed, and lowered only once the sandbox has had its use.
            hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            step = f"raise open_files_max from {hard} to {open_files}"
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(hard, open_files),) * 2)
        if "sandbox" in spec:
            step = "set up the sandbox"
            _enter_sandbox(spec, attempt)
        elif credentials := spec.get("credentials"):
            step = "become user {}, group {}".format(*credentials)
            become_user(credentials)
        if open_files:
            resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, open_files))
        for reset in signal_resets:
            reset()
        if command.holder == "fork" and not os.read(CHANNEL, 1):
            os._exit(0)
        if command.holder == "fork" or "warm" in spec:
            step = f"enter workdir {spec['workdir']}"
            os.chdir(spec["workdir"])
        if command.holder == "fork" and "entrypoint" not in spec:
            os.set_inheritable(CHANNEL, False)
        step = f"run {command.argv[0]}"
        try:
            _execute(command.argv, env, candidates)
        except FileNotFoundError:
            status = 127
            raise
    except BaseException as error:
        cause = getattr(error, "strerror", None) or error
        os.write(channel, os.fsencode(f"cannot {step}: {cause}"))
    finally:
        os._exit(status)
