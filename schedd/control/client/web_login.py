"""Asking `schedd web` for a login link, on the socket that is named after its port.

The sockets are beside the daemon's, so the sandbox of a job hides them too.
"""

import re
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypedDict

from schedd.control import origin
from schedd.control.connection import not_permitted
from schedd.errors import InvalidRequest, Unavailable, from_code
from schedd.instance import SYSTEM, Instance
from schedd.system import sockets
from schedd.system.wire import BlockingConnection

_PATIENCE = 60
_SITE = re.compile(r"https?://([\w.-]+|\[[\da-f:.]+\])(:\d{1,5})?", re.ASCII)


class LoginLink(TypedDict):
    site: str
    path: str
    user: str
    seconds: int  # for which it is valid


def socket_folder(instance: Instance) -> Path:
    return instance.runtime / "web"


def site_address(typed: str) -> str:
    """Normalise a typed address. Raises ValueError unless it is the root of a site."""
    if not _SITE.fullmatch(site := typed.strip().lower().removesuffix("/")):
        raise ValueError("give an address with no path, such as https://jobs.example.org")
    return site


def ask_for_link(instance: Instance, port: int | None) -> LoginLink:
    with ExitStack() as stack:
        servers = {}
        try:
            for path in _sockets(instance, port):
                with suppress(FileNotFoundError, ConnectionRefusedError):
                    servers[path.stem] = stack.enter_context(sockets.connect(path, _PATIENCE))
            if len(servers) != 1:
                raise _not_one(instance, port, [*servers])
            wire = BlockingConnection(servers.popitem()[1])
            with suppress(ConnectionError):  # the server reads only the owner's claim
                wire.send(origin.claim)
            reply = wire.receive()
        except PermissionError:
            raise not_permitted(instance) from None
        except (OSError, EOFError):
            raise Unavailable("schedd web did not answer. Try again.") from None
    if "error" in reply:
        raise from_code(reply["code"], reply["error"])
    link: LoginLink = reply["ok"]
    return link


def _sockets(instance: Instance, port: int | None) -> list[Path]:
    folder = socket_folder(instance)
    with suppress(FileNotFoundError):
        return [it for it in sorted(folder.iterdir()) if not port or it.stem == str(port)]
    return []


def _not_one(instance: Instance, port: int | None, found: list[str]) -> Exception:
    if found:
        return InvalidRequest(f"schedd web runs on ports {', '.join(found)}. Choose with --port.")
    start = "systemctl start schedd-web" if instance == SYSTEM else f"schedd {instance.options}web"
    where = f" on port {port}" if port else ""
    return Unavailable(
        f"schedd web is not running{where} for {instance.label}, or its log says why it gives no "
        f"links. To start it: {start}"
    )
