"""What a notification says."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import NamedTuple

from schedd.text import duration, printable

# The runner keeps this much of a run's output.
OUTPUT_BYTES = 16_384
_LEAST_REASON = 60

_VERBS = {
    "failure": "failed",
    "recovery": "recovered",
    "overdue": "is overdue",
    "success": "succeeded",
    "output": "wrote output",
    "approval": "awaits approval",
    "slow": "is still running",
    "held": "is held by a drain",
    "silent": "is in doubt",
    "test": "works",
}


class Message(NamedTuple):
    """The facts, as they wait in the queue. Times are ISO 8601."""

    event: str
    job: str
    host: str
    time: str
    reason: str = ""
    run_id: int | None = None
    slot: str | None = None
    attempt: int | None = None
    exit_code: int | None = None
    duration: float | None = None
    output: str = ""  # masked, and with control codes spelled out
    logs: str = ""  # the command that shows all of it
    approve: str = ""  # the command that approves the run, on `host`
    since: str = ""  # what has changed while the message waited
    # If it tells of several jobs: the name and the reason of each. All else is of the first.
    jobs: Sequence[Sequence[str]] = ()

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.jobs] or [self.job]

    @property
    def subject(self) -> str:
        """One line for a title or a mail header, and so with nothing that a job wrote."""
        since = f" ({self.since})" if self.since else ""
        who, verb = self.job, _VERBS[self.event]
        if self.jobs:
            who, verb = f"{len(self.jobs):,} jobs", verb.replace("is ", "are ")
        return printable(f"[schedd] {who} {verb} on {self.host}{since}")

    def fitted(self, fits: Callable[[str], bool]) -> str:
        """The longest body that fits. It loses the output's start, then the reason's end."""
        if fits(whole := self.body()):
            return whole
        if self.output and fits(self.body(keep=0)):
            return _longest(len(self.output), self.body, fits)
        if self.jobs:
            return self._fitted_list(fits)

        def with_reason(length: int) -> str:
            reason = self.reason[:length] + "…" * (length < len(self.reason))
            return self._replace(reason=reason, output="").body()

        if fits(shortest := with_reason(_LEAST_REASON)):
            return _longest(len(self.reason), with_reason, fits)
        return start_of(shortest, fits)

    def _fitted_list(self, fits: Callable[[str], bool]) -> str:
        """The list of jobs with their reasons if that fits, and else as many names as fit."""

        def with_names(count: int) -> str:
            rest = [f"and {len(self.jobs) - count:,} more"] * (count < len(self.jobs))
            return printable(", ".join([*self.names[:count], *rest])) + "\n"

        return self._list() if fits(self._list()) else _longest(len(self.jobs), with_names, fits)

    def _list(self) -> str:
        return "".join(printable(f"{name}: {reason}") + "\n" for name, reason in self.jobs)

    def body(self, keep: int | None = None) -> str:
        """The facts and the output, or only its last `keep` characters."""
        rows = {
            "Job": self.job,
            "Host": self.host,
            "To approve, run there": self.approve,
            "Status": self.reason,
            "Time": self.time,
            "Slot": self.slot,
            "Run": self.run_id,
            "Attempts": self.attempt if self.attempt not in (0, 1) else None,
            "Exit status": self.exit_code,
            "Duration": None if self.duration is None else duration(self.duration),
            "Log": self.logs,
        }
        facts = "".join(
            f"{name}: {printable(str(value))}\n"
            for name, value in rows.items()
            if value not in (None, "")
        )
        if self.jobs:
            facts = f"{self._list()}\nThe first of them:\n{facts}"
        if not self.output:
            return facts
        output = self.output.removesuffix("\n")
        cut = "[The output is cut: this is its end.]\n"
        keep = len(output) if keep is None else keep
        if keep < len(output) or len(self.output.encode()) >= OUTPUT_BYTES:
            output = cut + output[max(0, len(output) - keep) :]
        # Where the output is the news it comes first, as in cron's mail.
        return f"{output}\n\n-- \n{facts}" if self.event == "output" else f"{facts}\n{output}\n"


def start_of(text: str, fits: Callable[[str], bool]) -> str:
    """As much of the text as fits."""
    return _longest(len(text), lambda length: text[:length], fits)


def _longest(most: int, text_for: Callable[[int], str], fits: Callable[[str], bool]) -> str:
    too_long = bisect_left(range(most + 1), True, key=lambda length: not fits(text_for(length)))
    return text_for(max(0, too_long - 1))
