"""schedd trigger"""

import sys
import time

import click

from schedd.cli.common import job_argument, json_option, print_json
from schedd.cli.outcome import INTERRUPTED, exit_status, note, open_session, result_line
from schedd.control import queue
from schedd.control.session import Session
from schedd.errors import ScheddError

_LOOK_SECONDS = 0.05
_QUIET_SECONDS = 2


@click.command("trigger")
@job_argument()
@click.option("--wait", is_flag=True, help="Show its output, and exit with its status.")
@json_option
def trigger_command(job: str, wait: bool, as_json: bool) -> None:
    """Have the daemon run a job now, and print the run's id.

    The run is recorded and retried like any other. It waits for the job's concurrency and lock,
    but not for a pause. With --wait --json, the run's record is printed in place of its output.

    \b
    Example:
      schedd trigger backup --wait
    """
    with open_session() as session:
        if not wait:
            run_id = queue.trigger(session, job)
            print_json({"id": run_id} if as_json else run_id)
            return
        watch = _Watch(session, job)
        try:
            run = watch.quietly() if as_json else watch.streaming()
        except KeyboardInterrupt:
            if watch.id:
                cancel = f"schedd {session.instance.options}cancel {watch.id}"
                note(f"run {watch.id} goes on. To stop it: {cancel}")
            sys.exit(INTERRUPTED)
    if as_json:
        print_json(run)
    elif run["state"] != "succeeded":
        note(result_line(run["id"], run["state"], run["reason"]))
    sys.exit(exit_status(run["state"], run["exit_code"]))


class _Watch:
    def __init__(self, session: Session, job: str) -> None:
        self._session, self._job = session, job
        self.id = 0
        self._run: queue.Report | None = None
        self._explain_at: float | None = None

    def quietly(self) -> queue.Report:
        while self._is_unfinished(seconds=20):
            pass
        assert self._run
        return self._run

    def streaming(self) -> queue.Report:
        from schedd.runner.logread import read_log

        # The run is asked for at the first look, once the log is open at its end.
        self._explain_at = time.monotonic() + _QUIET_SECONDS
        log = self._session.instance.job_log(self._job)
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
        if self._explain_at and self.id and time.monotonic() > self._explain_at:
            self._explain_at = None
            note(f"run {self.id} has not started yet: `schedd status {self._job}` says why")
        self.id = self.id or queue.trigger(self._session, self._job)
        unfinished, runs = queue.look(self._session, range(self.id, self.id + 1), seconds)
        if not unfinished and not runs[0]:
            raise ScheddError(f"Run {self.id} has ended, and the history no longer holds it.")
        self._run = runs[0]
        return bool(unfinished)
