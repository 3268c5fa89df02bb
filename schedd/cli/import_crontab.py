"""schedd import-crontab"""

import os
import shlex

import click

from schedd.cli.common import chosen_instance, json_option
from schedd.cli.importing import (
    finish,
    finish_undo,
    record_for_switch,
    refuse_both,
    say,
    show_draft,
    undo_moves,
    wait,
)
from schedd.config.write import publish
from schedd.crontab import host
from schedd.crontab.installed import Crontabs
from schedd.crontab.plan import Outcome, Plan
from schedd.crontab.sources import STDIN, Source, files_in, read_source, spool_user
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.switch import moves
from schedd.switch.handover import Handover, Report
from schedd.text import plural, printable


@click.command("import-crontab")
@click.argument("files", metavar="FILE|FOLDER|-...", nargs=-1, type=click.Path(readable=False))
@click.option(
    "--system-format",
    is_flag=True,
    help="Each entry names a user. Implied for /etc/crontab and /etc/cron.d.",
)
@click.option("--run-as", metavar="USER", help="Whose crontab it is, if not yours.")
@click.option(
    "--dialect", type=click.Choice(host.DIALECTS), help="Which cron ran it, if not this host's."
)
@click.option("--switch", is_flag=True, help="Turn the entries off in cron, and their jobs on.")
@click.option("--undo", is_flag=True, help="Reverse --switch, for these crontabs or for all.")
@click.option("--dry-run", is_flag=True, help="Print what would be written, and change nothing.")
@json_option
def import_crontab_command(
    files: tuple[str, ...],
    system_format: bool,
    run_as: str | None,
    dialect: str | None,
    switch: bool,
    undo: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Write a job file for each entry of a crontab.

    The jobs behave as they did under cron. A job whose entry this host's cron still runs is
    disabled until you import with --switch. Importing again adds nothing. The exit status is 1 if
    a line could not be carried over.

    \b
    Examples:
      crontab -l | schedd import-crontab - --dry-run
      crontab -l | sudo schedd import-crontab - --run-as "$USER" --switch
      sudo schedd import-crontab /etc/crontab /etc/cron.d --switch
      sudo schedd import-crontab --undo
    """
    if system_format and run_as:
        raise click.UsageError("With --system-format each entry names its user: drop --run-as.")
    refuse_both(switch, undo)
    if not (files or undo):
        raise click.UsageError("Name a crontab, a folder of them, or - for standard input.")
    instance, cron = chosen_instance(), host.describe(dialect)
    crontabs = Crontabs(cron.is_debian)
    if undo:
        return _undo(instance, crontabs, files, dry_run, as_json)

    report = Report()
    sources = _read_all(files, system_format, run_as, cron.is_debian, report)
    with record_for_switch(instance, crontabs.name, is_switching=switch and not dry_run) as record:
        plan = Plan(instance, cron)
        plan.add(sources, switching=switch)
        outcomes = plan.outcomes
        report.warnings += [f"{where}: {text}" for text, where in plan.warnings.items()]
        report.errors += [f"{_location(each)}: {each.error}" for each in outcomes if each.error]
        if (drafts := [each.draft for each in outcomes if each.draft]) and not dry_run:
            publish(instance, drafts)
        if record:
            handover = Handover(instance, record, crontabs, report, sleep=wait)
            handover.switch([each.move for each in outcomes if each.move])
            handover.release(each.job for each in outcomes if each.job and each.is_free)

    in_cron = [each.job for each in outcomes if each.move and each.job not in report.moved]
    steps = [_switch_command(instance)] if in_cron and not record else []
    if as_json:
        found = [_facts(outcome) for outcome in outcomes if outcome.job]
        return finish(report, {"jobs": found, "switch_off": steps, "switched": report.moved})
    if dry_run:
        _show_files(outcomes)
    elif sources:
        _show_added(instance, outcomes)
    if record:
        say(f"Switched {plural(len(report.moved), 'job')} from cron to schedd.")
        say(*(f"The crontab as it was is in {path}" for path in report.backups))
    elif in_cron and dry_run:
        say(f"# Cron still runs {len(in_cron):,} of these. --switch turns them off there.")
    elif in_cron:
        say(
            f"Cron still runs {len(in_cron):,} of these entries, so their new jobs are disabled.",
            "To turn the entries off and the jobs on, with the daemon running:",
            f"  {steps[0]}",
        )
    finish(report)


def _read_all(
    files: tuple[str, ...], system_format: bool, run_as: str | None, is_debian: bool, report: Report
) -> list[Source]:
    paths = [path for file in files for path in files_in(file, is_debian, report.warnings.append)]
    named = {os.path.abspath(file) for file in files}
    sources = []
    for path in dict.fromkeys(paths):
        try:
            if run_as and path not in named and spool_user(path) not in (None, run_as):
                raise ScheddError(f"{path} is not the crontab of {run_as}: drop --run-as.")
            sources.append(read_source(path, system_format, run_as))
        except ScheddError as error:
            report.errors.append(str(error))
    return sources


def _undo(
    instance: Instance, crontabs: Crontabs, files: tuple[str, ...], dry_run: bool, as_json: bool
) -> None:
    def undo(record: moves.Record, chosen: list[moves.Move]) -> None:
        Handover(instance, record, crontabs, report, sleep=wait).undo(chosen)

    report = Report()
    undo_moves(instance, crontabs.name, report, lambda it: _is_of(it, files), undo, dry_run=dry_run)
    if report.moved and not host.daemon():
        report.warnings.append("no running cron was found: start it, or nothing runs these entries")
    finish_undo(report, "cron", dry_run=dry_run, as_json=as_json)


def _is_of(move: moves.Move, files: tuple[str, ...]) -> bool:
    """Whether the move came from one of these files or folders. With none, each move does."""
    paths = [path for path in (move.source, move.location) if path.startswith("/")]
    known = {os.path.realpath(path) for path in (*paths, *map(os.path.dirname, paths))}
    return not files or any(
        move.source == STDIN if file == "-" else os.path.realpath(file) in known for file in files
    )


def _switch_command(instance: Instance) -> str:
    given = click.get_current_context().params
    words = [file if file == "-" else os.path.abspath(file) for file in given["files"]]
    words += ["--system-format"] * given["system_format"]
    for option in ("run_as", "dialect"):
        words += [f"--{option.replace('_', '-')}", given[option]] if given[option] else []
    command = f"schedd {instance.options}import-crontab {shlex.join(words)} --switch"
    return f"# give the same input to: {command}" if "-" in given["files"] else command


def _location(outcome: Outcome) -> str:
    return f"{outcome.source.path}, line {outcome.line}"


def _facts(outcome: Outcome) -> dict[str, object]:
    where = {"source": outcome.source.path, "line": outcome.line}
    return {"name": outcome.job, **where, "new": outcome.draft is not None}


def _show_files(outcomes: list[Outcome]) -> None:
    for outcome in outcomes:
        if outcome.draft:
            show_draft(outcome.draft)
        elif outcome.job:
            click.echo(
                printable(f"# {_location(outcome)} is already imported as {outcome.job}") + "\n"
            )


def _show_added(instance: Instance, outcomes: list[Outcome]) -> None:
    lines = [
        f"{'added' if each.draft else 'already there:'} {each.job} ({_location(each)})"
        for each in outcomes
        if each.job
    ]
    added = sum(outcome.draft is not None for outcome in outcomes)
    say(*lines, f"Added {plural(added, 'job')} to {instance.jobs}.")
