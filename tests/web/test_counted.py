"""A retry or a cancel of the runs that a filter shows."""

import math
import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

from schedd.errors import InvalidRequest
from schedd.store import audit
from schedd.store.restricted import RestrictedDatabase
from schedd.web.operations import history
from tests.support import until
from tests.web.conftest import assert_fits, press


@pytest.fixture
def name(request):
    return re.sub(r"\W", "-", request.node.name)[-40:].strip("-")


def counted(web, address):
    """The ids in the page's form, and a function that sends it and gives what is then said."""
    cookie, root, _ = web.log_in()
    page = web.send("GET", root + address, Cookie=cookie).text
    fields = dict(re.findall(r'name="(csrf|once|runs)" value="(.*?)"', page))

    def send():
        reply = web.form(root + address, fields, Cookie=cookie)
        after = web.send("GET", reply.headers["Location"], Cookie=cookie).text
        return re.search(r'id="outcome".*?">. (.*?)</p>', after, re.S)[1]

    return [*map(int, re.findall(r"\d+", fields.get("runs", "")))], send


def test_a_retry_leaves_what_failed_after_the_count(site, add_job, each_look, name):
    page = each_look
    add_job(name, command=f"test -e {site.path}/{name}")
    first = [site.enqueue(name) for _ in range(2)]
    site.wait_for(name, "failed", count=2)
    page.goto(f"/runs?job={name}&state=failed,timed_out,lost")
    assert_fits(page)
    expect(page.get_by_role("link", name="Cancel these")).to_have_count(0)
    press(page.get_by_role("link", name="Retry these"))
    expect(page.locator("h1")).to_have_text("Retry 2 runs?")
    assert_fits(page)
    site.result(site.enqueue(name))
    (site.path / name).touch()
    press(page.get_by_role("button", name="Retry 2 runs"))
    expect(page.locator("#outcome")).to_have_text("✓ Retrying 2 runs.")
    expect(page.get_by_label("Job", exact=True)).to_have_value(name)
    site.wait_for(name, "succeeded", count=2)
    assert [(run.state, run.attempt) for run in site.runs(name)] == [
        *[("succeeded", 2)] * 2,
        ("failed", 1),
    ]
    (entry,) = site.json("audit", name, "--action", "retry")
    assert (entry["via"], entry["jobs"], entry["outcome"]) == ("web", [name], "done")
    assert sorted(entry["details"]["runs"]) == first


def test_a_cancel_of_waiting_runs_spares_later_ones_and_one_that_has_started(
    site, web, add_job, name
):
    add_job(name, command=site.held_until(name))
    site.ask("pause", job=name)
    runs = [site.enqueue(name) for _ in range(3)]
    ids, send = counted(web, f"/runs/cancel?job={name}&state=waiting")
    assert ids == runs[::-1]
    later = site.enqueue(name)
    site.ask("resume", job=name)
    site.wait_for(name, "running")
    said = send()
    assert said.startswith("Cancelled 2 waiting runs. Passed over 1 run ") and send() == said
    assert [run.state for run in site.runs(name)] == ["running", "cancelled", "cancelled", "ready"]
    assert site.run("audit", name, "--action", "cancel").stdout.count("3 runs") == 1

    assert "with 2 other runs" in web.get(f"/runs/{runs[1]}")
    assert "other runs" not in web.get(f"/runs/{later}")

    assert counted(web, f"/runs/cancel?job={name}&state=running")[1]().startswith("Told 1 running")
    assert site.result(runs[0])["state"] == "cancelled"
    (site.path / name).touch()
    assert site.result(later)["state"] == "succeeded"


def test_a_flow_is_cancelled_and_carried_on_once(site, web, add_job, name):
    log = site.path / f"{name}.log"
    held = {"command": site.held_until(name), "after": []}
    tidy = {"command": f"echo tidy >> {log}", "after": ["a", "b"], "when": "always"}
    add_job(name, steps={"a": held, "b": held, "tidy": tidy})
    flow = site.ask("trigger", job=name)
    runs = [flow, *(site.wait_for(f"{name}:{step}", "running")[0].id for step in "ab")]
    reply = site.ask("cancel", runs=runs)
    assert (reply["flows"], reply["running"], reply.get("passed_over")) == ([flow], runs, None)
    site.wait_for(name, "cancelled")
    assert log.read_text() == "tidy\n"
    assert "belongs to 1 flow" in web.get(f"/runs/retry?job={name}:a&state=cancelled")
    (site.path / name).touch()
    reply = site.ask("retry_runs", runs=runs)
    assert (reply["retried"], reply["flow_count"], reply.get("passed_over")) == (1, 1, None)
    until(lambda: site.runs(name, "succeeded"), "the flow to succeed")
    assert site.ask("retry_runs", runs=[*runs, 10**9]) == {"retried": 0, "passed_over": 4}


def test_no_more_is_counted_than_one_request_takes(site, add_job, name, monkeypatch):
    monkeypatch.setattr(history, "MOST_RUNS", 2)
    add_job(name, command="true")
    runs = [site.enqueue(name, delay=3600) for _ in range(3)]
    found = history.count_runs(site.instance, job=name, state="waiting")
    assert (found["ids"], found["has_more"]) == (runs[:0:-1], True)
    assert site.ask("cancel", runs=[]) == {"waiting": 0, "running": []}
    assert site.ask("cancel", runs=runs)["waiting"] == 3


def test_an_operator_finds_only_their_own_runs_in_the_audit_record(site, add_job, name):
    own, other = (site.enqueue(add_job(name + it, command="true"), delay=3600) for it in "12")
    site.ask("cancel", runs=[own, other])
    with closing(RestrictedDatabase(site.instance.database, {f"{name}1"})) as database:
        entries = audit.about_run(database, own, None, [f"{name}1"], 0, math.inf)
        assert [(it.jobs, it.details) for it in entries] == [([f"{name}1"], {"runs": [own]})]


@pytest.mark.parametrize("operation", ["cancel", "retry_runs"])
def test_a_bad_list_of_runs_is_refused(site, operation):
    for arguments, cause in (
        ({"runs": ["1"]}, "whole numbers"),
        ({"runs": [2**70]}, "whole numbers"),
        ({"runs": [1] * 5001}, "at most 5,000"),
        ({"runs": [1], "all": True}, "does not go with"),
    ):
        with pytest.raises(InvalidRequest, match=cause):
            site.ask(operation, **arguments)


def test_a_read_only_server_offers_and_does_nothing(site, read_only):
    assert "Retry these" not in read_only.get("/runs?job=report")
    assert 'name="runs"' not in read_only.get("/runs/retry?job=report")
    read_only.get("/runs/retry?state=succeeded", status=400)
    sent = {"Content-Type": "application/x-www-form-urlencoded"}
    read_only.call("POST", "/runs/retry", f"runs={site.run_of['report']}", 403, **sent)
