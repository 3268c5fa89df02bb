"""Folders, instances and what is running, on the first page."""

import re

import pytest
from playwright.sync_api import expect

from tests.support import new_home, scratch_folder, until, write_tree
from tests.web.conftest import assert_fits, press, type_into
from tests.web.server import serving

PLAIN = 'command = "true"\n'


@pytest.fixture(scope="module")
def crowded():
    with scratch_folder() as folder, new_home(folder / "home") as home:
        held = f'command = "{home.held_until("end")}"\nconcurrency = 4\n'
        files = {
            "backup.toml": PLAIN,
            "late.toml": f'{PLAIN}expect_success_within = "1s"',
            "mail.toml": f'{held}instances = ["acme", "globex"]',
            "sales/etl.toml": f'[steps.get]\n{PLAIN}[steps.load]\ncommand = "false"',
            "sales/off.toml": f"{PLAIN}enabled = false",
            "sales/eu/sync.toml": f'{PLAIN}instances = ["a", "b", "c"]',
            "sales/eu/typo.toml": 'comand = "true"',
            "salesman.toml": PLAIN,
            "solo/only.toml": PLAIN,
        }
        folders = ("sales", "sales/eu", "solo")
        write_tree(home.instance.jobs, files | {f"{it}/_defaults.toml": "" for it in folders})
        home.start()
        home.result(home.ask("trigger", job="sales/etl"))
        home.result(home.ask("trigger", job="sales/eu/sync@a"))
        home.ask("pause", job="sales/eu/sync@b")
        home.ask("enqueue", job="mail@acme", items=[None] * 4)
        home.wait_for("mail@acme", "running", count=4)
        until(lambda: home.json("list", "--only", "overdue"), "a job to be overdue")
        yield home


@pytest.fixture(scope="module")
def web(crowded):
    with serving(crowded) as server:
        yield server


def test_a_fold_shows_the_worst_within_and_opens_to_its_jobs(each_look):
    page, jobs = each_look, each_look.locator("#jobs")

    def shows(*rows):
        patterns = [re.compile(r"^\W*" + row.replace(" ", r"\W+")) for row in rows]
        expect(jobs.locator("tbody tr")).to_have_text(patterns)
        assert_fits(page)

    shows(
        *("backup", "late", "mail@… 2 instances running 1 running"),
        "sales/ a folder of 6 jobs broken 1 broken, 1 failing, 1 paused, 1 disabled",
        *("salesman", "solo/only"),
    )
    press(jobs.get_by_role("link", name="sales/", exact=True))
    shows("sales/etl ", "sales/etl:get", "sales/etl:load", "sales/eu/ a folder of 4", "sales/off")
    press(jobs.get_by_role("link", name="sales/eu/"))
    shows("sales/eu/sync@… 3 instances paused 1 paused", "sales/eu/typo")
    press(jobs.get_by_role("link", name="sync@…"))
    shows("sales/eu/sync@a", "sales/eu/sync@b", "sales/eu/sync@c")
    press(jobs.get_by_role("link", name="sales/", exact=True))
    expect(page).to_have_url(re.compile("inside=sales%2F#"))
    type_into(page.get_by_role("searchbox"), "l")  # a search stays inside, and folds nothing
    page.keyboard.press("Enter")
    shows(*["sales/e"] * 7, "sales/off")


def test_the_tab_of_what_is_running(crowded, each_look):
    page = each_look
    press(page.get_by_role("link", name="Running", exact=True))
    rows = page.locator("#jobs tbody tr")
    expect(rows).to_contain_text(["mail@acme", "mail@acme", "1 more of this job"])
    assert_fits(page)
    press(rows.first.get_by_role("link", name="#"))
    expect(page.locator("h1 + .state")).to_contain_text("running")


def test_failing_overdue_and_broken_differ_in_sign_colour_and_shape(each_look):
    states = each_look.locator("#trouble .state")
    expect(states).to_contain_text(["failing", "overdue", "broken"])
    looks = states.evaluate_all(
        """all => all.map(it => [it, getComputedStyle(it)]).map(([it, style]) =>
            [it.textContent[0], style.color, style.borderRadius + style.boxShadow])"""
    )
    assert [len({*each}) for each in zip(*looks, strict=True)] == [3, 3, 3]


def test_what_is_running_includes_a_command_without_a_file(crowded, web):
    assert [job["name"] for job in crowded.json("list", "--only", "running")] == ["mail@acme"]
    crowded.run("at", "now", "--", crowded.held_until("at"))
    crowded.wait_for("@at", "running")
    assert ">@at</a>" in web.get("/?only=running")
    (crowded.path / "at").touch()
    crowded.wait_for("@at")
    assert "No job matches" in web.get("/?inside=gone/")
    web.get("/?inside=sales", status=400)
