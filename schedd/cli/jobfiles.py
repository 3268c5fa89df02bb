"""schedd add, schedd remove"""

import json
import os
import time
import tomllib
from typing import Any

import click

from schedd.cli.check import examine, print_findings
from schedd.cli.common import chosen_instance, complete_job, jobs_argument
from schedd.config import patterns
from schedd.config.data import check_data
from schedd.config.job import Job
from schedd.config.record import read_table
from schedd.config.search import jobs_on_disk, locate
from schedd.config.survey import Finding
from schedd.config.write import JobExists, removable, remove_job, write_job
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.text import iso, printable


@click.command("add")
@click.argument("name")
@click.argument("command", nargs=-1)
@click.option("--schedule", metavar="S", multiple=True, help="When to run. May be repeated.")
@click.option("--timezone", metavar="ZONE", help="The schedule's time zone.")
@click.option("--entrypoint", metavar="MOD:FUNC", help="Call a Python function, not a command.")
@click.option("--python", metavar="PATH", help="The interpreter or virtualenv.")
@click.option("--description", metavar="TEXT", help="What the job is for.")
@click.option("--user", metavar="USER", help="Whom to run as.")
@click.option("--workdir", metavar="DIR", help="Where to start.")
@click.option("--env", metavar="NAME=VALUE", multiple=True, help="A variable. May be repeated.")
@click.option("--timeout", metavar="DURATION", help="Stop a run after this long.")
@click.option("--retries", metavar="N", type=int, help="Further attempts after a failure.")
@click.option("--notify", metavar="CHANNEL", multiple=True, help="A channel, or mail:ADDRESS.")
@click.option(
    "--depends-on",
    metavar="JOB",
    multiple=True,
    shell_complete=complete_job,
    help="Run after this job succeeds.",
)
@click.option("--spread", metavar="POOL", help="Space out its starts within this pool.")
@click.option("--set", "others", metavar="KEY=VALUE", multiple=True, help="Any other job key.")
@click.option("--replace", "--force", is_flag=True, help="Overwrite a job of the same name.")
def add_command(
    name: str,
    command: tuple[str, ...],
    env: tuple[str, ...],
    others: tuple[str, ...],
    replace: bool,
    **options: Any,
) -> None:
    """Write a job file.

    A COMMAND in one argument is run by the shell. Several arguments are a program and its
    arguments, run with no shell; with --entrypoint, they become its sys.argv.

    \b
    Examples:
      schedd add backup --schedule "30 2 * * *" -- /opt/backup --full
      schedd add tidy --schedule @daily --set nice=10 -- 'rm -f /srv/*.tmp'
      schedd add mail --entrypoint shop.tasks:send --workdir /srv/shop
    """
    if not command and not options["entrypoint"] and not others:
        raise click.UsageError("Give a command after --, or an --entrypoint.")
    table: dict[str, Any] = {}
    for key, value in options.items():
        if isinstance(value, tuple):
            value = value[0] if len(value) == 1 else list(value) or None
        table[key] = value
    for assignment in (*(f"env.{each}" for each in env), *others):
        _assign(table, assignment)
    if command and table.get("entrypoint"):
        table["args"] = list(command)
    elif command:
        table["command"] = command[0] if len(command) == 1 else list(command)
    _make_paths_absolute(table)

    instance = chosen_instance()
    try:
        path = str(write_job(instance, name, table, replace=replace))
    except JobExists:
        raise ScheddError(
            f'The job "{name}" already exists in {instance.jobs}. To overwrite it, add --replace.'
        ) from None
    survey = examine(instance, [path])
    job = next(iter(survey.jobs), None)
    slot = job.timetable.next_after(time.time()) if job and job.enabled and job.timetable else None
    due = f", next due at {iso(slot, job.zone)}" if job and slot else ""
    click.echo(f"Wrote {printable(path)}{due}")
    # The file is valid, so these are about other things, such as a parent that is yet to be added.
    print_findings([Finding("warning", each.file, each.message) for each in survey.findings])


def _assign(table: dict[str, Any], assignment: str) -> None:
    key, equals, typed = assignment.partition("=")
    if not equals:
        raise click.UsageError('--env and --set take a name, "=" and a value.')
    key, dot, variable = key.strip().partition(".")
    if dot and key in ("env", "secrets") and isinstance(table.setdefault(key, {}), dict):
        table[key][variable] = typed
    elif isinstance(value := _value(key, typed), dict) and isinstance(table.get(key), dict):
        table[key] |= value
    else:
        table[key + dot + variable] = value


def _value(key: str, typed: str) -> Any:
    """TOML where the key takes that (10, false, ["a", "b"]), JSON for data, or else the text."""
    try:
        value = tomllib.loads(f"value = {typed}")["value"]
    except (ValueError, RecursionError):
        if key == "data" and typed.lstrip().startswith(("{", "[")):
            check_data(typed)
            return json.loads(typed)
        return typed
    problems: list[str] = []
    read_table(Job.KEYS, {key: value}, "/", problems)
    return typed if problems and not isinstance(value, list | dict) else value


def _make_paths_absolute(table: dict[str, Any]) -> None:
    """Make paths absolute, since in a job file they would be relative to that file's folder."""

    def absolute(value: Any, mark: str = "") -> Any:
        if isinstance(value, dict):
            return {name: absolute(item) for name, item in value.items()}
        if isinstance(value, list):
            return [absolute(item, mark) for item in value]
        if mark and isinstance(value, str) and value.startswith(mark):
            return f"{mark}{absolute(value[1:])}"
        is_path = isinstance(value, str) and value and not value.startswith("~")
        return os.path.abspath(value) if is_path else value

    python = str(table.get("python") or "")
    is_local = "/" in python or os.path.isdir(python)
    for key in ("workdir", "env_file", "secrets", *(["python"] if is_local else [])):
        table[key] = absolute(table.get(key))
    if isinstance(watch := table.get("watch"), str | list):  # where a final slash has a meaning
        globs = [watch] if isinstance(watch, str) else watch
        table["watch"] = absolute([f"{it}*" if str(it).endswith("/") else it for it in globs])
    table["systemd_env_file"] = absolute(table.get("systemd_env_file"), mark="-")


@click.command("remove")
@jobs_argument(required=True)
def remove_command(jobs: tuple[str, ...]) -> None:
    """Delete jobs' files.

    A run in progress finishes, and the job's history and logs stay. A file with instances goes by
    its own name, or by a pattern that matches them all.

    \b
    Examples:
      schedd remove backup
      schedd remove 'sales/*'
    """
    instance = chosen_instance()
    files = list(dict.fromkeys(file for word in jobs for file in _files_meant(instance, word)))
    for file in files:  # so that a mistake in one removes none
        removable(instance, file)
    for file in files:
        click.echo(f"Removed {printable(str(remove_job(instance, file)))}")


def _files_meant(instance: Instance, word: str) -> list[str]:
    """The files that a name or a pattern stands for.

    If a pattern matches only some jobs of a file, those are returned, for `removable` to refuse.
    """
    if not patterns.is_pattern(word) or locate(instance, word)[1]:
        return [word]
    jobs = jobs_on_disk(instance)
    chosen = dict.fromkeys(patterns.choose([word], jobs.steps))
    spared = {file for job, file in jobs.files.items() if not (job in chosen or jobs.steps[job])}
    return [job if jobs.files[job] in spared else jobs.files[job] for job in chosen]
