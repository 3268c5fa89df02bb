"""`schedd daemon`."""

import click

from schedd.cli.common import chosen_instance
from schedd.errors import ScheddError


@click.command("daemon")
def daemon_command() -> None:
    """Run the scheduler in the foreground.

    Jobs that are running when it stops carry on, and the next daemon records their results.

    \b
    Example:
      schedd --home . daemon
    """
    from schedd.daemon.log import begin_error_line
    from schedd.daemon.main import run
    from schedd.daemon.state_files import StateLost

    try:
        run(chosen_instance(own=True))
    except StateLost:
        raise  # the daemon has logged it
    except (ScheddError, OSError):
        begin_error_line()  # or `journalctl -p warning` would not show why the daemon stopped
        raise
