"""What a notification says."""

from typing import NamedTuple

from schedd.text import duration, printable

# The runner keeps this much of a run's output.
OUTPUT_BYTES = 16_384

_VERBS = {
    "failure": "failed",
    "recovery": "recovered",
    "overdue": "is overdue",
    "success": "succeeded",
    "output": "wrote output",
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
    since: str = ""  # what has changed while the message waited

    @property
    def subject(self) -> str:
        """Nothing that a job wrote goes in here: it becomes a mail header."""
        since = f" ({self.since})" if self.since else ""
        return printable(f"[schedd] {self.job} {_VERBS[self.event]} on {self.host}{since}")

    def body(self, room: int | None = None) -> str:
        """With `room`, the output loses as much of its start as it takes to fit."""
        rows = {
            "Job": self.job,
            "Host": self.host,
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
        if not self.output:
            return facts
        output = self.output.removesuffix("\n")
        cut = "[The output is cut: this is its end.]\n"
        keep = len(output) if room is None else max(0, room - len(facts) - len(cut) - 10)
        if keep < len(output) or len(self.output.encode()) >= OUTPUT_BYTES:
            output = cut + output[max(0, len(output) - keep) :]
        # Where the output is the news it comes first, as in cron's mail.
        return f"{output}\n\n-- \n{facts}" if self.event == "output" else f"{facts}\n{output}\n"
