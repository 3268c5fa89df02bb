"""schedd trigger"""

import sys
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, cast

import click

from schedd.cli.choosing import Turns, choose
from schedd.cli.common import jobs_argument, json_option, print_json
from schedd.cli.following import LOOK_SECONDS, FlowWatch, flow_line, flow_status, see_out_flow
from schedd.cli.outcome import INTERRUPTED, exit_status, note, open_session, result_line
from schedd.control import queue
from schedd.control.session import Session
from schedd.errors import ScheddError
from schedd.system.coroutines import finish
from schedd.text import printable

if TYPE_CHECKING:
    from schedd.control.replies import FlowResult

_LOOK_SECONDS = 0.05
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
        watch = _Watch(session, job, ask, wait_flow)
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
        note(flow_line(flow) if flow else result_line(run["id"], run["state"], run["reason"]))
    sys.exit(flow_status(flow) if flow else exit_status(run["state"], run["exit_code"]))


def _trigger_several(
    session: Session,
    jobs: list[str],
    ask: Callable[[str], int],
    wait: bool,
    wait_flow: bool,
    as_json: bool,
) -> int:
    """Returns the exit status."""
    turns, ids = Turns(), {}
    for job, run in turns.each(jobs, ask):
        ids[job] = run
        if not as_json:
            click.echo(f"{run} {printable(job)}")

    def see_out(job: str) -> Mapping[str, Any]:
        if wait_flow:
            return see_out_flow(session, ids[job], is_quiet=True)
        return _Watch(session, job, lambda: ids[job], is_whole=False).quietly()

    records: dict[str, Mapping[str, Any]] = {job: {"id": it, "job": job} for job, it in ids.items()}
    try:
        for job, ended in turns.each(ids if wait or wait_flow else (), see_out):
            records[job] = ended
            turns.status |= ended["state"] != "succeeded"
            if not as_json and wait_flow:
                note(f"{job}: {flow_line(cast('FlowResult', ended))}")
            elif not as_json:
                note(f"{job}: {result_line(ended['id'], ended['state'], ended['reason'])}")
    except KeyboardInterrupt:
        note("no longer waiting; nothing was cancelled")
        return INTERRUPTED
    if as_json:
        print_json(list(records.values()))
    return turns.status


class _Watch:
    def __init__(self, session: Session, job: str, ask: Callable[[], int], is_whole: bool) -> None:
        self._session, self._job, self._ask, self._is_whole = session, job, ask, is_whole
        self.id = 0
        self._run: queue.Report | None = None
        self._steps: FlowWatch | None = None
        self._explain_at: float | None = None
        self._look_at_steps_at = 0.0

    def quietly(self) -> queue.Report:
        self.id = self._ask()
        while self._is_unfinished(seconds=20):
            pass
        assert self._run
        return self._run

    def flow(self, *, is_quiet: bool) -> "FlowResult":
        """Wait for the rest of the flow, once the run has ended."""
        return see_out_flow(self._session, self.id, is_quiet=is_quiet, watch=self._steps)

    def streaming(self) -> queue.Report:
        from schedd.control.reports.log_files import log_of
        from schedd.runner.logread import read_log

        # The run is asked for at the first look, once the log is open at its end.
        self._explain_at = time.monotonic() + _QUIET_SECONDS
        log = log_of(self._session.instance, self._job)
        last_word = ""
        for line in read_log(log, last=0, follow=self._is_unfinished):
            if line.run != self.id:
                continue
            self._explain_at = None
            if line.stream != "schedd":
                stream = sys.stdout if line.stream == "out" else sys.stderr
                stream.write(line.text + line.end)
                continue
            if last_word and line.text.startswith("started"):
                sys.stdout.flush()
                note(f"{last_word}; trying again")
            last_word = line.text
        sys.stdout.flush()
        assert self._run
        return self._run

    def _is_unfinished(self, seconds: float = _LOOK_SECONDS) -> bool:
        sys.stdout.flush()
        if not self.id:
            self.id = self._ask()
            self._explain_at = self._explain_at and time.monotonic() + _QUIET_SECONDS
            self._steps = FlowWatch(self._session, self.id, is_whole=self._is_whole)
        unfinished, runs = finish(queue.look(self._session, range(self.id, self.id + 1), seconds))
        if not unfinished and not runs[0]:
            raise ScheddError(f"Run {self.id} has ended, and the history no longer holds it.")
        self._run, now = runs[0], time.monotonic()
        if self._steps and (now >= self._look_at_steps_at or not unfinished):
            self._steps.look()
            self._look_at_steps_at = now + LOOK_SECONDS
            if self._steps.has_steps:
                self._explain_at = None
        if self._explain_at and unfinished and now > self._explain_at:
            self._explain_at = None
            note(f"run {self.id} has not started yet: `schedd status {self._job}` says why")
        return bool(unfinished)
