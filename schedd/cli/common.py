"""What the subcommands share."""

import json

import click

from schedd.instance import Instance, locate

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def chosen_instance(*, own: bool = False) -> Instance:
    options = click.get_current_context().find_root().params
    return locate(options["home"], options["system"], own=own)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))
