"""`schedd web`."""

from importlib.util import find_spec
from pathlib import Path

import click

from schedd.cli.common import chosen_instance
from schedd.control import origin
from schedd.errors import ScheddError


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
def web_command(
    host: str, port: int, token_file: Path | None, allow_control: bool, names: tuple[str, ...]
) -> None:
    """Serve the dashboard, the JSON API and Prometheus metrics.

    Everything but /healthz needs the token, which is made at the first start. Started by root, it
    speaks HTTP as the user schedd-web, or else as nobody.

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
    serve(chosen_instance(), host, port, token_file, allow_control, names)
