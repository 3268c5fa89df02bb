"""The token, the links and the sessions. The privileged process alone has them."""

import hmac
import secrets
import threading
import time
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from schedd.web.channel import Refusal
from schedd.web.users import TOKEN_HOLDER, User

LINK_SECONDS = 300
_SESSION_SECONDS = 12 * 3600
_MOST_EACH = 1000  # for each user, so that nobody pushes out another's

_NO_SESSION = 'Log in, or send the header "Authorization: Bearer TOKEN".'
_NO_LINK = "This link has expired or has been used. For a new one, run schedd web-login."


class Session(NamedTuple):
    user: User
    ends: float
    root: str  # the path that its pages are under
    csrf: str
    browser: str  # the same for all the sessions that one browser has begun


@dataclass
class _Link:
    user: User
    ends: float
    used_by: str | None = None  # the mark of the form that was sent
    key: str = ""  # of the session that this began


T = TypeVar("T", Session, _Link)


def is_same(given: str, known: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), known.encode(errors="replace"))


class Sessions:
    def __init__(self, token: str) -> None:
        self._token, self._lock = token, threading.RLock()
        self._sessions: dict[str, Session] = {}
        self._links: dict[str, _Link] = {}

    def check_token(self, given: str) -> User:
        if not (self._token and is_same(given, self._token)):
            raise Refusal(401, "That is not the token.")
        return TOKEN_HOLDER

    def find(self, key: str, root: str, *, may_have_ended: bool = False) -> Session:
        session = self._sessions.get(key)
        if (
            not session
            or (session.ends < time.time() and not may_have_ended)
            or not is_same(root, session.root)
        ):
            raise Refusal(401, _NO_SESSION)
        return session

    def begin(self, user: User, browser: str) -> tuple[str, str]:
        """Returns the session's key and its root."""
        root, csrf = f"/~{secrets.token_urlsafe(16)}", secrets.token_urlsafe(32)
        session = Session(user, time.time() + _SESSION_SECONDS, root, csrf, browser)
        return self._add(self._sessions, session), root

    def end_all_like(self, session: Session) -> None:
        with self._lock:
            for key in [key for key, it in self._sessions.items() if it.browser == session.browser]:
                del self._sessions[key]

    def new_link(self, user: User) -> str:
        return self._add(self._links, _Link(user, time.time() + LINK_SECONDS))

    def user_of_link(self, code: str) -> User:
        link = self._links.get(code)
        if not link or link.ends < time.time() or link.used_by is not None:
            raise Refusal(401, _NO_LINK)
        return link.user

    def use_link(self, code: str, mark: str, browser: str) -> tuple[str, str]:
        """As `begin`. A double click sends one form twice, and the browser takes the last reply."""
        with self._lock:
            link = self._links.get(code)
            is_repeat = link and link.used_by and is_same(mark, link.used_by)
            if link and is_repeat and link.ends >= time.time() and link.key in self._sessions:
                return link.key, self._sessions[link.key].root
            key, root = self.begin(self.user_of_link(code), browser)
            self._links[code].used_by, self._links[code].key = mark, key
            return key, root

    def _add(self, table: dict[str, T], entry: T) -> str:
        with self._lock:
            table[new := secrets.token_urlsafe(32)] = entry
            own = [key for key, it in table.items() if it.user.uid == entry.user.uid]
            for key in own[:-_MOST_EACH]:
                del table[key]
        return new
