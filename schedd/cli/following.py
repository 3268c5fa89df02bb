"""Following flows from a terminal: the steps of one as they end, or the progress of many."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from schedd.cli.outcome import exit_status, note, pruned
from schedd.control.client import queue
from schedd.control.session import Session
from schedd.system.coroutines import finish
from schedd.text import plural

if TYPE_CHECKING:
    from schedd.control.replies import FlowResult, StepProgress

FLOW_POLL_SECONDS = 0.2

_STATES = {"pruned": "no longer in the history (none failed)"}


class FlowWatch:
    """Prints each step of one flow as it ends. With `is_whole`, the jobs that follow too."""

    def __init__(self, session: Session, run: int, *, is_whole: bool) -> None:
        self._session, self._run, self._is_whole = session, run, is_whole
        self._printed: dict[str, tuple[str, int | None]] = {}
        self.result: FlowResult | None = None
        self.has_steps = False

    def poll(self, seconds: float = 0) -> bool:
        """Wait up to `seconds`, and print what is new. Returns whether the flow goes on."""
        ids = range(self._run, self._run + 1)
        reply = finish(queue.ended_flows(self._session, ids, seconds, with_steps=True))
        steps = reply.get("steps", [])
        for step in steps[1:]:
            is_own = step["group"] == steps[0]["job"]
            self.has_steps |= is_own
            if is_own or self._is_whole:
                self._print_step(step)
        if not reply["unfinished"]:
            self.result = reply["flows"][0]
        return bool(reply["unfinished"])

    def _print_step(self, step: "StepProgress") -> None:
        job, state, run = step["job"], step["state"], step["run"]
        if self._printed.get(job) == (state, run):
            return
        self._printed[job] = state, run
        if state == "awaits_approval":
            _ask_for_approval(self._session, step)
        elif state != "open":
            words = state.replace("_", " ")
            reason = step["reason"].removeprefix(f"{words}: ")
            remark = reason or (plural(step["items"], "item") if step["items"] else "")
            note(f"{job} {words}" + (f": {remark}" if remark else ""))
            if state in ("failed", "timed_out") and run:
                note(f"to see its output: schedd {self._session.instance.options}logs --run {run}")


def wait_for_flow(
    session: Session, run: int, *, is_quiet: bool, watch: FlowWatch | None = None
) -> "FlowResult":
    """Wait for the end of the run's flow, and print its steps unless `is_quiet`."""
    if is_quiet:
        flow = next(queue.wait_for_flows(session, [run]))
    else:
        watch = watch or FlowWatch(session, run, is_whole=True)
        while watch.poll(FLOW_POLL_SECONDS):
            pass
        flow = watch.result
    if flow is None:
        raise pruned(run)
    return flow


def flow_status(flow: "FlowResult") -> int:
    return exit_status(flow["state"], flow["exit_code"])


def with_progress(session: Session, runs: Sequence[int]) -> Iterator["FlowResult | None"]:
    """The runs' flows as they end, with a progress bar if there is a terminal."""
    hidden = not sys.stderr.isatty()
    told: set[int | None] = set()

    def progress(done: int, steps: list["StepProgress"]) -> None:
        for step in steps:
            if step["state"] == "awaits_approval" and step["run"] not in told:
                told.add(step["run"])
                click.echo(nl=not hidden, err=True)  # past the bar
                _ask_for_approval(session, step)
        bar.update(done - bar.pos)

    with click.progressbar(length=len(runs), show_pos=True, file=sys.stderr, hidden=hidden) as bar:
        yield from queue.wait_for_flows(session, runs, progress=progress)


def _ask_for_approval(session: Session, step: "StepProgress") -> None:
    note(f"{step['job']} awaits approval: schedd {session.instance.options}approve {step['run']}")


def tally(states: Counter[str]) -> str:
    """Such as "28 succeeded, 2 failed"."""
    counts = states.most_common()
    return ", ".join(f"{n:,} {_STATES.get(it, it.replace('_', ' '))}" for it, n in counts)
