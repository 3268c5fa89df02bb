"""`schedd web` and `schedd web-login`."""

from importlib.util import find_spec
from pathlib import Path

import click

from schedd.cli.common import chosen_instance, parsing
from schedd.control import origin
from schedd.control.client.web_login import ask_for_link, site_address
from schedd.errors import ScheddError
from schedd.text import plural, printable


def _site(_: click.Context, option: click.Parameter, typed: str | None) -> str | None:
    # As an option's `type`, it would lose the error's message in older versions of click.
    with parsing(option.opts[0]):
        return None if typed is None else site_address(typed)


@click.command("web")
@click.option(
    "--host", metavar="ADDRESS", default="127.0.0.1", show_default=True, help="Where to listen."
)
@click.option(
    "--port",
    metavar="PORT",
    type=click.IntRange(0, 65535),
    default=8470,
    help="The port: 8470 unless given, and any free one if 0.",
)
@click.option(
    "--token-file",
    metavar="FILE",
    type=click.Path(path_type=Path, readable=False),
    help="Read the token from FILE, not from web-token in the state folder.",
)
@click.option(
    "--allow-control", is_flag=True, help="Allow run now, enqueue, cancel, retry, pause and drain."
)
@click.option(
    "--allow-host",
    "names",
    metavar="NAME",
    multiple=True,
    help="Also answer to this DNS name, such as a reverse proxy's. May be repeated.",
)
@click.option(
    "--public-url",
    metavar="URL",
    callback=_site,
    help="The address that browsers use, such as a TLS proxy's. Links of web-login begin with it.",
)
def web_command(
    host: str,
    port: int,
    token_file: Path | None,
    allow_control: bool,
    names: tuple[str, ...],
    public_url: str | None,
) -> None:
    """Serve the dashboard, the JSON API and Prometheus metrics.

    People log in with `schedd web-login`. Programs send the token, which is made at the first
    start. Started by root, it speaks HTTP as the user schedd-web, or else as nobody.

    \b
    Examples:
      schedd web
      schedd web --port 9000 --allow-control
    """
    if missing := [name for name in ("flask", "waitress") if not find_spec(name)]:
        raise ScheddError(
            f'schedd web needs the "web" extra ({", ".join(missing)} not found). Install schedd '
            "again with it. In its source folder: pip install '.[web]'"
        )
    from schedd.web.main import serve

    origin.as_web()
    serve(chosen_instance(), host, port, token_file, allow_control, names, public_url)


@click.command("web-login")
@click.option(
    "--url",
    metavar="URL",
    callback=_site,
    help="Begin the link with this, such as your end of an ssh tunnel.",
)
@click.option(
    "--port",
    metavar="PORT",
    type=click.IntRange(1, 65535),
    help="Which `schedd web` to ask, if several are running.",
)
def web_login_command(url: str | None, port: int | None) -> None:
    """Print a link that logs you in to the dashboard, with your own rights.

    It works once, within five minutes. Whoever opens it acts in your name, so do not share it.

    \b
    Examples:
      schedd web-login
      ssh SERVER schedd web-login --url http://localhost:9000
    """
    link = ask_for_link(chosen_instance(), port)
    click.echo((url or link["site"]) + link["path"])
    minutes = plural(link["seconds"] // 60, "minute")
    click.echo(f"It logs in as {printable(link['user'])}, once, within {minutes}.", err=True)
