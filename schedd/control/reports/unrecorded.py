"""What has become of runs since the daemon last wrote: the runners' journals know."""

from itertools import groupby
from pathlib import Path

from schedd.instance import Instance
from schedd.model import Run
from schedd.runner.journal import read_journal, socket_path
from schedd.runner.processes import is_alive
from schedd.runner.protocol import Ending


def follow_journals(instance: Instance, runs: list[Run]) -> None:
    """Give each run the state of its attempt. Whether to retry is for the next daemon to say."""

    def runner_of(run: Run) -> str:
        return run.runner or ""

    sockets = Path("/proc/net/unix").read_bytes()
    for runner, given in groupby(sorted(runs, key=runner_of), runner_of):
        # A run whose first process is gone has not ended until its runner says so. Connecting
        # to the runner would pass for a daemon, so we look for its socket instead.
        is_there = socket_path("", runner).encode() in sockets
        snapshot = read_journal(instance.runners, runner)
        starts = {live.start.run: live.start for live in snapshot.live}
        endings = {ending.run: ending for ending in snapshot.ended}
        for run in given:
            start, ending = starts.get(run.id), endings.get(run.id)
            if ending and ending.finished != run.finished:  # or it is an earlier attempt's
                _end(run, ending)
            elif start and snapshot.complete and (is_there or is_alive(start.pid, start.pid_start)):
                run.state, run.started, run.finished = "running", start.at, None
                run.exit_code = None
            elif run.state == "claimed" and run.trigger == "enqueue":
                pass  # it goes back in the queue
            elif start or run.state == "running" or not snapshot.complete:
                run.state, run.reason = "lost", "the machine went down, or the runner was killed"


def _end(run: Run, ending: Ending) -> None:
    if ending.outcome == "unstarted":
        return
    _, _, run.started, run.finished, run.exit_code, run.cpu, run.memory, run.result = ending[:8]
    if ending.outcome == "succeeded":
        run.state, run.reason = "succeeded", None
    elif run.reason is not None:
        run.state = "cancelled"
    else:
        run.state = "timed_out" if ending.outcome == "timed_out" else "failed"
        run.reason = ending.reason
