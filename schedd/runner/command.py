"""What to execute for a job, and who holds it at its gate until the slot."""

import os
import re
from functools import cache, lru_cache
from typing import Literal, NamedTuple

from schedd.runner.protocol import Spec

# A process finds these open: its channel (the gate, and a way back for a failure to start), and
# a spare that is a Python worker's report pipe, or for a shell its `cgroup.procs`.
CHANNEL, SPARE = 3, 4
NO_WORKDIR, NO_PROGRAM = "workdir", "program"  # what a shell writes to the channel

SYSTEM_SHELL = re.compile(r"((/usr)?/bin/)?(sh|dash|bash|ash)")
_KNOWN_SHELL = re.compile(
    rf"{SYSTEM_SHELL.pattern}( -[euf]+| -[euf]*o (pipefail|errexit|nounset))*"
)
# A path and plain words. Debian's dash would fork for it, which costs a quarter of the start;
# other shells would not. setsid(1) is left alone: in the shell's place it forks and returns.
_ONE_PROGRAM = re.compile(r"\.{0,2}/[\w./+-]+( +[\w./:=,@%+-]+)*\s*", re.ASCII)
# The one shell that can hand on an environment as it got it: bash and ash add to it.
_DASH = "/bin/dash"
# dash drops other names, and sets these itself. LD_ variables would take effect before the gate.
_KEPT_BY_DASH = re.compile(r"(?!LD_|(_|IFS|LINENO|OLDPWD|OPTIND|PPID|PWD)$)[A-Za-z_]\w*", re.ASCII)
# The braces keep a copy of the channel, which only a failed exec leaves open for the trap.
_EXEC_LIST = (
    f"unset PWD; trap 'echo {NO_PROGRAM} >&{CHANNEL}' EXIT; {{ exec \"$@\"; }} {CHANNEL}<&-"
)
# Each runs code before the gate, or changes what the gate's line does.
_SHELL_HOOKS = ("BASH", "ENV", "SHELLOPTS", "TMOUT", "OLDPWD", "LD_")
_PYTHON_HOOKS = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONWARNINGS", "LD_")
# Takes the current folder off the path, and then runs bootstrap/loader.py as the runner sends it.
_PYTHON_STUB = (
    "import sys,marshal;sys.path[:]=filter(None,sys.path);"
    f"orders=open({CHANNEL},'rb',closefd=False);exec(marshal.load(orders),dict(orders=orders))"
)


class Command(NamedTuple):
    argv: list[str]
    # "fork" is a copy of the runner, which executes the program once the gate opens.
    holder: Literal["shell", "python", "fork"]


def command_for(spec: Spec, *, join_cgroup: bool = False) -> Command:
    if "argv" in spec:
        if not _suits_dash(spec):
            return Command(spec["argv"], "fork")
        gate = _shell_gate(spec["workdir"], join_cgroup)
        return Command([_DASH, "-c", f"{gate}; {_EXEC_LIST}", "schedd", *spec["argv"]], "shell")
    if "entrypoint" in spec:
        argv = [spec["python"], "-c", _PYTHON_STUB, spec["job"]]
        too_early = "warm" not in spec and _sets_any(spec, _PYTHON_HOOKS)
        return Command(argv, "fork" if too_early else "python")
    shell = spec.get("shell", ["/bin/sh"])
    if _sets_any(spec, _SHELL_HOOKS):
        return Command([*shell, "-c", spec["script"]], "fork")
    return _in_shell(tuple(shell), spec["script"], spec["workdir"], join_cgroup)


@lru_cache(16)  # a queue asks for the same one for every run
def _in_shell(shell: tuple[str, ...], script: str, workdir: str, join_cgroup: bool) -> Command:
    if not _KNOWN_SHELL.fullmatch(" ".join(shell)):
        return Command([*shell, "-c", script], "fork")
    # On a line of its own, which the shell runs before it parses the next.
    gate = f"{_shell_gate(workdir, join_cgroup)}; exec {CHANNEL}<&-"
    if os.path.basename(shell[0]) == "bash":
        gate += "; SECONDS=0"
    if _ONE_PROGRAM.fullmatch(script) and "setsid" not in script:
        script = f"exec {script}"
    return Command([*shell, "-c", f"{gate}\n{script}"], "shell")


def _suits_dash(spec: Spec) -> bool:
    """Whether a list's program would start just as it does from a fork."""
    return (
        spec.get("is_loadable", False)  # dash would take any other file for a script
        and _has_dash()
        and _are_kept_by_dash(tuple(spec["env"]))
        and "%" not in spec["env"].get("PATH", "%")  # which begins an option there
    )


@cache
def _has_dash() -> bool:
    return os.access(_DASH, os.X_OK) and os.path.realpath(_DASH).endswith("/dash")


@lru_cache(16)
def _are_kept_by_dash(names: tuple[str, ...]) -> bool:
    return all(map(_KEPT_BY_DASH.fullmatch, names))


def _sets_any(spec: Spec, prefixes: tuple[str, ...]) -> bool:
    return _has_prefix(tuple(spec["env"]), prefixes)


@lru_cache(16)
def _has_prefix(names: tuple[str, ...], prefixes: tuple[str, ...]) -> bool:
    return any(name.startswith(prefixes) for name in names if name != "ENVIRONMENT")


def _shell_gate(workdir: str, join_cgroup: bool) -> str:
    folder = "'" + workdir.replace("'", "'\\''") + "'"
    steps = [
        f"read -r _ <&{CHANNEL} || exit",
        f"cd -P {folder} || {{ echo {NO_WORKDIR} >&{CHANNEL}; exit 126; }}",
        "unset OLDPWD",
    ]
    if join_cgroup:
        # The shell joins by itself, since that can take the kernel milliseconds.
        steps[:0] = [f"echo 0 >&{SPARE} || :", f"exec {SPARE}>&-"]
    return "; ".join(steps)
