"""The `schedd` command, rigged so that the daemon or its runner kills itself at one step.

    python crashing.py STEP MARKER WHO daemon

WHO is "daemon", "runner" or "both". It happens once, and MARKER is created just before. The real
functions are only wrapped. A runner loads this file too, so it needs no more than they do.
The daemon's steps are those of the job that $CRASHING_JOB names, or of "job".
"""

import os
import pkgutil
import signal
import sys
from contextlib import suppress

JOB = os.environ.get("CRASHING_JOB", "job")


def stored(state):
    """For a method of something with a store: whether the job's run has this state in it."""

    def test(owner, *_):
        store = getattr(owner, "_store", owner)
        return store.select("job = ? AND state = ?", JOB, state)

    return test


def always(*_):
    return True


def is_running(server):
    return server._host.running and not server._starts


COMMIT = "schedd.store.runs:RunStore.commit"
FLUSH = "schedd.daemon.runners:Runners.flush"
JOURNAL = "schedd.runner.journal:Journal"

DAEMON_STEPS = {
    "claim written": ("before", COMMIT, stored("claimed")),
    "claim committed": ("after", COMMIT, stored("claimed")),
    "launch sent": ("after", FLUSH, stored("claimed")),
    "start heard": ("before", COMMIT, stored("running")),
    "start committed": ("after", COMMIT, stored("running")),
    "result heard": ("before", "schedd.engine.outcomes:ended", lambda _, results: results),
    "result written": ("before", COMMIT, stored("succeeded")),
    "result committed": ("after", COMMIT, stored("succeeded")),
    "result acknowledged": ("after", FLUSH, stored("succeeded")),
}
RUNNER_STEPS = {
    "launch heard": ("before", "schedd.runner.gates:Gates.add", always),
    "process armed": ("after", "schedd.runner.gates:Gates._arm", always),
    "slot reached": ("before", f"{JOURNAL}.opening", always),
    "opening journalled": ("after", f"{JOURNAL}.opening", always),
    "gate opened": ("after", "schedd.runner.execution:Execution.open", always),
    "start reported": ("after", "schedd.runner.server:Server._report", is_running),
    "process reaped": ("before", f"{JOURNAL}.ended", always),
    "result journalled": ("after", f"{JOURNAL}.ended", always),
    "acknowledgement heard": ("before", f"{JOURNAL}.stored", lambda _, runs: runs),
    "result forgotten": ("after", f"{JOURNAL}.stored", lambda _, runs: runs),
}


def rig(step, marker, companions=()):
    when, target, applies = (DAEMON_STEPS | RUNNER_STEPS)[step]
    module, _, path = target.partition(":")
    owner_name, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{owner_name}")
    real = getattr(owner, name)

    def perhaps_die(now, arguments):
        if now == when and applies(*arguments):
            with suppress(FileExistsError):
                os.close(os.open(marker, os.O_CREAT | os.O_EXCL))
                for pid in (*companions, os.getpid()):
                    os.kill(pid, signal.SIGKILL)

    def wrapped(*arguments, **options):
        perhaps_die("before", arguments)
        result = real(*arguments, **options)
        perhaps_die("after", arguments)
        return result

    setattr(owner, name, wrapped)


def rig_runners(step, marker, companions):
    from schedd.system import scope

    real = scope.python_command

    def python_command(*arguments):
        command = real(*arguments)
        code = command.index("-c") + 1
        command[code] = (
            "import sys, runpy; sys.path.append(sys.argv[1]); "
            f"runpy.run_path({__file__!r})['rig']{(step, marker, companions)!r}; {command[code]}"
        )
        return command

    scope.python_command = python_command


if __name__ == "__main__":
    from schedd.cli import main

    step, marker, who = sys.argv[1:4]
    del sys.argv[1:4]
    if who == "daemon":
        rig(step, marker)
    else:
        rig_runners(step, marker, [os.getpid()] if who == "both" else [])
    main()
