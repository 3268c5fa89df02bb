"""The how-tos' examples, run as they stand in docs/examples."""

import email
import re
import runpy
import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller

from tests.support import need_program, until

DOCS = Path(__file__).parents[2] / "docs"


def install(home, example):
    shutil.copytree(DOCS / "examples" / example, home.path, dirs_exist_ok=True)
    subprocess.run(["chmod", "-R", "go-w", home.path], check=True)


def test_the_pages_quote_the_examples_to_the_letter():
    quoted = set()
    for page in (DOCS / "howto").glob("*.md"):
        pattern = r"\]\(\.\./(examples/\S+)\):\n\n```\w+\n(.*?)```"
        for path, text in re.findall(pattern, page.read_text(), re.DOTALL):
            assert text == (DOCS / path).read_text(), path
            quoted.add(DOCS / path)
    assert quoted >= {*DOCS.glob("examples/**/*.py"), *DOCS.glob("examples/**/*.toml")}


def test_mail(home, client, monkeypatch):
    received = []

    class Mailbox:
        async def handle_DATA(self, server, session, envelope):
            received.append(email.message_from_bytes(envelope.content))
            return "451 Try again later" if len(received) == 1 else "250 OK"

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    install(home, "mail")
    job = home.instance.jobs / "send-mail.toml"
    text, count = re.subn("localhost:25", f"127.0.0.1:{port}", job.read_text())
    assert count == 1
    job.write_text(text + "retry_delay = 0\n")
    home.start()
    monkeypatch.setenv("SCHEDD_HOME", str(home.path))
    browser = runpy.run_path(str(home.path / "shop.py"))["app"].test_client()
    server = Controller(Mailbox(), "127.0.0.1", port, server_hostname="test", ready_timeout=60)
    server.start()
    try:
        form = {"email": "ada@example.org"}
        replies = [browser.post("/orders/7/confirm", data=form).json for _ in range(2)]
        run = client.wait(1, timeout=60)
    finally:
        server.stop()
    assert replies == [{"run": 1}] * 2
    assert (run["state"], run["attempt"]) == ("succeeded", 2)
    assert [(mail["To"], mail["Subject"], mail["Message-ID"]) for mail in received] == [
        ("ada@example.org", "Order 7", run["result"])
    ] * 2


@pytest.mark.slow
def test_polling(home, client):
    need_program("curl", "curl")

    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.path.encode())

    folder, listing = home.path / "pages", home.path / "pages.txt"

    def watch(count):
        listing.write_text("".join(f"http://127.0.0.1:{port}/{n}\n" for n in range(count)))
        script = DOCS / "examples/polling/watch_pages.py"
        command = [sys.executable, script, listing, folder, "every 10s"]
        subprocess.run(command, env=home.env, check=True)

    with ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        port = server.server_address[1]
        threading.Thread(target=server.serve_forever).start()
        try:
            watch(100)
            home.start()
            expected = {f"/{number}" for number in range(100)}
            until(
                lambda: {page.read_text() for page in folder.glob("*/page.html")} == expected,
                timeout=120,
            )
            for page in folder.iterdir():
                home.wait_for(page.name, "succeeded")
            home.stop()
        finally:
            server.shutdown()
    # A scheduled run's `created` is when it was due, however late a busy machine started it.
    firsts = [home.runs(page.name, "succeeded")[0] for page in sorted(folder.iterdir())]
    assert [round((run.created - run.slot) * 10) for run in firsts] == list(range(100))
    watch(60)
    assert len(list(home.instance.jobs.iterdir())) == 60
