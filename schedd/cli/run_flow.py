"""schedd run-once, for a file of steps: what the terminal shows and asks."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

import click

from schedd.cli import approval
from schedd.cli.outcome import NOT_MET, exit_status, note
from schedd.cli.tables import Labels, table
from schedd.config.job import Job
from schedd.control.run_once.trial import Summary, Trial
from schedd.control.run_once.trial_attempt import TrialSetup
from schedd.launch.accounts import Account
from schedd.model import RunRecord, Step
from schedd.runner.foreground import write_fully
from schedd.runner.protocol import AttemptResult
from schedd.system.escaping import escaped
from schedd.text import duration, plural

_LONGEST_LINE = 1 << 16  # bytes; a longer one is shown in pieces
_LONGEST_RESULT = 1000  # characters; that of a `for_each` can fill many screens


def run_flow(
    setting: TrialSetup,
    jobs: Sequence[Job],
    accounts: Mapping[str, Account],
    slot: int | None,
    data: str | None,
    *,
    approve: bool,
) -> int:
    """Run the flow in this terminal, and print a summary. Returns the exit status."""
    steps = {job.name: job for job in jobs[1:]}
    summary = Trial(setting, jobs, accounts, _Terminal(steps, approve)).run(slot, data)
    with suppress(OSError):  # after a hangup there is no terminal
        _print_summary(summary, steps)
    if summary.signal:
        return 128 + summary.signal
    if summary.run.state == "skipped":
        return NOT_MET
    failed = (step.state for step in summary.steps if step.state in ("failed", "timed_out"))
    return exit_status(next(failed, summary.run.state), summary.run.exit_code)


class _Terminal:
    """Shows the steps' output, and asks for their approvals."""

    def __init__(self, steps: Mapping[str, Job], approve: bool) -> None:
        self._steps, self._approves = steps, approve
        self._label = Labels(it.short_name + "[00]" * bool(it.for_each) for it in steps.values())
        self._unfinished: dict[tuple[int, str], bytes] = {}  # lines, by run and stream
        self._asked: int | None = None  # the run
        self._waiting: set[int] = set()  # the runs that are known to wait for their only_if

    def output(self, run: RunRecord, stream: str, data: bytes) -> None:
        *lines, rest = (self._unfinished.pop((run.id, stream), b"") + data).split(b"\n")
        if rest and (not data or len(rest) > _LONGEST_LINE):
            lines.append(rest)
        elif rest:
            self._unfinished[run.id, stream] = rest
        texts = (line.removesuffix(b"\r").decode(errors="surrogateescape") for line in lines)
        self._write(run, stream, *texts)

    def attempt_ended(self, run: RunRecord, result: AttemptResult) -> None:
        wait_up_to = self._steps[run.job].wait_up_to
        if result.outcome == "unmet" and wait_up_to:
            if run.id not in self._waiting:
                self._waiting.add(run.id)
                self._write(run, "err", f"schedd: waiting up to {duration(wait_up_to)} for only_if")
        elif result.outcome not in ("succeeded", "stopped"):
            self._write(run, "err", f"schedd: {result.reason}")

    def review(self, trial: Trial, awaiting_approval: list[RunRecord]) -> None:
        if self._asked and all(run.id != self._asked for run in awaiting_approval):
            self._stop_asking(trial)
        for run in awaiting_approval:
            if self._approves:
                self._write(run, "err", "schedd: approved by --approve")
                trial.approve(run)
            elif not approval.can_ask():
                trial.refuse(run, approval.NO_TERMINAL)
            elif not self._asked:
                self._ask(trial, run)

    def _ask(self, trial: Trial, run: RunRecord) -> None:
        def on_answer() -> None:
            if not trial.is_interrupted:
                if approval.read_answer():
                    trial.approve(run)
                else:
                    trial.refuse(run, approval.REFUSED)
            self._stop_asking(trial)

        self._asked = run.id
        approval.ask(run.job)
        trial.watch(0, on_answer)

    def _stop_asking(self, trial: Trial) -> None:
        self._asked = None
        trial.unwatch(0)

    def _write(self, run: RunRecord, stream: str, *lines: str) -> None:
        name = self._steps[run.job].short_name
        label = self._label(name if run.item is None else f"{name}[{run.item}]")
        write_fully(stream, "".join(f"{label}{escaped(line)}\n" for line in lines).encode())


def _print_summary(summary: Summary, steps: Mapping[str, Job]) -> None:
    def row(step: Step) -> list[str]:
        seconds = summary.seconds.get(step.job)
        state = step.state.replace("_", " ")
        remark = _plain(step.reason.removeprefix(f"{state}: "))
        remark = remark or (plural(step.items, "item") if steps[step.job].for_each else "")
        return [steps[step.job].short_name, state, duration(seconds) if seconds else "", remark]

    run = summary.run
    click.echo("\n".join(["", *table((), map(row, summary.steps), right={2}, indent=2)]), err=True)
    took = duration((run.finished or 0) - (run.started or run.finished or 0))
    note(f"{run.job} {run.state} after {took}" + (f": {_plain(run.reason)}" if run.reason else ""))
    if run.result is not None:
        note(f"result: {run.result[:_LONGEST_RESULT]}{'...' * (len(run.result) > _LONGEST_RESULT)}")


def _plain(reason: str) -> str:
    """The reason without run ids, which mean nothing since `run-once` keeps no history."""
    return re.sub(r" in run \d+$|(?<= failed), such as run \d+(?=: )", "", reason)
