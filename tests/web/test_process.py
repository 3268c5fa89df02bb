import os
import pwd
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import is_alive, need_root, until
from tests.web.server import serving


def test_the_token_is_private_kept_and_not_logged(home):
    with serving(home) as first:
        assert first.host == "127.0.0.1"
        assert "No jobs yet" in first.get("/")
    path = home.instance.state / "web-token"
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert first.process.returncode == 0
    assert len(first.token) == 64 and first.token not in first.errors.read_text()
    with serving(home) as second:
        assert second.token == first.token


def test_a_token_file_as_windows_saves_it(home):
    (path := home.path / "token").write_bytes(b"\xef\xbb\xbfa-token-of-my-own\r\n")
    path.chmod(0o644)
    with serving(home, "--token-file", path) as web:
        assert web.send("GET", "/api/jobs", Authorization="bearer a-token-of-my-own").status == 200
    assert "every user can read the token" in web.errors.read_text()
    assert not (home.instance.state / "web-token").exists()


@pytest.mark.parametrize("content", [None, b"", b"short", "a-token-of-my-own".encode("utf-16")])
def test_an_unusable_token_file_is_refused(home, content):
    if content is not None:
        (home.path / "token").write_bytes(content)
    said = home.run("web", "--port", 0, "--token-file", home.path / "token", status=1).stderr
    assert str(home.path / "token") in said and "To make one" in said


def test_a_port_in_use(home, web):
    said = home.run("web", "--port", web.port, status=1).stderr
    assert "Address already in use" in said and "--port" in said


def test_without_the_extra(home):
    code = "import sys; sys.modules['flask'] = None; from schedd.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "web"], env=home.env, capture_output=True)
    assert done.returncode == 1 and b'needs the "web" extra (flask not found)' in done.stderr


def test_http_is_spoken_without_root_and_without_the_state(web):
    need_root()
    web.get("/")
    process = Path(f"/proc/{web.http_pid()}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    (uid,), (gid,) = set(status["Uid"].split()), set(status["Gid"].split())
    assert pwd.getpwuid(int(uid)).pw_name in ("schedd-web", "nobody") and gid != "0"
    assert not status["Groups"].strip() and int(status["CapPrm"], 16) == 0

    tcp = {f"socket:[{line.split()[9]}]" for line in Path("/proc/net/tcp").read_text().splitlines()}
    assert not tcp & {os.readlink(link) for link in Path(f"/proc/{web.process.pid}/fd").iterdir()}


def test_an_ordinary_user_can_serve_their_own(home):
    need_root()
    nobody = pwd.getpwnam("nobody")
    os.chown(home.path, nobody.pw_uid, nobody.pw_gid)
    with serving(home, user=nobody.pw_uid, group=nobody.pw_gid, cwd="/") as web:
        assert web.get("/api/jobs")["total"] == 0


def test_neither_process_outlives_the_other(home):
    with serving(home) as web:
        child = web.http_pid()
        web.process.kill()
        until(lambda: not is_alive(child), "the HTTP process to end")
    with serving(home) as web:
        os.kill(web.http_pid(), signal.SIGKILL)
        assert web.process.wait(30) == 1
    assert "serves HTTP has ended (Killed)" in web.errors.read_text()


def test_idle_and_half_sent_requests_hold_no_thread(web):
    with ExitStack() as callers:
        for _ in range(50):
            caller = callers.enter_context(socket.create_connection((web.host, web.port)))
            caller.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n")
        assert web.send("GET", "/healthz").status == 200


def test_it_outlasts_the_daemon_and_says_so(home):
    home.write_job("nightly", command="true", schedule="0 3 * * *")
    home.start()
    with serving(home, "--allow-control") as web:
        assert web.send("GET", "/healthz").text == '{"ok":true}\n'
        home.stop()
        until(lambda: web.send("GET", "/healthz").status == 503, "/healthz to notice")
        assert "The daemon is down" in web.get("/") and "The daemon is down" in web.get(
            "/jobs/nightly"
        )
        assert "The daemon is down" in web.get("/timeline")
        assert "schedd_daemon_up 0.0" in web.get("/metrics")
        assert "not running" in web.post("/api/jobs/nightly/trigger", 503)["error"]
        assert web.post("/api/jobs/nightly/pause") == {"changed": True}
        home.start()
        assert web.post("/api/jobs/nightly/resume") == {"changed": True}


def test_every_thread_of_both_processes_gives_way_to_jobs(web):
    web.get("/")
    for pid in (web.process.pid, web.http_pid()):
        for thread in map(int, os.listdir(f"/proc/{pid}/task")):
            assert os.sched_getscheduler(thread) == os.SCHED_BATCH
            assert os.getpriority(os.PRIO_PROCESS, thread) == min(19, os.nice(0) + 5)
