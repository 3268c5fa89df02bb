"""Flows on the pages, in the API and in the metrics."""

import json

import pytest

from tests.support import new_home, scratch_folder, until
from tests.web.conftest import CODES, MARKUP
from tests.web.server import serving

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site():
    """A flow with an item that has failed, and one that awaits approval."""
    with scratch_folder() as folder, new_home(folder / "home", is_shared=True) as home:
        (folder / "items").write_text(json.dumps([MARKUP + CODES]))
        steps = {
            "list": {"command": f'echo listing; cp {folder}/items "${{SCHEDD_RESULT:?}}"'},
            "<u>export": {"command": ["sh", "-c", 'echo "$0"; exit 3', MARKUP], "for_each": "list"},
        }
        home.write_job("etl", steps=steps)
        home.write_job("report", command="true", depends_on=["etl"])
        home.write_job("release", steps={"publish": {"command": "true", "approve": True}})
        home.start()
        home.failed, home.asking = (home.ask("trigger", job=job) for job in ("etl", "release"))
        home.wait_for("report", "skipped")
        yield home


@pytest.fixture(scope="module")
def web(site):
    with serving(site, "--allow-control") as server:
        yield server


def test_the_api_tells_what_the_command_tells(site, web):
    flow = web.get(f"/api/flows/{site.failed}")
    assert flow == site.json("history", "--flow", str(site.failed))
    assert [step["state"] for step in flow["steps"]] == [
        "failed",
        "succeeded",
        "failed",
        "held_back",
    ]
    assert "no flow" in web.get("/api/flows/etl", 404)["error"]
    lines = web.get(f"/api/runs/{site.failed}/log")["lines"]
    assert ("etl:list", "listing") in [(line["job"], line["text"]) for line in lines]


def test_every_page_shows_a_flow_and_keeps_its_text_as_text(site, web):
    runs = [f"/runs/{run['id']}" for run in web.get("/api/runs")]
    jobs = ["/jobs/etl", "/jobs/etl%3A%3Cu%3Eexport", "/jobs/report", "/jobs/release:publish"]
    pages = {path: web.get(path) for path in ("/", "/runs", "/timeline", *runs, *jobs)}
    for path, page in pages.items():
        assert not [mark for mark in ("<u>", "<img src=x", *CODES[0]) if mark in page], path
    assert all('id="flow"' in pages[path] for path in (*runs, *jobs))
    assert "Carry on" in pages[f"/runs/{site.failed}"] and "item 0" in pages["/jobs/etl"]
    assert "held back" in pages["/"] and "awaits approval" in pages["/"]
    assert "held back" in pages["/jobs/report"] and "state ok" not in pages["/jobs/report"]
    assert "Run now" in pages["/jobs/etl"] and "Run now" not in pages["/jobs/release:publish"]


def test_a_step_is_approved_from_its_page(site, web):
    metrics = web.get("/metrics")
    assert 'schedd_job_held_back{job_name="report"} 1' in metrics
    assert 'schedd_job_approvals{job_name="release:publish"} 1' in metrics
    assert 'schedd_job_running{job_name="release"} 1' in metrics
    assert 'schedd_job_queue_depth{job_name="release"} 0' in metrics
    [waiting] = web.get("/api/status")["approvals"]
    action = f"/runs/{waiting['run']}/approve"
    assert action in web.get(f"/runs/{site.asking}")
    cookie, root, csrf = web.log_in()
    assert web.form(root + action, {"csrf": csrf}, Cookie=cookie).status == 303
    until(lambda: web.get(f"/api/flows/{site.asking}")["state"] == "succeeded")
