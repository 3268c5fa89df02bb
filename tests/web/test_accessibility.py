"""What a screen reader is given of the graph, the grid, the timeline and a narrow table."""

import re

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow


def test_the_pictures_have_names_for_their_parts(site, page, add_job):
    steps = {"ask": {"command": "true", "approve": True}}
    job = add_job("spoken", schedule="0 1 * * *", timezone="UTC", steps=steps)
    run = site.ask("trigger", job=job)
    try:
        page.goto(f"/runs/{run}")
        graph = page.get_by_role("list", name="Steps")
        expect(graph.get_by_role("button", name="Approve spoken:ask")).to_be_visible()
        expect(graph.get_by_role("listitem").first).to_contain_text("Running for")

        page.goto("/jobs/spoken")
        month = page.locator("#slots").get_by_role("group", name=re.compile(r"^\w+ \d{4}$")).first
        cell = month.get_by_role("link").first
        expect(cell).to_have_accessible_name(re.compile(r" 01:00:00 UTC: 1 \w+"))

        page.goto("/timeline?match=spoken")
        lane = page.get_by_role("group", name="The runs of spoken in")
        expect(lane.get_by_role("link", name=f"#{run} running")).to_have_count(1)
        expect(lane.get_by_role("img", name="due: ").first).to_be_attached()
        expect(page.get_by_role("link", name="Reset")).to_be_disabled()
        expect(page.locator("#approvals")).to_contain_text("at once for spoken:ask")

        page.set_viewport_size({"width": 320, "height": 700})
        page.goto("/runs?job=spoken")
        cells = page.get_by_role("row").last.get_by_role("cell")
        assert page.get_by_role("columnheader").count() == cells.count() == 7
    finally:
        site.ask("cancel", run=run)
        (site.instance.jobs / f"{job}.toml").unlink()
        site.ask("reload")
