"""What `import-crontab` and `import-timers` share: the lock, undoing, and their output."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from schedd.cli.common import print_json
from schedd.config.write import NewJobFile
from schedd.instance import Instance
from schedd.switch.handover import Report, require_daemon, require_owner
from schedd.switch.moves import Move, Record, locked
from schedd.text import plural, printable


def refuse_both(switch: bool, undo: bool) -> None:
    if switch and undo:
        raise click.UsageError("Give --switch or --undo, not both.")


@contextmanager
def record_for_switch(
    instance: Instance, scheduler: str, *, is_switching: bool
) -> Iterator[Record | None]:
    """Check that a switch can be made, and lock its record. A plain import has none."""
    if not is_switching:
        yield None
        return
    require_owner(instance)
    require_daemon(instance)
    with locked(instance, scheduler) as record:
        yield record


def undo_moves(
    instance: Instance,
    scheduler: str,
    report: Report,
    is_chosen: Callable[[Move], bool],
    undo: Callable[[Record, list[Move]], None],
    *,
    dry_run: bool,
) -> None:
    """Call `undo` under the lock for the chosen moves. A dry run only reports them."""
    require_owner(instance)
    chosen = list(filter(is_chosen, Record(instance, scheduler).moves.values()))
    if dry_run:
        report.moved = [move.job for move in chosen]
    elif chosen:
        with locked(instance, scheduler) as record:  # read again: it may have changed meanwhile
            undo(record, list(filter(is_chosen, record.moves.values())))


def wait(seconds: float) -> None:
    click.echo(f"Waiting {seconds:.0f} s, until no slot is near.", err=True)
    time.sleep(seconds)


def finish(report: Report, facts: dict[str, object] | None = None) -> None:
    """Print the warnings and errors, as JSON if there are `facts`, and set the exit status."""
    if facts is not None:
        lists = {"backups": report.backups, "warnings": report.warnings, "errors": report.errors}
        print_json(facts | lists)
    else:
        for kind, texts in (("warning", report.warnings), ("error", report.errors)):
            for text in texts:
                click.echo(f"{kind}: {printable(text)}", err=True)
    if report.errors:
        raise SystemExit(1)


def finish_undo(report: Report, scheduler: str, *, dry_run: bool, as_json: bool) -> None:
    if as_json:
        return finish(report, {"undone": report.moved})
    say(*(f"back to {scheduler}: {job}" for job in report.moved))
    verb = "Would switch" if dry_run else "Switched"
    say(f"{verb} {plural(len(report.moved), 'job')} back to {scheduler}.")
    finish(report)


def say(*lines: str) -> None:
    if lines:
        click.echo("\n".join(map(printable, lines)))


def show_draft(draft: NewJobFile) -> None:
    """Print a job file under its path, with control codes other than tabs spelled out."""
    lines = f"# {draft.path}\n{draft.content.decode()}".split("\n")
    click.echo("\n".join("\t".join(map(printable, line.split("\t"))) for line in lines))
