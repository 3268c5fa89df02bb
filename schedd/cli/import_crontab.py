"""schedd import-crontab"""

import os
from collections import defaultdict

import click

from schedd.cli.common import chosen_instance, json_option, print_json
from schedd.config.write import publish
from schedd.crontab.plan import Outcome, Plan
from schedd.crontab.sources import Source, files_in, read_source
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.text import plural, printable


@click.command("import-crontab")
@click.argument(
    "files", metavar="FILE|FOLDER|-...", nargs=-1, required=True, type=click.Path(readable=False)
)
@click.option(
    "--system-format",
    is_flag=True,
    help="Each entry names a user. Implied for /etc/crontab and /etc/cron.d.",
)
@click.option("--run-as", metavar="USER", help="Whose crontab it is, if not yours.")
@click.option(
    "--dialect",
    type=click.Choice(["debian", "cronie"]),
    help="Which cron ran it, if not this host's.",
)
@click.option("--dry-run", is_flag=True, help="Print the job files, and write nothing.")
@json_option
def import_crontab_command(
    files: tuple[str, ...],
    system_format: bool,
    run_as: str | None,
    dialect: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Write a job file for each entry of a crontab.

    The jobs behave as they did under cron. The crontab is left as it is, and importing it again
    adds nothing. The exit status is 1 if a line could not be carried over.

    \b
    Examples:
      crontab -l | schedd import-crontab - --dry-run
      crontab -l | sudo schedd import-crontab - --run-as "$USER"
      sudo schedd import-crontab /etc/crontab /etc/cron.d /var/spool/cron/crontabs
    """
    if system_format and run_as:
        raise click.UsageError("With --system-format each entry names its user: drop --run-as.")
    is_debian = dialect == "debian" if dialect else _host_has_debians_cron()
    instance, warnings, errors = chosen_instance(), list[str](), list[str]()
    sources = []
    paths = [path for file in files for path in files_in(file, is_debian, warnings.append)]
    for path in dict.fromkeys(paths):
        try:
            sources.append(read_source(path, system_format, run_as))
        except ScheddError as error:
            errors.append(str(error))
    plan = Plan(instance, is_debian)
    plan.add(sources)
    drafts = [outcome.draft for outcome in plan.outcomes if outcome.draft]
    if drafts and not dry_run:
        publish(instance, drafts)

    warnings += [f"{where}: {text}" for text, where in plan.warnings.items()]
    errors += [f"{_place(each)}: {each.error}" for each in plan.outcomes if each.error]
    steps = _switching_off(plan.outcomes)
    if as_json:
        found = [_facts(outcome) for outcome in plan.outcomes if outcome.job]
        print_json({"jobs": found, "warnings": warnings, "errors": errors, "switch_off": steps})
    else:
        for kind, texts in (("warning", warnings), ("error", errors)):
            for text in texts:
                click.echo(f"{kind}: {printable(text)}", err=True)
        if dry_run:
            _show_files(plan.outcomes)
        elif sources:
            _report(instance, plan.outcomes, steps)
    if errors:
        raise SystemExit(1)


def _host_has_debians_cron() -> bool:
    return os.path.exists("/etc/debian_version") and not os.path.exists("/usr/sbin/crond")


def _place(outcome: Outcome) -> str:
    return f"{outcome.source.path}, line {outcome.line}"


def _facts(outcome: Outcome) -> dict[str, object]:
    where = {"source": outcome.source.path, "line": outcome.line}
    return {"name": outcome.job, **where, "new": outcome.draft is not None}


def _switching_off(outcomes: list[Outcome]) -> list[str]:
    by_source: dict[Source, list[Outcome]] = defaultdict(list)
    for outcome in outcomes:
        by_source[outcome.source].append(outcome)
    steps = []
    for source, lines in by_source.items():
        imported = [str(each.line) for each in lines if each.job]
        if len(imported) == len(lines):
            steps.append(source.switch_off)
        elif imported:  # the others must go on running
            steps.append(
                f"# in the crontab ({source.path}), comment out line {', '.join(imported)}"
            )
    return steps


def _show_files(outcomes: list[Outcome]) -> None:
    for outcome in outcomes:
        if outcome.draft:
            lines = f"# {outcome.draft.path}\n{outcome.draft.content.decode()}".split("\n")
            click.echo("\n".join("\t".join(map(printable, line.split("\t"))) for line in lines))
        elif outcome.job:
            click.echo(
                printable(f"# {_place(outcome)} is already imported as {outcome.job}") + "\n"
            )


def _report(instance: Instance, outcomes: list[Outcome], steps: list[str]) -> None:
    lines = [
        f"{'added' if each.draft else 'already there:'} {each.job} ({_place(each)})"
        for each in outcomes
        if each.job
    ]
    added = sum(outcome.draft is not None for outcome in outcomes)
    lines.append(f"Added {plural(added, 'job')} to {instance.jobs}.")
    if steps:
        lines += ["", "So that nothing runs twice, switch the originals off in cron:"]
        lines += [f"  {step}" for step in steps]
    click.echo("\n".join(map(printable, lines)))
