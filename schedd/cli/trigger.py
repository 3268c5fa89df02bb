"""schedd trigger"""

import shlex
import sys
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import click

from schedd.cli.choosing import PerJob, choose
from schedd.cli.common import jobs_argument, json_option, print_json
from schedd.cli.following import FLOW_POLL_SECONDS, FlowWatch, flow_status, wait_for_flow
from schedd.cli.outcome import INTERRUPTED, exit_status, note, open_session, pruned, result_line
from schedd.control.client import queue
from schedd.control.session import Session
from schedd.system.coroutines import finish
from schedd.text import printable

if TYPE_CHECKING:
    from schedd.control.replies import FlowResult

_RUN_POLL_SECONDS = 0.05
_QUIET_SECONDS = 2


@click.command("trigger")
@jobs_argument(required=True)
@click.option("--slot", metavar="TIME", help="Run it as of this past slot, or a date with one.")
@click.option("--data", metavar="JSON", help="The run's data.")
@click.option("--wait", is_flag=True, help="Show its output, and exit with its status.")
@click.option("--wait-flow", is_flag=True, help="Also wait for all the jobs that follow it.")
@json_option
def trigger_command(
    jobs: tuple[str, ...],
    slot: str | None,
    data: str | None,
    wait: bool,
    wait_flow: bool,
    as_json: bool,
) -> None:
    """Have the daemon run a job now, and print the run's id.

    The run is recorded and retried like any other. It waits for the job's concurrency and lock,
    but not for a pause. For a file of steps, --wait shows the steps as they end. With --json, the
    record of the run or the flow is printed in place of all that. Several jobs start together,
    and --wait then shows how each has ended.

    \b
    Examples:
      schedd trigger backup --wait
      schedd trigger etl --slot "last tuesday" --wait
      schedd trigger 'sync@*'
    """
    if data is not None:
        from schedd.config.data import check_data

        check_data(data)
    with open_session() as session:
        chosen = choose(session.instance, jobs)
        job = chosen.names[0]

        def ask(name: str = job) -> int:
            return finish(queue.trigger(session, name, slot, data))

        if chosen.is_several:
            sys.exit(_trigger_several(session, chosen.names, ask, wait, wait_flow, as_json))
        if not (wait or wait_flow):
            run_id = ask()
            print_json({"id": run_id} if as_json else run_id)
            return
        watch = _RunWatch(session, job, ask, wait_flow)
        try:
            run = watch.quietly() if as_json else watch.streaming()
            flow = watch.flow(is_quiet=as_json) if wait_flow else None
        except KeyboardInterrupt:
            if watch.id:
                cancel = f"schedd {session.instance.options}cancel {watch.id}"
                note(f"{'flow' if wait_flow else 'run'} {watch.id} goes on. To stop it: {cancel}")
            sys.exit(INTERRUPTED)
    if as_json:
        print_json(flow or run)
    elif (flow or run)["state"] != "succeeded":
        note(result_line("flow", flow) if flow else result_line("run", run))
    sys.exit(flow_status(flow) if flow else exit_status(run["state"], run["exit_code"]))


def _trigger_several(
    session: Session,
    jobs: list[str],
    ask: Callable[[str], int],
    wait: bool,
    wait_flow: bool,
    as_json: bool,
) -> int:
    """Trigger all the jobs, and then wait for each if asked to. Returns the exit status."""
    per_job, ids = PerJob(), {}
    for job, run in per_job.each(jobs, ask):
        ids[job] = run
        if not as_json:
            click.echo(f"{run} {printable(job)}")

    def wait_for(job: str) -> Mapping[str, Any]:
        if wait_flow:
            return wait_for_flow(session, ids[job], is_quiet=True)
        return _RunWatch(session, job, lambda: ids[job], is_whole=False).quietly()

    records: dict[str, Mapping[str, Any]] = {job: {"id": it, "job": job} for job, it in ids.items()}
    try:
        for job, ended in per_job.each(ids if wait or wait_flow else (), wait_for):
            records[job] = ended
            per_job.status |= ended["state"] != "succeeded"
            if not as_json:
                note(f"{job}: {result_line('flow' if wait_flow else 'run', ended)}")
    except KeyboardInterrupt:
        note("no longer waiting; nothing was cancelled")
        return INTERRUPTED
    if as_json:
        print_json(list(records.values()))
    return per_job.status


class _RunWatch:
    """Asks for one run through `ask`, and follows it to its end."""

    def __init__(self, session: Session, job: str, ask: Callable[[], int], is_whole: bool) -> None:
        self._session, self._job, self._ask, self._is_whole = session, job, ask, is_whole
        self.id = 0
        self._run: queue.Report | None = None
        self._steps: FlowWatch | None = None
        self._explain_at: float | None = None
        self._next_steps_poll = 0.0

    def quietly(self) -> queue.Report:
        """Wait for the run without showing its output."""
        self.id = self._ask()
        while self._is_unfinished(seconds=20):
            pass
        assert self._run
        return self._run

    def flow(self, *, is_quiet: bool) -> "FlowResult":
        """Wait for the rest of the flow, once the run has ended."""
        return wait_for_flow(self._session, self.id, is_quiet=is_quiet, watch=self._steps)

    def streaming(self) -> queue.Report:
        """Wait for the run, and copy its output from the log to the terminal."""
        from schedd.control.reports.log_files import log_of
        from schedd.runner import reasons
        from schedd.runner.logread import read_log

        # The run is asked for at the first poll, once the log is open at its end.
        self._explain_at = time.monotonic() + _QUIET_SECONDS
        log = log_of(self._session.instance, self._job)
        ending = ""  # of the latest attempt, until another begins
        for line in read_log(log, last=0, follow=self._is_unfinished):
            if line.run != self.id:
                continue
            self._explain_at = None
            if line.stream != "schedd":
                stream = sys.stdout if line.stream == "out" else sys.stderr
                stream.write(line.text + line.end)
                continue
            if reasons.is_beginning(line.text):
                if ending:
                    sys.stdout.flush()
                    note(f"{ending}; trying again")
                ending = ""
            elif not line.text.startswith(reasons.NOTE):
                ending = line.text
        sys.stdout.flush()
        assert self._run
        return self._run

    def _is_unfinished(self, seconds: float = _RUN_POLL_SECONDS) -> bool:
        sys.stdout.flush()
        if not self.id:
            self.id = self._ask()
            self._explain_at = self._explain_at and time.monotonic() + _QUIET_SECONDS
            self._steps = FlowWatch(self._session, self.id, is_whole=self._is_whole)
        unfinished, runs = finish(queue.poll(self._session, range(self.id, self.id + 1), seconds))
        if not unfinished and not runs[0]:
            raise pruned(self.id)
        self._run, now = runs[0], time.monotonic()
        if self._steps and (now >= self._next_steps_poll or not unfinished):
            self._steps.poll()
            self._next_steps_poll = now + FLOW_POLL_SECONDS
            if self._steps.has_steps:
                self._explain_at = None
        if self._explain_at and unfinished and now > self._explain_at:
            self._explain_at = None
            status = f"schedd {self._session.instance.options}status {shlex.quote(self._job)}"
            note(f"run {self.id} has not started yet: `{status}` says why")
        return bool(unfinished)
