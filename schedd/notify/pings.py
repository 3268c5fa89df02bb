"""Calling a job's `ping` URL as Healthchecks expects: URL/start, then URL or URL/fail."""

import base64
import string
from http.client import HTTPException, InvalidURL
from urllib.parse import quote, unquote_to_bytes, urlsplit
from urllib.request import Request, urlopen

from schedd.errors import ScheddError
from schedd.notify.causes import cause_in

SECONDS = 10.0
_SUFFIXES = {"start": "/start", "failure": "/fail"}


def server_of(url: str) -> str:
    return url.split("/")[2]


def send(url: str, event: str, reason: str) -> None:
    """A failure's reason is posted. The job's output is not for a third party."""
    try:
        urlopen(_request(url, event, reason), timeout=SECONDS).close()
    except (InvalidURL, ValueError):
        raise ScheddError("the URL is malformed") from None
    except (OSError, HTTPException) as error:
        raise ScheddError(cause_in(str(error))) from None


def _request(url: str, event: str, reason: str) -> Request:
    parts = urlsplit(url)
    login, _, server = parts.netloc.rpartition("@")
    path = parts.path.rstrip("/") + _SUFFIXES[event] if event in _SUFFIXES else parts.path
    target = quote(f"{path}?{parts.query}" if parts.query else path, safe=string.punctuation)
    headers = {"User-Agent": "schedd"}
    if reason:
        headers["Content-Type"] = "text/plain; charset=utf-8"
    request = Request(f"{parts.scheme}://{server}{target}", reason.encode() or None, headers)
    if login:
        pair = unquote_to_bytes(login if ":" in login else f"{login}:")
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(pair).decode()}")
    return request
