"""Logging in with a link, in a real browser: directly, through nginx, and after a session's end."""

import re
import shutil
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from socket import create_connection

import pytest
from playwright.sync_api import expect

from tests.access.people import OPERATOR, OWN, SETTINGS, commands
from tests.support import free_port, need_program, need_root, new_home, scratch_folder, until
from tests.web import server
from tests.web.conftest import assert_fits, press, type_into
from tests.web.team import link_of

DOCS = Path(__file__).parents[2] / "docs"

# The clock of the sessions is ahead by as many hours as a file has bytes.
CLOCK = """
import os, time, types, schedd.web.sessions
def now():
    return time.time() + 3600 * os.path.getsize(os.environ["SCHEDD_HOME"] + "/hours")
schedd.web.sessions.time = types.SimpleNamespace(time=now)
"""


@pytest.fixture(scope="module")
def team():
    need_root()
    with scratch_folder() as scratch, new_home(scratch / "home", is_shared=True) as home:
        home.write_settings(**SETTINGS)
        home.write_job("own", command="echo mine", **OWN)
        home.write_job("payroll", command="true")
        (home.path / "hours").touch()
        home.start()
        yield home


@pytest.fixture(scope="module")
def tls_port():
    return free_port()


@pytest.fixture(scope="module")
def web(team, tls_port):
    options = "--allow-control", "--public-url", f"https://jobs.example.org:{tls_port}"
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setattr(server, "WATCHED", CLOCK + server.WATCHED)
        started = stack.enter_context(server.serving(team, *options))
        patch.undo()
        yield started


def printed_link(team, line):
    [(status, said)] = commands(team, OPERATOR, [line]).values()
    assert status == 0, said
    return said.split()[0]


def test_a_link_logs_in_once_with_the_users_own_rights(team, web, each_look):
    page = each_look
    expect(page.locator("#visitor")).to_have_text("by token")
    page.goto(link := printed_link(team, f"web-login --url {web.url}"))
    page.reload()
    expect(page.get_by_text("under the name nobody")).to_be_visible()
    assert_fits(page)
    press(page.get_by_role("button", name="Log in"))
    expect(page.locator("#visitor")).to_have_text("nobody (operator)")
    expect(page.locator("main")).not_to_contain_text("payroll")
    press(page.locator("#jobs").get_by_role("link", name="own", exact=True))
    press(page.get_by_role("button", name="Run now"))
    expect(page.locator("#facts")).to_contain_text("by nobody")
    assert_fits(page)
    page.goto("/jobs/payroll")
    expect(page.get_by_role("alert")).to_contain_text('nobody may not see "payroll"')
    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("has been used")


def test_a_session_expires_and_a_new_link_brings_the_text_back(team, web, browser):
    def pass_hours(hours):
        with (team.path / "hours").open("ab") as file:
            file.write(b"." * hours)

    with browser.new_context(base_url=web.url) as context:
        page = context.new_page()
        page.goto(link_of(team, web, OPERATOR))
        page.get_by_role("button", name="Log in").dblclick()
        expect(page.locator("#visitor")).to_contain_text("nobody")
        pass_hours(11)
        page.goto("/jobs/own")
        type_into(page.get_by_label("Reason", exact=True), "new rates")
        pass_hours(2)
        expect(page.get_by_text("Your session has ended, so this page")).to_be_visible()
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("nothing was done")
        assert not team.json("status", "own")["paused"]

        page.get_by_label("Token or link").fill(web.url + link_of(team, web, OPERATOR))
        page.keyboard.press("Enter")
        expect(page.get_by_label("Reason", exact=True)).to_have_value("new rates")
        expect(page.locator("#visitor")).to_contain_text("nobody")


@contextmanager
def nginx(folder, port, behind):
    """With the manual's own configuration, but for its ports and files."""
    need_program("nginx", "nginx")
    need_program("openssl", "openssl")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = "-keyout", folder / "jobs.key", "-out", folder / "jobs.pem"
    subprocess.run(["openssl", *request.split(), *files], check=True, capture_output=True)
    site = re.search(r"```nginx\n(.*?)```", (DOCS / "web.md").read_text(), re.DOTALL)[1]
    site = site.replace(":8470;", f":{behind};").replace(" 443 ", f" 127.0.0.1:{port} ")
    site = re.sub("/etc/ssl(/private)?", str(folder), site)
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    places = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    main = f"daemon off; master_process off; pid {folder}/nginx.pid; events {{}}"
    (folder / "nginx.conf").write_text(f"{main} http {{ access_log off; {places} {site} }}")

    def listens():
        assert process.poll() is None
        with suppress(ConnectionError), create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen(["nginx", "-e", "stderr", "-c", folder / "nginx.conf"]) as process:
        try:
            until(listens, "nginx", 60)
            yield
        finally:
            process.kill()


def test_behind_nginx_with_tls(team, web, tls_port, browser):
    # Only a browser of its own can be told that the name is this machine's.
    flags = ["--disable-gpu", "--host-resolver-rules=MAP jobs.example.org 127.0.0.1"]
    flags += ["--no-proxy-server"]
    site = f"https://jobs.example.org:{tls_port}"
    with (
        nginx(team.path, tls_port, web.port),
        browser.browser_type.launch(executable_path=shutil.which("chromium"), args=flags) as own,
    ):
        page = own.new_page(ignore_https_errors=True)
        page.goto(printed_link(team, "web-login"))
        page.get_by_role("button", name="Log in").click()
        expect(page.locator("#visitor")).to_have_text("nobody (operator)")
        expect(page).to_have_url(f"{site}/")
        assert [cookie["secure"] for cookie in page.context.cookies()] == [True, True]
        page.goto(f"{site}/jobs/own")
        page.get_by_role("button", name="Run now").click()
        expect(page.locator("#log")).to_contain_text("mine")
        expect(page).to_have_url(re.compile(rf"{site}/runs/\d+"))
        page.get_by_role("button", name="Log out").click()
        expect(page.get_by_label("Token")).to_be_visible()

        for headers, status in (({}, 401), ({"Authorization": f"Bearer {web.token}"}, 200)):
            page.set_extra_http_headers(headers)
            assert page.goto(f"{site}/api/jobs").status == status
