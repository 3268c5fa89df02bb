"""schedd backup and schedd restore"""

import os
import signal
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import click

from schedd.cli.common import chosen_instance
from schedd.control.state.lock import marked_as_command, try_lock
from schedd.control.state.owner import as_owner
from schedd.errors import Conflict, NotFound, PermissionDenied, ScheddError
from schedd.instance import Instance
from schedd.runner import journal
from schedd.store import backup
from schedd.system import processes
from schedd.text import plural, printable, size, wall_time


@click.command("backup")
@click.argument("file", type=click.Path(path_type=Path))
def backup_command(file: Path) -> None:
    """Copy the history, pauses and waiting runs to FILE.

    The daemon may be running or not. FILE is readable by you alone, and appears only once it is
    whole and checked. It may replace an earlier backup. Job files and logs are not part of it.

    \b
    Example:
      schedd backup /var/backups/schedd.db
    """
    instance = chosen_instance()
    if str(file) == "-":
        raise click.UsageError("A backup cannot go to standard output. Give the name of a file.")
    with _copying(instance.database, file), ExitStack() as cleanup:
        try:
            with as_owner(instance):
                snapshot = cleanup.enter_context(closing(backup.open_snapshot(instance.database)))
        except FileNotFoundError:
            raise NotFound(f"There is no {instance.database}: no daemon has run yet.") from None
        except PermissionError:
            raise PermissionDenied(f"You may not read {instance.database}. Use sudo.") from None
        backup.write(snapshot, instance.database, file.absolute())
    click.echo(f"Wrote {printable(str(file))} ({size(file.stat().st_size)}).")


@click.command("restore")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def restore_command(file: Path) -> None:
    """Replace the history, pauses and waiting runs with those in FILE.

    Stop the daemon first. The database that is replaced is kept beside the new one. No slot since
    the backup is run again, but enqueued runs that were unfinished in it are.

    \b
    Example:
      schedd restore /var/backups/schedd.db
    """
    instance = chosen_instance()
    live = instance.database
    if os.path.exists(live) and live.samefile(file):
        raise ScheddError(f"{file} is the live database itself.")
    with _copying(file, live), closing(backup.open_snapshot(file.absolute())) as snapshot:
        unfinished = backup.count_unfinished(snapshot)
        with as_owner(instance), _locked_and_idle(instance):
            taken = backup.put_in_place(snapshot, file, live)
    click.echo(f"Restored the state of {wall_time(taken)}. You can start the daemon now.")
    click.echo("It will record the slots since then as missed, and run none of them.")
    if unfinished:
        click.echo(
            f"It will run {plural(unfinished, 'enqueued run')} that may have run since. "
            f"To drop them first: schedd {instance.options}cancel JOB"
        )
    if os.path.exists(earlier := f"{live}{backup.SET_ASIDE_SUFFIX}"):
        click.echo(f"The earlier state is in {earlier}, until you delete it.")


@contextmanager
def _copying(source: Path, target: Path) -> Iterator[None]:
    """Clear up after a signal, and put SQLite's errors into words."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except sqlite3.Error as error:
        raise ScheddError(f"Cannot copy {source} to {target}: {error}.") from None


@contextmanager
def _locked_and_idle(instance: Instance) -> Iterator[None]:
    """Hold the daemon's lock, provided that no job is running."""
    try:
        lock = try_lock(instance)
    except PermissionError:
        raise PermissionDenied(f"You may not write to {instance.state}. Use sudo.") from None
    if lock is None:
        raise Conflict(f"A daemon is running for {instance.label}. Stop it first.")
    with lock, marked_as_command(instance):
        for runner in journal.runner_ids(instance.runners):
            snapshot = journal.read_journal(instance.runners, runner)
            for start, job, _ in snapshot.live if snapshot.complete else ():
                if processes.is_alive(start.pid, start.pid_start):
                    raise Conflict(
                        f'Run {start.run} of "{job}" is still going, and the restored state could '
                        f"start another beside it. Wait for it, or end process {start.pid}."
                    )
        yield
