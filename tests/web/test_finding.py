"""Finding a run in a browser: dates, filters, jumps and paging."""

from contextlib import closing
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

from schedd.store.database import Database
from tests.reports.conftest import Past
from tests.support import new_home, scratch_folder, write_tree
from tests.web.conftest import assert_fits, press, type_into
from tests.web.server import serving

FIRST = datetime(2024, 1, 1, 3, 10)  # a Monday
JOBS = ("backup", "sales/sync")


@pytest.fixture(scope="module")
def web():
    """Run n + 1 is on day n // 2, and every seventh has failed. No daemon would keep them."""
    with scratch_folder() as folder, new_home(folder / "home") as home:
        files = {f"{job}.toml": 'command = "true"' for job in JOBS}
        write_tree(home.instance.jobs, files | {"sales/_defaults.toml": ""})
        home.instance.state.mkdir(exist_ok=True)
        with closing(Database(home.instance.database, writer=True)) as database:
            past = Past(home.instance, database)
            for n in range(54):
                at = (FIRST + timedelta(days=n // 2)).timestamp()
                past.run(JOBS[n % 2], "succeeded" if n % 7 else "failed", "manual", started=at)
            past.store.commit()
        with serving(home) as server:
            yield server


def expect_runs(page, ids):
    expect(page.locator("#history tbody td:first-child")).to_have_text([f"#{it}" for it in ids])
    assert_fits(page)


def test_filters_and_dates(each_look):
    page = each_look
    press(page.get_by_role("link", name="Runs", exact=True))
    for label, text in (("Folder", "sales"), ("Since", "2024-01-03"), ("Until", "2024-01-05")):
        type_into(page.get_by_label(label, exact=True), text)
    page.keyboard.press("Enter")
    expect_runs(page, [10, 8, 6])
    press(page.get_by_role("link", name="Failed", exact=True))
    expect_runs(page, [8])
    expect(page.locator("#history time")).to_have_text("Thu 2024-01-04 03:10:00")
    type_into(page.get_by_label("Job", exact=True), "backup")
    type_into(page.get_by_label("Folder", exact=True), "")
    type_into(page.get_by_label("Until", exact=True), "")
    page.keyboard.press("Enter")
    expect_runs(page, [43, 29, 15])


def test_jumps_and_paging_both_ways(each_look):
    page = each_look
    page.goto("/runs")
    type_into(page.get_by_label("Jump to"), "2024-01-02 03:10")
    page.keyboard.press("Enter")
    expect_runs(page, [4, 3, 2, 1])
    press(page.get_by_role("link", name="Newer"))
    expect_runs(page, range(54, 4, -1))
    press(page.get_by_role("link", name="Older"))
    expect_runs(page, [4, 3, 2, 1])
    type_into(page.get_by_label("Jump to"), "#8")
    page.keyboard.press("Enter")
    expect(page).to_have_url("/runs/8")
