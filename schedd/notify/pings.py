"""Calling a job's `ping` URL as Healthchecks expects: URL/start, then URL or URL/fail."""

import base64
import string
from http.client import HTTPException, InvalidURL
from urllib.parse import quote, unquote_to_bytes, urlsplit
from urllib.request import Request, urlopen

from schedd.errors import ScheddError
from schedd.notify.causes import error_in
from schedd.notify.limit import time_limit

SECONDS = 10.0
_SUFFIXES = {"start": "/start", "failure": "/fail"}


def send(url: str, event: str, outcome: str, rid: str | None = None) -> None:
    """Post a failure's outcome, or else just call. `rid` ties a run's end to its start."""
    try:
        with time_limit(SECONDS):
            urlopen(_request(url, event, outcome, rid)).close()
    except (InvalidURL, ValueError):
        raise ScheddError("the URL is malformed") from None
    except (OSError, HTTPException) as error:
        raise error_in(str(error)) from None


def _request(url: str, event: str, outcome: str, rid: str | None) -> Request:
    parts = urlsplit(url)
    login, _, server = parts.netloc.rpartition("@")
    path = parts.path.rstrip("/") + _SUFFIXES[event] if event in _SUFFIXES else parts.path
    query = "&".join(filter(None, (parts.query, rid and f"rid={rid}")))
    target = quote(f"{path}?{query}" if query else path, safe=string.punctuation)
    headers = {"User-Agent": "schedd"}
    if outcome:
        headers["Content-Type"] = "text/plain; charset=utf-8"
    request = Request(f"{parts.scheme}://{server}{target}", outcome.encode() or None, headers)
    if login:
        pair = unquote_to_bytes(login if ":" in login else f"{login}:")
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(pair).decode()}")
    return request
