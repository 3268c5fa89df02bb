"""What `import-crontab` and `import-timers` print."""

import time

import click

from schedd.cli.common import print_json
from schedd.config.write import NewJobFile
from schedd.switch.handover import Report
from schedd.text import plural, printable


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
    lines = f"# {draft.path}\n{draft.content.decode()}".split("\n")
    click.echo("\n".join("\t".join(map(printable, line.split("\t"))) for line in lines))
