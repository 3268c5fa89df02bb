import shutil
from contextlib import closing
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

from schedd.web.access import Access
from schedd.web.app import build_app
from schedd.web.privileged import PrivilegedBackend
from tests.notify.servers import WebServer
from tests.support import need_program
from tests.web.conftest import MARKUP, ODD_NAME

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    need_program("chromium", "chromium")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def page(browser, web):
    """Logged in, by keyboard. No page may break its own policy or ask another site for anything."""
    with browser.new_context(base_url=web.url) as context:
        page, problems = context.new_page(), []
        page.on("pageerror", problems.append)
        page.on("console", lambda note: "Policy" in note.text and problems.append(note.text))
        page.on("request", lambda asked: asked.url.startswith(web.url) or problems.append(asked))
        page.goto("/")
        expect(page.get_by_label("Token")).to_be_focused()
        page.keyboard.insert_text(web.token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Jobs")).to_be_visible()
        yield page
        assert not problems


def every_page(site):
    job = f"/jobs/{quote(ODD_NAME, safe='')}"
    return [
        "/",
        f"/?match={quote(MARKUP)}",
        "/timeline",
        "/runs?state=failed",
        job,
        f"/runs/{site.run_of[ODD_NAME]}",
        f"{job}x",
    ]


def test_find_a_failed_run_and_read_its_log(site, page):
    trouble = page.locator("#trouble")
    expect(trouble).to_contain_text('comand: unknown key. Did you mean "command"?')
    expect(trouble).to_contain_text("overdue: no success")
    expect(
        trouble.get_by_role("link", name=f"run {site.run_of['report']}", exact=True)
    ).to_be_visible()
    trouble.get_by_role("link", name="report").click()
    page.get_by_role("link", name="Failed", exact=True).click()
    page.get_by_role("row").filter(has_text="exit status 3").get_by_role("link").click()
    expect(page.get_by_role("region", name="Log")).to_contain_text("no such table")


def test_run_a_job_now_and_follow_its_log(site, page, add_job):
    steps = ["seq 200", site.held_until("second"), "echo second part", site.held_until("end")]
    add_job("followed", command="; ".join(steps))
    page.get_by_role("searchbox").fill("follow")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="followed").click()
    page.get_by_role("button", name="Run now").click()
    expect(page.get_by_text("200", exact=True)).to_be_in_viewport()
    page.get_by_role("button", name="Cancel").focus()
    (site.path / "second").touch()
    expect(page.get_by_text("second part")).to_be_in_viewport()
    expect(page.get_by_role("button", name="Cancel")).to_be_focused()
    (site.path / "end").touch()
    expect(page.locator("h1 + .state")).to_contain_text("succeeded")
    assert [run.trigger for run in site.runs("followed")] == ["manual"]


def test_pause_enqueue_cancel_retry_and_resume(site, page, add_job):
    add_job("by-hand", command="cat")
    page.goto("/jobs/by-hand")
    page.get_by_role("button", name="Pause").click()
    page.get_by_text("Enqueue a run with data").click()
    page.get_by_label("Data, as JSON").fill('{"n": 7}')
    site.enqueue("by-hand")
    expect(page.locator("#queue")).to_contain_text("1 waiting")  # the refresh keeps what is typed
    page.get_by_role("button", name="Enqueue").click()
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel", exact=True).click()
    page.get_by_role("button", name="Retry", exact=True).click()
    page.get_by_role("link", name="by-hand").click()
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_role("region", name="Log")).to_contain_text('{"n":7}')


def test_markup_and_terminal_codes_appear_as_text(site, page):
    for path in every_page(site):
        page.goto(path)
        text = page.locator("main").inner_text()
        assert MARKUP in text and not {"\x1b", "\x07", "\u202e"} & set(text), path
        assert page.locator("u, main img").count() == 0, path
    page.goto("/")
    page.locator("#jobs").get_by_role("link", name=ODD_NAME).click()
    expect(page.locator("h1")).to_have_text(ODD_NAME)
    expect(page.get_by_role("region", name="Log")).to_contain_text(MARKUP + r"\x1b[31m\x07\u202e")


@pytest.mark.parametrize("width", [360, 870])
def test_every_page_fits_a_small_screen_and_follows_the_colour_scheme(site, page, width):
    page.set_viewport_size({"width": width, "height": 700})
    for path in every_page(site):
        page.goto(path)
        boxes = page.locator("html, .card").evaluate_all(
            "all => all.map(e => e.scrollWidth - e.clientWidth)"
        )
        assert max(boxes) == 0, path
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 23)")


def test_a_page_says_when_it_is_out_of_date_and_when_its_session_ends(site, page):
    page.goto(f"/runs/{site.enqueue('off', delay=3600)}")
    page.context.set_offline(True)
    expect(page.get_by_role("status")).to_be_visible()
    page.context.set_offline(False)
    expect(page.get_by_role("status")).to_be_hidden()
    page.context.clear_cookies()
    expect(page.get_by_label("Token")).to_be_visible()


def test_another_port_gets_nothing_of_the_session(page, web):
    with closing(WebServer()) as other:
        other.open()
        tab = page.context.new_page()
        tab.goto(f"http://{other.address}/")
        for request in other.requests:
            cookie = request.headers.get("Cookie", "")
            assert web.send("GET", "/api/jobs", Cookie=cookie).status == 401 and not cookie
        assert other.requests and tab.evaluate("localStorage.length + document.cookie") == "0"


def test_new_tabs_plain_links_and_the_back_button_find_the_session(page, web):
    with page.context.expect_page() as opened:
        page.locator("#jobs").get_by_role("link", name="backup").click(modifiers=["Control"])
    expect(opened.value.locator("h1")).to_have_text("backup")
    tab = page.context.new_page()
    for path in ("/jobs/report?state=failed#history", "/~another-session/jobs/report"):
        tab.goto(path)
        expect(tab.locator("h1")).to_have_text("report")
        expect(tab).to_have_url(path.removeprefix("/~another-session"))
    tab.get_by_role("link", name="Timeline").click()
    expect(tab).to_have_url("/timeline")
    for move in (tab.go_back, tab.reload):
        move()
        expect(tab.locator("h1")).to_have_text("report")
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    tab.reload()
    tab.get_by_label("Token").fill(web.token)
    tab.keyboard.press("Enter")
    expect(tab.locator("h1")).to_have_text("report")


def test_pages_work_without_javascript(browser, site, web):
    with browser.new_context(base_url=web.url, java_script_enabled=False) as context:
        page = context.new_page()
        page.goto("/")
        page.get_by_label("Token").fill(web.token)
        page.keyboard.press("Enter")
        page.locator("#jobs").get_by_role("link", name="report").click()
        expect(page.get_by_role("region", name="Log")).to_contain_text("no such table")


def test_hosts_are_shown_when_clustered(site):
    """The reports are real, but for the part that a daemon in a cluster adds."""
    host = {"name": "db2", "last_contact": "2020-01-01T00:00:00+00:00", "version": "1.0"}
    cluster = {"name": "shop", "connected": False, "hosts": [host | {"is_alive": False}]}
    cluster |= {"differing": ["backup"], "warnings": ["appendonly is off"]}

    class Clustered:
        def ask(self, operation, **arguments):
            reply = PrivilegedBackend(site.instance, False).carry_out(operation, arguments)
            if operation in ("status", "job"):
                reply["daemon"]["cluster"] = cluster
            return [run | {"host": "db3"} for run in reply] if operation == "runs" else reply

    client = build_app(Clustered(), Access("t", [], 0), False).test_client()
    for path in ("/", "/jobs/backup"):
        text = client.get(path, headers={"Authorization": "Bearer t"}).text
        for words in (
            "Hosts of shop",
            "out of reach",
            "db2",
            "silent",
            "appendonly",
            "hosts: backup",
        ):
            assert words in text
    assert "<td>db3</td>" in text
