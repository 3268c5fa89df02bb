"""`schedd web` as a real process, and a plain HTTP client for it."""

import http.client
import json
import re
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from urllib.parse import urlencode

from schedd.web.access import Access
from schedd.web.app import build_app
from tests.support import until

# The HTTP process may not be able to read Python's files, so each test checks that it reads none.
WATCHED = """
import os, sys
def watch(event, arguments):
    if event == "import" or (event == "open" and arguments[0] != os.devnull):
        print("READ AFTER THE FORK:", arguments[0], file=sys.stderr)
os.register_at_fork(after_in_child=lambda: sys.addaudithook(watch))
from schedd.cli import main
main()
"""


def client_of(ask, allow_control=False):
    """A client of the pages in this process, with the token's rights. `ask` is their backend."""
    channel = SimpleNamespace(ask=ask)
    return build_app(channel, Access(channel, [], 0), allow_control).test_client()


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str


class Server:
    def __init__(self, home, process, errors):
        self.process, self.errors = process, errors

        def announced():
            assert process.poll() is None, errors.read_text()
            return re.search(r"token is in (.*)\nServing (http://(.*):(\d+))/", errors.read_text())

        token_file, self.url, self.host, port = until(announced, "the server", 60).groups()
        self.port, self.token = int(port), Path(token_file).read_text("utf-8-sig").strip()

    def send(self, method, path, body=None, **headers):
        with closing(http.client.HTTPConnection(self.host, self.port, timeout=60)) as connection:
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read().decode())

    def call(self, method, path, body=None, status=200, **headers):
        reply = self.send(method, path, body, Authorization=f"Bearer {self.token}", **headers)
        assert reply.status == status, reply.text
        return reply.text

    def get(self, path, status=200, **headers):
        text = self.call("GET", path, status=status, **headers)
        return json.loads(text) if path.startswith("/api/") else text

    def post(self, path, status=200, **arguments):
        return json.loads(self.call("POST", path, json.dumps(arguments), status))

    def form(self, path, fields, **headers):
        headers["Content-Type"] = "application/x-www-form-urlencoded"
        return self.send("POST", path, urlencode(fields), **headers)

    def log_in(self, link=None):
        """The cookie, the path that the session's pages are under, and the value for forms."""
        headers = self.form(link or "/login", {} if link else {"token": self.token}).headers
        cookie, root = headers["Set-Cookie"].split(";")[0], headers["Location"].removesuffix("/")
        page = self.send("GET", f"{root}/", Cookie=cookie).text
        return cookie, root, re.search(r'name="csrf" value="(.+?)"', page)[1]

    def http_pid(self):
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children")
        return int(until(children.read_text, "the HTTP process"))


@contextmanager
def serving(home, *options, **popen):
    errors = home.path / f"web{len([*home.path.glob('web*.err')])}.err"
    command = [sys.executable, "-c", WATCHED, "web", "--port", "0", *map(str, options)]
    with errors.open("wb") as stderr:
        process = subprocess.Popen(command, env=home.env, stderr=stderr, **popen)
    try:
        yield Server(home, process, errors)
    finally:
        process.terminate()
        process.wait(60)
    assert not re.search("Traceback|READ AFTER", errors.read_text()), errors.read_text()
