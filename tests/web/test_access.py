import re

import pytest

from schedd.web.channel import Refusal
from schedd.web.operations import OPERATIONS
from schedd.web.privileged import PrivilegedBackend
from tests.web.conftest import HIDDEN
from tests.web.server import client_of

OPEN = ("api.healthz", "hooks.deliver", "login", "login_by_link", "static")


def routes(job, run, flow=1):
    """Every route that the application has, so that a new one cannot be forgotten here."""
    app = client_of(None).application
    for rule in app.url_map.iter_rules():
        if rule.endpoint not in OPEN:
            path = re.sub(r"<(int:)?run>", str(run), re.sub(r"<\w+:job>", job, rule.rule))
            path = re.sub(r"<(\w+:)?flow>", str(flow), path)
            path = re.sub(r"<any.*>", "retry", path.replace("<action>", "trigger"))
            yield ("POST" if "POST" in rule.methods else "GET"), path


def state_of(site):
    return site.runs("report"), site.rows("SELECT paused_at FROM job_states WHERE name = 'report'")


def test_a_missing_or_wrong_token_reads_and_changes_nothing(site, web):
    before = state_of(site)
    cookie = f"schedd-{web.port}"
    callers = [
        {},
        *(
            {"Authorization": f"Bearer {token}"}
            for token in ("", "é", web.token[:-1], web.token + "0")
        ),
        {"Authorization": f"Basic {web.token}"},
        *({"Cookie": f"{cookie}={value}"} for value in ("", "guess", web.token)),
    ]
    paths = [*routes("report", site.run_of["report"]), ("GET", f"/api/jobs?token={web.token}")]
    assert len(paths) > 20
    for method, path in paths:
        for headers in callers:
            reply = web.send(method, path, **headers)
            assert reply.status == 401 or reply.headers["Location"].startswith("/login"), path
            assert "no such table" not in reply.text and "backup" not in reply.text
    assert state_of(site) == before


def test_read_only_unless_control_is_allowed(site, read_only):
    before = state_of(site)
    for method, path in routes("report", site.run_of["report"]):
        if method == "POST" and path != "/logout":
            body = None if path.startswith("/api/") else f"runs={site.run_of['report']}"
            form = {"Content-Type": "application/x-www-form-urlencoded"}
            assert "--allow-control" in read_only.call(method, path, body, 403, **form)
    assert "Run now" not in read_only.get("/jobs/report")
    assert state_of(site) == before


def test_the_backend_does_not_rely_on_the_http_process(site):
    def status(backend, name, arguments):
        with pytest.raises(Refusal) as refusal:
            backend.carry_out(name, arguments)
        return refusal.value.status

    reading, steering = (
        PrivilegedBackend(site.instance, False),
        PrivilegedBackend(site.instance, True),
    )
    for name in (name for name, operation in OPERATIONS.items() if operation.is_control):
        assert status(reading, name, {"job": "report"}) == 403
    for name in ("reload", "add", "__init__", None, ["jobs"]):
        assert status(steering, name, {}) == 404
    for job in ("../schedd", "..", "/etc/passwd", "a\0b", "", None, 7, ["backup"]):
        assert status(steering, "job_log", {"job": job}) == 400
        assert status(steering, "cancel", {"job": job}) == 400  # None would mean every job
    assert status(steering, "job_log", {"job": "schedd"}) == 404
    assert status(steering, "trigger", {"job": "report", "command": "id"}) == 400
    assert status(steering, "cancel", {"job": "report", "all": True}) == 400
    assert status(steering, "hold", {"pid": 1, "concurrency": 1}) == 404  # it has no route


def test_the_cookie_is_not_the_token_and_ends_at_logout(web):
    reply = web.form("/login", {"token": f" {web.token}\n"})
    assert web.token not in str(reply.headers)
    assert "HttpOnly" in reply.headers["Set-Cookie"] and "SameSite" in reply.headers["Set-Cookie"]
    assert "Set-Cookie" not in web.form("/login", {"token": "wrong"}).headers
    cookie, root, csrf = web.log_in()
    assert web.send("GET", f"{root}/api/jobs", Cookie=cookie).status == 200
    assert (
        web.send("GET", "/api/jobs", Authorization=f"Bearer {cookie.split('=')[1]}").status == 401
    )
    web.form(f"{root}/logout", {"csrf": csrf}, Cookie=cookie)
    assert web.send("GET", f"{root}/api/jobs", Cookie=cookie).status == 401


def test_neither_the_cookie_nor_the_root_is_of_use_alone(site, web):
    (cookie, root, csrf), (other_cookie, other_root, _) = web.log_in(), web.log_in()
    halves = [("", cookie), (other_root, cookie), (root, ""), (root, other_cookie)]
    for method, path in routes("report", site.run_of["report"]):
        for start, held in halves:
            if method == "GET":
                reply = web.send(method, start + path, Cookie=held)
            else:
                reply = web.form(start + path, {"csrf": csrf}, Cookie=held)
            assert reply.status == 401 or reply.headers["Location"].startswith(f"{start}/login")
    assert root not in str(web.send("GET", "/login", Cookie=cookie))


def test_every_link_and_form_stays_in_the_session(site, web):
    """Or else it would need JavaScript to find the session again."""
    cookie, root, _ = web.log_in()
    for path in ("/", "/timeline", "/runs", "/jobs/report", f"/runs/{site.run_of['report']}", "/x"):
        page = web.send("GET", root + path, Cookie=cookie).text
        targets = re.findall(r'(?:href|action)="(.*?)"', page)
        assert len(targets) > 5
        assert not [it for it in targets if not it.startswith((f"{root}/", "/static/", "#"))]


def test_a_form_must_come_from_its_own_session_and_site(site, web, add_job):
    add_job("guarded", command="true")
    (cookie, root, csrf), (*_, other_csrf) = web.log_in(), web.log_in()
    for path in (f"{root}/jobs/guarded/trigger", f"{root}/api/jobs/guarded/trigger"):
        for fields in ({}, {"csrf": ""}, {"csrf": other_csrf}):
            assert web.form(path, fields, Cookie=cookie).status == 403
        for origin in ("http://elsewhere.example", f"http://{web.host}:1", "null"):
            assert web.form(path, {"csrf": csrf}, Cookie=cookie, Origin=origin).status == 403
        assert web.send("GET", path, Cookie=cookie).status == 405
    assert not site.runs("guarded")
    reply = web.form(f"{root}/jobs/guarded/trigger", {"csrf": csrf}, Cookie=cookie, Origin=web.url)
    assert reply.headers["Location"] == f"{root}/runs/{site.wait_for('guarded')[0].id}"


def test_only_known_host_names_are_answered(web):
    for host in (
        "localhost:9",
        "[::1]:80",
        "10.0.0.1",
        "JOBS.example.org:443",
        "jobs.example.org.",
    ):
        web.get("/api/jobs", Host=host)
    for host in ("elsewhere.example", "localhost.example", "127.0.0.1.example", ""):
        assert "--allow-host" in web.get("/api/jobs", 403, Host=host)["error"]
        assert web.form("/login", {"token": web.token}, Host=host).status == 403


def test_login_returns_to_the_page_but_to_no_other_site(web):
    def after(login):
        location = web.form(login, {"token": web.token}).headers["Location"]
        return re.fullmatch(r"/~[\w-]+(/.*)", location)[1]

    wanted = "/jobs/a%20b%3F?state=failed"
    assert after(web.send("GET", wanted).headers["Location"]) == wanted
    for target in ("//elsewhere.example", "/%5Celsewhere.example", "/%09/x", "https://x.example"):
        assert after(f"/login?next={target}") == "/"


def test_secrets_env_values_and_urls_are_on_no_page(site, web, add_job):
    steps = {"only": {"command": "true # https://me:hunter2-url@example.org"}}
    flow = site.ask("trigger", job=add_job("private-flow", env={"KEY": "hunter2-env"}, steps=steps))
    site.result(flow)
    for job in ("private", "masked"):
        for method, path in routes(job, site.run_of["masked"], flow):
            if method == "GET":
                text = web.call(method, path)
                assert not [secret for secret in (*HIDDEN, web.token) if secret in text], path
    keys = web.get("/api/jobs/private")["keys"]
    assert (keys["env"], keys["command"]) == ({"KEY": "***"}, 'echo "$PASSWORD" # https://***')


def test_every_reply_has_the_strict_headers(web):
    for path in ("/login", "/", "/healthz", "/static/live.js", "/static/none", "/api/jobs"):
        headers = web.send("GET", path).headers
        assert headers["Content-Security-Policy"].startswith("default-src 'none'")
        assert "unsafe" not in headers["Content-Security-Policy"]
        assert headers["X-Content-Type-Options"] == "nosniff"
