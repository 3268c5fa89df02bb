"""`schedd daemon`."""

import click

from schedd.cli.common import chosen_instance


@click.command("daemon")
def daemon_command() -> None:
    """Run the scheduler in the foreground.

    Jobs that are running when it stops carry on, and the next daemon records their results.

    \b
    Example:
      schedd --home . daemon
    """
    from schedd.daemon.main import run

    run(chosen_instance(own=True))
