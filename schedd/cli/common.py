"""What the subcommands share."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import click

from schedd.instance import Instance, locate
from schedd.text import printable

if TYPE_CHECKING:
    from schedd.model import Period

_Command = TypeVar("_Command", bound=Callable[..., Any])
_MOST_FILES_READ = 5  # to complete the names of their steps and instances

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def chosen_instance(*, own: bool = False) -> Instance:
    options = click.get_current_context().find_root().params
    return locate(options["home"], options["system"], own=own)


def period_options(what: str) -> Callable[[_Command], _Command]:
    """--since and --until, which `chosen_period` reads."""
    since = f'Only {what} from then on: "2h", "03:10", "last tuesday" or "2027-03-01 09:00".'
    until = f"Only {what} up to then. A date includes that whole day."
    return lambda command: click.option("--since", metavar="TIME", help=since)(
        click.option("--until", metavar="TIME", help=until)(command)
    )


def chosen_period(since: str | None, until: str | None) -> "Period":
    from schedd.errors import InvalidRequest
    from schedd.model import ALWAYS

    if since is None and until is None:
        return ALWAYS
    from schedd.config.periods import period

    try:
        return period(since, until)
    except InvalidRequest as error:
        raise click.UsageError(f"--{error}") from None


@contextmanager
def parsing(option: str, *errors: type[Exception]) -> Iterator[None]:
    """Report a ValueError, or one of `errors`, as a bad value of this option or argument."""
    caught: tuple[type[Exception], ...] = (ValueError, *errors)
    try:
        yield
    except caught as error:
        raise click.BadParameter(printable(str(error)), param_hint=option) from None


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def complete_job(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    """Complete a job's name from jobs.d, which needs neither a daemon nor its state."""
    from schedd.config.folder import other_files, scan
    from schedd.config.search import names_in

    options = context.find_root().params
    # The shell hands over the words as they were typed.
    home = options.get("home") and os.path.expandvars(os.path.expanduser(options["home"]))
    try:
        names = scan(locate(home, bool(options.get("system"))).jobs).files
    except OSError:
        return []
    near = [name for name in names if name.startswith(typed) or name in other_files(typed)]
    if len(near) <= _MOST_FILES_READ:
        near = [job for file in near for job in names_in(names[file], file) or [file]]
    return sorted(name for name in near if name.startswith(typed))


def job_argument(name: str = "job", **options: Any) -> Callable[[_Command], _Command]:
    """`@job_argument()`, or `@job_argument(required=False)`: a JOB that the shell completes."""
    return click.argument(name, shell_complete=complete_job, **options)


def jobs_argument(*, required: bool = False) -> Callable[[_Command], _Command]:
    """An argument `jobs` of any number of names and patterns, for `choosing.choose`."""
    metavar = "JOB..." if required else "[JOB]..."
    return job_argument("jobs", metavar=metavar, nargs=-1, required=required)


def name_broken(job: str, reason: str) -> str:
    """A job's error, with the job's name unless the error starts with the path of its file."""
    return reason if reason.startswith("/") else f"{job}: {reason}"
