"""A job's grid of slots, a backfill from it, and the numbers that its runs return."""

from itertools import count

import pytest
from playwright.sync_api import expect

from schedd.web.charts import results
from tests.web.conftest import MARKUP, assert_fits, press, type_into

pytestmark = pytest.mark.slow

_numbers = count()
MARCH_1 = 1583020800  # of 2020, in UTC


@pytest.fixture
def job(site, add_job):
    """Its slots are all in the past. Those at 02:00 fail."""
    name = f"slotted-{next(_numbers)}"
    command = 'case "$SCHEDD_SLOT" in *T02:*) exit 1; esac'
    times = {"schedule": "0 1-3 * * *", "timezone": "UTC", "end_at": "2020-03-04"}
    yield add_job(name, command=command, **times)
    (site.instance.jobs / f"{name}.toml").unlink()
    site.ask("reload")


def test_a_day_is_backfilled_from_the_grid_and_its_failure_stands_out(site, job, each_look):
    page = each_look
    page.goto(f"/jobs/{job}")
    press(page.get_by_role("link", name="Earlier slots"))
    press(page.get_by_role("link", name="Sun 2020-03-01", exact=True))
    expect(page.locator("#choice")).to_contain_text("A backfill would run 3 slots.")
    press(page.get_by_role("button", name="Backfill…"))
    expect(page.get_by_role("heading", name="Run 3 slots?")).to_be_visible()
    assert_fits(page)
    assert not site.runs(job)
    press(page.get_by_role("button", name="Backfill 3 slots"))
    expect(page.locator("#outcome")).to_contain_text("Backfilling 3 slots")
    site.wait_for(job, "succeeded", "failed", count=3)
    page.goto(f"/jobs/{job}?upto={MARCH_1 + 86399}&first={MARCH_1}&last={MARCH_1 + 86399}")
    expect(page.locator(".cells .failed")).to_have_text("✕")
    expect(page.locator(".cells .succeeded")).to_have_text(["✓", "✓"])
    expect(page.locator("#choice")).to_contain_text("A backfill would run 1 slot.")
    press(page.get_by_role("link", name="02:00: 1 failed"))
    expect(page.locator("#choice")).to_contain_text("exit status 1")
    expect(page.get_by_role("link", name="Open run")).to_be_visible()


def test_a_refused_range_keeps_its_text(job, each_look):
    page = each_look
    page.goto(f"/jobs/{job}")
    press(page.get_by_text("Backfill a range"))
    type_into(page.get_by_label("From", exact=True), "2020-03-01")
    type_into(page.get_by_label("To", exact=True), MARKUP)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("To ")
    expect(page.get_by_label("To", exact=True)).to_have_value(MARKUP)
    expect(page.locator("u")).to_have_count(0)
    type_into(page.get_by_label("To", exact=True), "2020-03-02")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Run 6 slots?")).to_be_visible()


def test_only_the_confirmed_count_is_added_and_only_once(site, web, read_only, job):
    def send(server, session, **fields):
        cookie, root, csrf = session
        fields |= {"csrf": csrf, "start": "2020-03-01", "end": "2020-03-01", "all": "true"}
        return server.form(f"{root}/jobs/{job}/backfill", fields, Cookie=cookie)

    session = web.log_in()
    assert "The count has changed" in send(web, session, count=2, once="a").text
    assert send(read_only, read_only.log_in(), count=3, once="b").status == 403
    assert "/backfill" not in read_only.get(f"/jobs/{job}?first={MARCH_1 + 3600}")
    assert not site.runs(job)
    for _ in range(2):
        assert send(web, session, count=3, once="c").status == 303
        site.wait_for(job, "succeeded", "failed", count=3)
    assert len(site.runs(job)) == 3


def test_a_backfill_from_the_page_keeps_the_parallel_of_one_that_is_going(site, web, add_job):
    times = {"schedule": "@daily", "timezone": "UTC", "end_at": "2020-03-09"}
    job = add_job("abreast", command="true", concurrency=4, **times)
    site.ask("pause", job=job)
    site.ask("backfill", job=job, start="2020-03-01", end="2020-03-04", parallel=3)
    cookie, root, csrf = web.log_in()
    url, fields = f"{root}/jobs/{job}/backfill", {"start": "2020-03-05", "end": "2020-03-06"}
    assert web.form(url, fields | {"csrf": csrf, "count": 2}, Cookie=cookie).status == 303
    fields = {"csrf": csrf, "start": "2020-03-07", "end": "2020-03-08"}
    assert "oldest first and 3 at a time" in web.form(url, fields, Cookie=cookie).text
    site.ask("cancel", job=job)
    site.ask("resume", job=job)
    assert "oldest first and one at a time" in web.form(url, fields, Cookie=cookie).text


def test_a_job_is_not_ok_before_it_has_succeeded(site, web, add_job):
    job = add_job("unproven", command="true", only_if="false")
    site.result(site.ask("trigger", job=job))
    assert 'class="state skipped"' in web.get(f"/jobs/{job}").partition('id="outcome"')[0]


def test_a_file_with_nothing_but_steps_has_a_definition(web, add_job):
    job = add_job("bare", steps={"only": {"command": "true"}})
    assert ">bare:only</a>" in web.get(f"/jobs/{job}").partition('id="definition"')[2]


def test_any_choice_gets_an_answer(web, job):
    for query in ("first=1", f"first=9&last={2**35}", f"first={2**35}", "first=9&last=2", "upto=1"):
        assert 'id="slots"' in web.get(f"/jobs/{job}?{query}")
    assert "whole number" in web.get(f"/jobs/{job}?first=x", 400)


def test_returned_numbers_are_drawn_and_a_job_with_no_schedule_has_no_grid(
    site, add_job, each_look
):
    page, job = each_look, f"counts-{next(_numbers)}"
    add_job(job, command='cat > "$SCHEDD_RESULT"')
    for rows in (10, 1_234_567, 30):
        site.result(site.enqueue(job, {MARKUP: rows, "file": "a.csv"}))
    page.goto(f"/jobs/{job}")
    expect(page.locator("#results p")).to_have_text(f"{MARKUP} latest 30")
    expect(page.locator("#results text")).to_have_text(["10", "1,234,567"])
    heights = page.locator("#results circle").evaluate_all(
        "all => all.map(it => it.cy.baseVal.value)"
    )
    assert heights[1] < heights[0] == heights[2]
    expect(page.locator("#durations rect")).to_have_count(3)
    expect(page.locator("#slots")).to_have_count(0)


def test_only_plain_numbers_are_drawn():
    returned = [1, None, True, "2", [3], 10**400, float("nan"), {"a": 0.5, "b": False}, -4]
    assert results([{"result": it} for it in returned]) == {
        "result": [(0, 1), (8, -4)],
        "a": [(7, 0.5)],
    }
