"""schedd notify-test"""

import os
import time

import click

from schedd.cli.common import chosen_instance, parsing
from schedd.config.job_kinds import recipient
from schedd.config.settings import load_settings
from schedd.errors import ScheddError
from schedd.notify.channels import find_channel, send
from schedd.notify.message import Message
from schedd.text import iso, printable


@click.command("notify-test")
@click.argument("channel")
def notify_test_command(channel: str) -> None:
    """Send a test message to a channel.

    CHANNEL is a name from [channels] in schedd.toml, or mail:ADDRESS. The message is sent once,
    from here, and no daemon is needed.

    \b
    Examples:
      schedd notify-test ops
      schedd notify-test mail:root
    """
    with parsing("CHANNEL"):
        name = recipient.read(channel, "")
    found = find_channel(load_settings(chosen_instance()), name)
    now = iso(int(time.time()))
    message = Message("test", "notify-test", os.uname().nodename, now, f"a test of {name}")
    try:
        send(found, message)
    except ScheddError as error:
        raise ScheddError(f"cannot send to {name}: {error}") from None
    click.echo(f"Sent a test message to {printable(name)}.")
