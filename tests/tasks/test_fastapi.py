"""The FastAPI how-to, run as it stands in docs/examples."""

import json
import subprocess
import sys
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from tests.client.test_examples import DOCS, install
from tests.support import free_port, until

pytestmark = pytest.mark.slow


def test_the_application_with_a_daemon(home):
    def ask(path, order=None):
        body = order and json.dumps(order).encode()
        request = Request(
            f"http://127.0.0.1:{port}{path}", body, {"Content-Type": "application/json"}
        )
        try:
            with build_opener(ProxyHandler({})).open(request, timeout=60) as reply:
                return reply.status, reply.read().decode()
        except HTTPError as error:
            return error.code, None
        except OSError:
            return None

    def outcome(run):
        return until(lambda: (reply := ask(f"/invoices/{run}"))[0] != 202 and reply, timeout=120)

    install(home, "fastapi")
    home.start()
    port, page = free_port(), (DOCS / "howto/fastapi.md").read_text()
    command = [sys.executable, "-m", "uvicorn", "api:app", f"--port={port}"]
    order = json.loads(page.partition("--json '")[2].partition("'")[0])
    with subprocess.Popen(command, cwd=home.path, env=home.env) as server:
        try:
            assert until(lambda: ask("/invoices/1"), "uvicorn", 120)[0] == 404
            for status, (got, body) in ((202, ask("/invoices", order)), (200, outcome(1))):
                assert got == status and f"\n{body}\n" in page
            ask("/invoices", order | {"prices": []})
            assert outcome(2)[0] == 500
        finally:
            server.terminate()
    assert "tasks.invoice" in home.run("history", "shop").stdout


def test_its_own_test_with_none(home):
    install(home, "fastapi")
    command = [sys.executable, "-m", "pytest", "-q"]
    done = subprocess.run(command, cwd=home.path, env=home.env, text=True, capture_output=True)
    assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout
