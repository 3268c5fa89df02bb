"""Who may ask: the token, the sessions that it is exchanged for, and the Host and CSRF checks.

Browsers send a host's cookies to all of its ports. So a session has two secrets: its cookie, and
a root path that all its pages are under. The cookie is sent only there, and counts only there.
"""

import hmac
import os
import re
import secrets
import threading
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote

from flask import Request, Response

from schedd.web.channel import Refusal

_SESSION_SECONDS = 12 * 3600
_MOST_SESSIONS = 1000

# Nobody else's DNS can point one of these at this server.
_SAFE_HOST = re.compile(r"[\d.]+|\[[\da-f:.]+\]|(.+\.)?localhost")

ROOT = re.compile(r"/~[\w-]+(?=/)", re.ASCII)


class Outcome(NamedTuple):
    """What came of a form."""

    text: str
    is_refusal: bool = False
    typed: Mapping[str, str] = {}  # to put back in its fields


@dataclass
class Login:
    root: str
    csrf: str
    ends: float
    browser: str  # the same for all the sessions that one browser has begun
    _outcomes: dict[str, Outcome] = field(default_factory=dict)

    def leave(self, address: str, outcome: Outcome) -> None:
        """Keep an outcome for the next view of a page."""
        self._outcomes[unquote(address).rstrip("/")] = outcome

    def take(self, path: str) -> Outcome | None:
        return self._outcomes.pop(path.rstrip("/"), None)


def _same(given: str, known: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), known.encode())


def _name(host: str) -> str:
    return re.sub(r"^\w+://|\.?(:\d+)?/?$", "", host.lower())


class Access:
    def __init__(self, token: str, names: Iterable[str], port: int) -> None:
        self._token = token
        self._names = {_name(name) for name in (*names, os.uname().nodename)}
        self._cookie = f"schedd-{port}"
        self._sessions: dict[str, Login] = {}
        self._lock = threading.Lock()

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

    def admit(self, request: Request) -> Login | None:
        """The caller's session, or None for a caller who has shown the token itself."""
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer":  # other schemes may be a proxy's
            self._check_token(given)
            return None
        session = self._sessions.get(request.cookies.get(self._cookie, ""))
        if (
            not session
            or (session.ends < time.time() and request.path != "/logout")
            or not _same(request.script_root, session.root)
        ):
            raise Refusal(401, 'Log in, or send the header "Authorization: Bearer TOKEN".')
        if request.method == "POST" and not _same(request.form.get("csrf", ""), session.csrf):
            raise Refusal(403, "This form is not from your session. Reload its page and try again.")
        return session

    def log_in(self, request: Request, target: str, outcome: Outcome | None = None) -> Response:
        """Begin a session, and redirect to `target` under its root."""
        self._check_token(request.form.get("token", ""))
        key, csrf = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
        root = f"/~{secrets.token_urlsafe(16)}"
        # This cookie admits nobody. It lets a logout in one tab end the sessions of the others.
        browser = request.cookies.get(f"{self._cookie}-browser", "")[:64] or secrets.token_hex(16)
        session = Login(root, csrf, time.time() + _SESSION_SECONDS, browser)
        if outcome:
            session.leave(target, outcome)
        with self._lock:
            self._sessions[key] = session
            if len(self._sessions) > _MOST_SESSIONS:
                del self._sessions[next(iter(self._sessions))]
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
        with self._lock:
            if own := self._sessions.get(request.cookies.get(self._cookie, "")):
                sessions = self._sessions.items()
                self._sessions = {key: it for key, it in sessions if it.browser != own.browser}
        response.delete_cookie(self._cookie, path=f"{request.script_root}/")

    def _check_token(self, given: str) -> None:
        if not _same(given.strip(), self._token):
            raise Refusal(401, "That is not the token.")
