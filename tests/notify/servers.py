"""Real receivers on loopback. Each holds its port from the start, and refuses until `open`."""

import asyncio
import email
import email.policy
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from aiosmtpd.smtp import SMTP

TOKEN = "t0k3n-in-the-url"


class Mail(NamedTuple):
    envelope: list[str]
    message: email.message.EmailMessage

    @classmethod
    def parse(cls, envelope, content):
        return cls(envelope, email.message_from_bytes(content, policy=email.policy.default))

    @property
    def text(self):
        return self.message.get_body(("plain",)).get_content().replace("\r\n", "\n")


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    body: str


class WebServer:
    def __init__(self):
        self.requests, self.status, self._thread = [], 200, None
        self.asked, self.is_dripping, self.most_bytes = 0, False, 10**9
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                owner.asked += 1
                if owner.is_dripping:
                    return self.drip()
                status = owner.status if len(body.encode()) <= owner.most_bytes else 413
                if status == 200:
                    owner.requests.append(Request(self.command, self.path, self.headers, body))
                self.send_response(status, f"about {self.path}")
                self.end_headers()
                self.wfile.write(self.path.encode())

            def drip(self):
                with suppress(OSError):
                    self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
                    while owner.is_dripping:
                        self.wfile.write(b"z")
                        time.sleep(0.1)

            do_GET = do_POST = answer

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self._server.server_bind()
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.channel = f"json://{self.address}/{TOKEN}"
        self.url = f"http://{self.address}/{TOKEN}"

    def hang(self):
        """Take connections, and never answer."""
        self._server.socket.listen(128)

    def open(self):
        self.hang()
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.05,))
        self._thread.start()

    def close(self):
        self.is_dripping = False
        if self._thread:
            self._server.shutdown()
        self._server.server_close()

    @property
    def paths(self):
        return [it.path.removeprefix(f"/{TOKEN}").partition("?")[0] for it in self.requests]

    @property
    def rids(self):
        return [request.path.partition("?rid=")[2] for request in self.requests]


class MailServer:
    def __init__(self):
        self.mails, self._thread = [], None
        self._socket = socket.socket()
        self._socket.bind(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._socket.getsockname()[1]}"
        self.channel = f"mailto://{self.address}?from={TOKEN}@example.org&to=ops@example.org"

    async def handle_DATA(self, server, session, envelope):
        self.mails.append(Mail.parse(envelope.rcpt_tos, envelope.content))
        return "250 OK"

    def open(self):
        self._loop = loop = asyncio.new_event_loop()
        loop.run_until_complete(
            loop.create_server(lambda: SMTP(self, hostname="test", loop=loop), sock=self._socket)
        )
        self._thread = threading.Thread(target=loop.run_forever)
        self._thread.start()

    def close(self):
        if self._thread:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
        self._socket.close()


class Sendmail:
    """A program that keeps its arguments and its input."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        program = folder / "sendmail"
        program.write_text(
            f'#!/bin/sh\ncd {folder}\n{{ echo "$@"; cat; }} >$$.part\nmv $$.part $$.mail\n'
        )
        program.chmod(0o755)

    @property
    def mails(self):
        """The envelope is the program's arguments."""
        parts = [path.read_bytes().partition(b"\n") for path in self.folder.glob("*.mail")]
        return [Mail.parse(arguments.decode().split(), content) for arguments, _, content in parts]
