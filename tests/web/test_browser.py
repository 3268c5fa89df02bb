import re
from contextlib import closing
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from schedd.web.privileged import PrivilegedBackend
from tests.notify.servers import WebServer
from tests.support import until
from tests.web.conftest import MARKUP, ODD_NAME
from tests.web.server import client_of


def every_page(site):
    job = f"/jobs/{quote(ODD_NAME, safe='')}"
    return [
        "/",
        f"/?match={quote(MARKUP)}",
        "/timeline",
        "/runs?state=failed",
        f"/runs?job={quote(MARKUP)}",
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
    expect(page.get_by_role("region", name="Log")).to_contain_text(MARKUP + r"\x07\u202e")


@pytest.mark.parametrize("width", [320, 870])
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
    expect(page.get_by_text("could not be fetched again")).to_be_visible()
    page.context.set_offline(False)
    expect(page.get_by_text("could not be fetched again")).to_be_hidden()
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


def press(page, name):
    """Click a button, and wait for the page that it leads to."""
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def outcome(page):
    return expect(page.locator("#outcome"))


def places(page):
    return [button.bounding_box() for button in page.locator("#actions button").all()]


def test_a_double_click_acts_once(site, page, add_job):
    add_job("twice", command="true")
    held = []  # the slowest of networks: no form arrives before the second click
    page.route(re.compile("/twice/"), lambda route: held.append(route))
    for name, said in {"Run now": "Added run", "Enqueue": "the queue", "Pause": "Paused"}.items():
        page.goto("/jobs/twice")
        page.get_by_text("Enqueue a run with data").click()
        page.get_by_role("button", name=name).dblclick(delay=20)
        until(lambda: page.wait_for_timeout(10) or held, "the form")
        held.pop().continue_()
        outcome(page).to_contain_text(said)
        assert not held
    assert [run.trigger for run in site.runs("twice")] == ["manual", "enqueue"]
    expect(page.get_by_role("button", name="Resume")).to_be_enabled()


@pytest.mark.parametrize("width", [320, 1280])
def test_controls_keep_their_places(site, page, add_job, width):
    job = add_job(f"steady{width}", command=f"{site.held_until(f'steady{width}')}; exit 1")
    page.set_viewport_size({"width": width, "height": 700})
    page.goto(f"/jobs/{job}")
    before = places(page)
    site.ask("trigger", job=job)
    site.wait_for(job, "running")
    press(page, "Pause")
    assert places(page) == before and len(before) == 5
    (site.path / job).touch()
    expect(page.get_by_role("button", name="Retry failed")).to_be_enabled()
    expect(page.get_by_role("button", name="Cancel all")).to_be_disabled()
    assert places(page) == before
    outcome(page).to_contain_text("Paused the job")


def test_a_pause_takes_a_reason_at_once_or_later(page, add_job):
    page.goto(f"/jobs/{add_job('reasoned', command='true')}")
    for label, reason in (("Reason", "a new disk"), ("New reason", "ask Zoë")):
        page.get_by_label(label, exact=True).fill(reason)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.locator("#paused")).to_contain_text(f"paused: {reason}")
    outcome(page).to_contain_text("Saved the reason.")
    press(page, "Resume")
    outcome(page).to_contain_text("Resumed the job.")


def test_a_refused_form_comes_back_with_its_text_and_the_cause(site, page, web, add_job):
    page.goto(f"/jobs/{add_job('refused', command='cat')}")
    page.get_by_text("Enqueue a run with data").click()
    data = page.get_by_label("Data, as JSON")
    data.fill("{n:\n7}")
    press(page, "Enqueue")
    expect(page.locator("#enqueue")).to_contain_text("not valid JSON")
    page.evaluate("refresh()")
    expect(data).to_have_value("{n:\n7}")

    data.fill('{"n":\n7}')
    page.context.clear_cookies()
    page.evaluate("refresh()")
    expect(page.get_by_text("Your session has ended")).to_be_visible()
    press(page, "Enqueue")
    expect(page.get_by_role("alert")).to_contain_text("nothing was done")
    for token in ("mistyped", web.token):
        page.get_by_label("Token").fill(token)
        press(page, "Log in")
    expect(data).to_have_value('{"n":\n7}')
    assert not site.runs("refused")
    press(page, "Enqueue")
    expect(page.get_by_role("region", name="Log")).to_contain_text('{"n":7}')


def test_a_logout_ends_the_sessions_of_both_tabs(browser, web):
    with browser.new_context(base_url=web.url) as context:
        tabs = context.new_page(), context.new_page()
        for tab in tabs:
            tab.goto("/")
        for tab in tabs:
            tab.get_by_label("Token").fill(web.token)
            press(tab, "Log in")
        held = [it for it in context.cookies() if it["path"] != "/login"]
        tabs[0].get_by_role("button", name="Log out").click()
        expect(tabs[0].get_by_label("Token")).to_be_visible()
    replies = [
        web.send("GET", f"{it['path']}api/jobs", Cookie=f"{it['name']}={it['value']}")
        for it in held
    ]
    assert [reply.status for reply in replies] == [401, 401]


def test_a_live_log_stands_still_for_its_reader_and_says_so(site, page, add_job):
    steps = ["seq 1200", site.held_until("more"), "seq 5001 5300", "exit 1"]
    run = site.ask("trigger", job=add_job("read", command="; ".join(steps)))
    page.goto(f"/runs/{run}")
    log, live = page.get_by_role("region", name="Log"), page.get_by_text("► live")
    expect(log).to_contain_text("1200")
    log.get_by_text("1200", exact=True).select_text()
    expect(page.get_by_text("paused while text is selected")).to_be_visible()
    expect(live).to_be_hidden()
    page.evaluate("getSelection().removeAllRanges()")
    expect(live).to_be_visible()

    line = log.get_by_text("300", exact=True)
    line.scroll_into_view_if_needed()
    before = log.evaluate("it => [it.scrollTop, it.textContent]")
    (site.path / "more").touch()
    expect(page.locator("h1 + .state")).to_contain_text("failed")  # a notice comes in above, too
    expect(page.get_by_text("scroll to its end")).to_be_visible()
    assert log.evaluate("it => [it.scrollTop, it.textContent]") == before
    log.evaluate("it => it.scrollTo(0, it.scrollHeight)")
    expect(log).to_contain_text("5300")
    expect(page.get_by_text("scroll to its end")).to_be_hidden()


def test_an_error_is_reached_behind_much_output(site, page, add_job):
    command = r"printf '\033[32mfine\033[0m\n'; echo no such disk >&2; seq 3000"
    site.result(run := site.ask("trigger", job=add_job("buried", command=command)))
    page.goto(f"/runs/{run}")
    log = page.get_by_role("region", name="Log")
    page.get_by_role("link", name="Only stderr").click()
    expect(log).to_have_text(re.compile(r"^[\d:]+errno such disk$"))
    page.get_by_role("link", name="All output").click()
    page.get_by_role("link", name="Start").click()
    expect(log.get_by_text("fine")).to_have_css("color", "rgb(23, 117, 59)")
    page.get_by_role("link", name="As written").click()
    expect(log).to_contain_text(r"\x1b[32mfine")
    page.get_by_role("link", name="Later").click()
    expect(log.locator("span").first).to_have_text(re.compile("^99[89]$"))  # stderr may lag


def test_the_history_is_filtered_and_jumped_through_by_keyboard(site, page):
    page.goto("/runs")
    page.get_by_label("Job", exact=True).fill("reprot")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text('Did you mean "report"?')
    page.get_by_label("Job", exact=True).fill("report")
    page.keyboard.press("Enter")
    expect(page.locator("tbody time")).to_have_text(re.compile(r"\w+ \d{4}-\d\d-\d\d [\d:]{8}"))
    page.get_by_label("Jump to").fill(f"#{site.run_of['backup']}")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text("backup")


def test_failing_overdue_and_broken_look_different(page):
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        looks = [
            page.locator(f"#trouble .state.{kind}").first.evaluate(
                "it => [getComputedStyle(it).color, it.textContent[0]]"
            )
            for kind in ("failing", "overdue", "broken")
        ]
        assert [len(set(each)) for each in zip(*looks, strict=True)] == [3, 3]


def test_hosts_are_shown_when_clustered(site):
    """The reports are real, but for the part that a daemon in a cluster adds."""
    host = {"name": "db2", "last_contact": "2020-01-01T00:00:00+00:00", "version": "1.0"}
    cluster = {"name": "shop", "connected": False, "hosts": [host | {"is_alive": False}]}
    cluster |= {"differing": ["backup"], "warnings": ["appendonly is off"]}

    class Clustered:
        def ask(self, operation, **arguments):
            reply = PrivilegedBackend(site.instance, False).carry_out(operation, arguments)
            if operation in ("overview", "job"):
                report = reply[0] if operation == "overview" else reply
                report["daemon"]["cluster"] = cluster
            return [run | {"host": "db3"} for run in reply] if operation == "runs" else reply

    client = client_of(Clustered().ask)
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
