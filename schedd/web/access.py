"""Who may ask, as far as that is a matter of HTTP: cookies, and the Host and CSRF checks.

Browsers send a host's cookies to all of its ports. So a session has two secrets: its cookie, and
a root path that all its pages are under. The cookie is sent only there, and counts only there.
"""

import os
import re
import secrets
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from urllib.parse import unquote

from flask import Request, Response

from schedd.control.access import Role
from schedd.control.rights import Rights
from schedd.web.channel import (
    LOG_IN,
    LOG_OUT,
    NOT_OWN_FORM,
    PEEK,
    USE_LINK,
    WHO,
    BackendClient,
    Refusal,
    Who,
    credential,
)
from schedd.web.sessions import is_same

_MOST_OUTCOMES = 1000

# Nobody else's DNS can point one of these at this server.
_SAFE_HOST = re.compile(r"[\d.]+|\[[\da-f:.]+\]|(.+\.)?localhost")

_LINK = re.compile(r"https?://[^/]+/login/([\w-]+)")

ROOT = re.compile(r"/~[\w-]+(?=/)", re.ASCII)


class Outcome(NamedTuple):
    """What came of a form."""

    text: str
    is_refusal: bool = False
    typed: Mapping[str, str] = {}  # to put back in its fields


class Login(NamedTuple):
    root: str
    csrf: str
    outcomes: dict[tuple[str, str], Outcome]  # of all sessions, by root and page

    def leave(self, address: str, outcome: Outcome) -> None:
        """Keep an outcome for the next view of a page."""
        self.outcomes[self.root, unquote(address).rstrip("/")] = outcome
        for oldest in list(self.outcomes)[:-_MOST_OUTCOMES]:
            self.outcomes.pop(oldest, None)

    def take(self, path: str) -> Outcome | None:
        return self.outcomes.pop((self.root, path.rstrip("/")), None)


class Visitor(NamedTuple):
    name: str | None  # None for the token
    rights: Rights
    session: Login | None  # None for a caller who has shown the token itself


def bearer_token(request: Request) -> str | None:
    """None for any other scheme, which may be a proxy's."""
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def _name(host: str) -> str:
    return re.sub(r"^\w+://|\.?(:\d+)?/?$", "", host.lower())


class Access:
    def __init__(self, channel: BackendClient, names: Iterable[str], port: int) -> None:
        self._channel = channel
        self._names = {_name(name) for name in (*names, os.uname().nodename)}
        self._cookie = f"schedd-{port}"
        self._outcomes: dict[tuple[str, str], Outcome] = {}

    def check_source(self, request: Request) -> None:
        host = request.headers.get("Host", "").lower()
        if _name(host) not in self._names and not _SAFE_HOST.fullmatch(_name(host)):
            raise Refusal(
                403, f'This server does not answer to "{_name(host)}". To let it: --allow-host NAME'
            )
        origin = request.headers.get("Origin")
        if request.method == "POST" and origin and origin.lower().partition("://")[2] != host:
            raise Refusal(
                403, "This request came from another site, or through a proxy that changes Host."
            )

    def note_credential(self, request: Request) -> None:
        """Have all that is asked of the privileged process for this request carry it."""
        session = {"key": request.cookies.get(self._cookie, ""), "root": request.script_root}
        credential.set(session if (token := bearer_token(request)) is None else {"token": token})

    def admit(self, request: Request) -> Visitor:
        who: Who = self._channel.ask(WHO)
        rights = Rights(who["user"] or "", [Role[it] for it in who["roles"]], {*who["jobs"]})
        if "csrf" not in who:
            return Visitor(who["user"], rights, None)
        if request.method == "POST" and not is_same(request.form.get("csrf", ""), who["csrf"]):
            raise Refusal(403, NOT_OWN_FORM)
        return Visitor(who["user"], rights, Login(request.script_root, who["csrf"], self._outcomes))

    def log_in(self, request: Request, target: str, outcome: Outcome | None = None) -> Response:
        """Trade the token, or a link in its place, for a session, and redirect to `target`."""
        given = request.form.get("token", "")
        if link := _LINK.fullmatch(given.strip()):
            return self.use_link(request, link[1], target, outcome)
        return self._begin(request, target, outcome, LOG_IN, token=given)

    def user_of_link(self, code: str) -> str:
        return str(self._channel.ask(PEEK, code=code))

    def use_link(
        self, request: Request, code: str, target: str = "/", outcome: Outcome | None = None
    ) -> Response:
        mark = request.form.get("once", "")
        return self._begin(request, target, outcome, USE_LINK, code=code, mark=mark)

    def _begin(
        self, request: Request, target: str, outcome: Outcome | None, how: str, **proof: str
    ) -> Response:
        # This cookie admits nobody. It lets a logout in one tab end the sessions of the others.
        browser = request.cookies.get(f"{self._cookie}-browser", "")[:64] or secrets.token_hex(16)
        key, root = self._channel.ask(how, browser=browser, **proof)
        if outcome:
            Login(root, "", self._outcomes).leave(target, outcome)
        is_tls = request.headers.get("Origin", "").startswith("https:")
        response = Response(status=303, headers={"Location": root + target})
        for suffix, value, path in (("", key, f"{root}/"), ("-browser", browser, "/login")):
            response.set_cookie(
                self._cookie + suffix,
                value,
                path=path,
                httponly=True,
                samesite="Lax",
                secure=is_tls,
            )
        return response

    def log_out(self, request: Request, response: Response) -> None:
        self._channel.ask(LOG_OUT, csrf=request.form.get("csrf", ""))
        response.delete_cookie(self._cookie, path=f"{request.script_root}/")
