"""`schedd install` and `schedd uninstall`."""

from typing import TYPE_CHECKING

import click

from schedd.cli.common import chosen_instance
from schedd.errors import ScheddError
from schedd.instance import SYSTEM, of_user
from schedd.text import printable

if TYPE_CHECKING:
    from schedd.install.service import Service

user_option = click.option("--user", is_flag=True, help="Your own service, not the system's.")


@click.command("install")
@user_option
def install_command(user: bool) -> None:
    """Set up and enable the systemd service.

    Writes the units and makes the folders, for a schedd that came from pip or pipx. Run it again
    after an upgrade: a running daemon is restarted, and its jobs carry on.

    \b
    Examples:
      sudo /opt/schedd/bin/schedd install && sudo systemctl start schedd
      schedd install --user && systemctl --user start schedd
    """
    for line in _service(user).install():
        click.echo(printable(line))


@click.command("uninstall")
@user_option
def uninstall_command(user: bool) -> None:
    """Stop and remove the systemd service.

    Jobs, settings, history and logs are kept.

    \b
    Example:
      sudo schedd uninstall
    """
    for line in _service(user).uninstall():
        click.echo(printable(line))


def _service(user: bool) -> "Service":
    from schedd.install.service import Service

    instance = chosen_instance(own=True)
    if instance not in (SYSTEM, of_user()):
        raise ScheddError(
            f"The service uses the standard folders, not {instance.config}. "
            "Leave out --home, and unset SCHEDD_HOME."
        )
    return Service(user)
