"""schedd import-timers"""

import os
import shlex
from collections.abc import Sequence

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
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.switch import moves
from schedd.switch.handover import Report
from schedd.systemd import sources
from schedd.systemd.handover import TimerHandover
from schedd.systemd.host import Systemd
from schedd.systemd.installed import Timers
from schedd.systemd.plan import Outcome, Plan, starting_remark
from schedd.text import plural, printable


@click.command("import-timers")
@click.argument("units", metavar="[UNIT|FILE|FOLDER]...", nargs=-1, type=click.Path(readable=False))
@click.option("--switch", is_flag=True, help="Turn the timers off, and their jobs on.")
@click.option("--undo", is_flag=True, help="Reverse --switch, for these timers or for all.")
@click.option("--dry-run", is_flag=True, help="Print what would be written, and change nothing.")
@json_option
def import_timers_command(
    units: tuple[str, ...], switch: bool, undo: bool, dry_run: bool, as_json: bool
) -> None:
    """Write a job file for each systemd timer and its service.

    With no argument, it takes the timers that are active or enabled on this host. Their jobs are
    disabled until you import with --switch. If a job cannot have all the settings of a service, it
    starts that service. Importing again adds nothing. The exit status is 1 if a timer could not be
    carried over.

    \b
    Examples:
      sudo schedd import-timers --dry-run
      sudo schedd import-timers logrotate backup@home.timer --switch
      schedd import-timers deploy/report.timer
      sudo schedd import-timers --undo
    """
    refuse_both(switch, undo)
    instance, timers, report = chosen_instance(), Timers(Systemd()), Report()
    if undo:
        return _undo(instance, timers, units, dry_run, as_json)

    with record_for_switch(instance, timers.name, is_switching=switch and not dry_run) as record:
        outcomes = _plan(Plan(instance, timers, switching=switch), units, timers.systemd, report)
        if (drafts := [each.draft for each in outcomes if each.draft]) and not dry_run:
            publish(instance, drafts)
        if record:
            _handover(instance, record, timers, report).switch(
                [each.move for each in outcomes if each.move],
                [each.job for each in outcomes if each.job and each.is_free],
            )

    found = [each for each in outcomes if each.job]
    left = [each.timer for each in found if each.move and not record]
    steps = [f"schedd {instance.options}import-timers {shlex.join(left)} --switch"] * bool(left)
    if as_json:
        facts = {"jobs": list(map(_facts, found)), "switch_off": steps, "switched": report.moved}
        return finish(report, dict(facts))
    for each in found:
        if dry_run and each.draft:
            show_draft(each.draft)
        elif dry_run:
            say(f"# {each.timer} is already imported as {each.job}", "")
        else:
            say(f"{'added' if each.draft else 'already there:'} {each.job} ({each.timer})")
    if not dry_run:
        say(f"Added {plural(len(drafts), 'job')} to {instance.jobs}.")
    if record:
        say(f"Switched {plural(len(report.moved), 'job')} from systemd to schedd.")
        if report.backups:
            say(f"The units as they were are in {record.folder}")
    elif left and dry_run:
        say(f"# This host's systemd has {len(left):,} of these. --switch turns them off there.")
    elif left:
        say(
            f"This host has {len(left):,} of these timers, so their new jobs are disabled.",
            "To turn the timers off and the jobs on, with the daemon running:",
            f"  {steps[0]}",
        )
    finish(report)


def _plan(plan: Plan, units: tuple[str, ...], systemd: Systemd, report: Report) -> list[Outcome]:
    chosen = [] if units else [sources.Source(name, is_named=False) for name in systemd.timers]
    for typed in units:
        try:
            chosen += sources.named(typed, systemd)
        except ScheddError as error:
            report.errors.append(str(error))
    for source in chosen:
        plan.add(source)
    for each in plan.outcomes:
        remarks = [starting_remark(each.unmatched)] if each.unmatched and each.draft else []
        report.warnings += [f"{each.timer}: {text}" for text in remarks + each.warnings]
        if each.error:
            report.errors.append(f"{each.timer}: {each.error}")
    if not (units or chosen):
        report.warnings.append("no timer is active or enabled on this host")
    return plan.outcomes


def _undo(
    instance: Instance, timers: Timers, units: tuple[str, ...], dry_run: bool, as_json: bool
) -> None:
    def undo(record: moves.Record, chosen: list[moves.Move]) -> None:
        _handover(instance, record, timers, report).undo(chosen)

    report, known = Report(), moves.Record(instance, timers.name).moves.values()
    report.warnings += [
        f"{typed} is not switched" for typed in units if not any(_is_of(m, [typed]) for m in known)
    ]
    undo_moves(instance, timers.name, report, lambda it: _is_of(it, units), undo, dry_run=dry_run)
    if report.moved and not timers.systemd.is_running:
        report.warnings.append("systemd is not running, so nothing runs these timers now")
    finish_undo(report, "systemd", dry_run=dry_run, as_json=as_json)


def _is_of(move: moves.Move, units: Sequence[str]) -> bool:
    """Whether one of these names the move's timer, its template, its job or its folder."""
    stem = move.location.removesuffix(".timer")
    names = {move.job, stem, "".join(stem.partition("@")[:2])}
    return not units or any(
        os.path.basename(typed).removesuffix(".timer").removesuffix(".service") in names
        or os.path.exists(os.path.join(typed, move.location))
        for typed in units
    )


def _handover(
    instance: Instance, record: moves.Record, timers: Timers, report: Report
) -> TimerHandover:
    def tell(text: str) -> None:
        click.echo(printable(text), err=True)

    return TimerHandover(instance, record, timers, report, sleep=wait, say=tell)


def _facts(outcome: Outcome) -> dict[str, object]:
    return {
        "name": outcome.job,
        "timer": outcome.timer,
        "new": outcome.draft is not None,
        "starts_service": bool(outcome.unmatched),
        "unmatched": outcome.unmatched,
    }
