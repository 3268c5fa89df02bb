"""The pages, the API, the metrics and the command line give one account of the same state."""

import json
import re
import signal
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import until
from tests.web.server import serving

pytestmark = pytest.mark.slow

TROUBLES = ("failing", "overdue", "broken", "paused")


def account(is_up, troubles, runs):
    """`troubles` is pairs of a job and a trouble, and `runs` pairs of a job and a state."""
    return {"is_up": is_up, "troubles": set(troubles), "runs": Counter(runs)}


def from_reports(status, runs):
    return account(
        status["daemon"]["running"],
        ((item["job"], kind) for kind in TROUBLES for item in status[kind]),
        ((run["job"], run["state"]) for run in runs),
    )


def by_the_command_line(home, _):
    status = home.run("status", "--json", status=None)
    return from_reports(json.loads(status.stdout), home.json("history"))


def by_the_api(_, web):
    return from_reports(web.get("/api/status"), web.get("/api/runs"))


def by_the_metrics(_, web):
    gauges = {"running": "running", "queue_depth": "waiting"}
    is_up, troubles, runs = None, [], []
    for family in text_string_to_metric_families(web.get("/metrics")):
        for name, labels, value, *_ in family.samples:
            name, job = name.removeprefix("schedd_job_"), labels.get("job_name")
            if name == "schedd_daemon_up":
                is_up = bool(value)
            elif name in TROUBLES:
                troubles += [(job, name)] * int(value)
            elif state := labels.get("state") or gauges.get(name):
                runs += [(job, state)] * int(value)
    return account(is_up, troubles, runs)


def states_in_tables(page):
    """Each job that a row names, with each state in that row."""
    for row in re.findall(r"(?s)<tr\b.*?</tr>", page):
        if job := re.search(r'href="/jobs/(\w+)"', row):
            yield from ((job[1], state) for state in re.findall(r'class="state (\w+)"', row))


def by_the_pages(_, web):
    overview, *histories = map(web.get, ("/", "/runs", "/runs?state=waiting"))
    (is_up,) = {
        not re.search("The daemon is (down|unresponsive)", page) for page in (overview, *histories)
    }
    return account(
        is_up,
        (pair for pair in states_in_tables(overview) if pair[1] in TROUBLES),
        (pair for page in histories for pair in states_in_tables(page)),
    )


def test_all_agree_with_the_daemon_up_frozen_and_down(home):
    home.write_job("good", command="true")
    home.write_job("bad", command="exit 3")
    home.write_job("stale", command="true", expect_success_within="1s")
    home.write_job("typo", comand="true")
    home.write_job("held", command="true")
    home.write_job("queue", command=home.held_until("never"))
    home.write_job("first", command=f"{home.held_until('first')}; exit 1")
    home.write_job("second", command=f"{home.held_until('second')}; exit 1")
    home.start()
    for job in ("good", "bad"):
        home.result(home.ask("trigger", job=job))
    home.ask("pause", job="held")
    for job in ("queue", "queue", "queue", "first", "second"):
        home.enqueue(job)
        home.wait_for(job, "running")
    expected = account(
        True,
        [("bad", "failing"), ("stale", "overdue"), ("typo", "broken"), ("held", "paused")],
        [("good", "succeeded"), ("bad", "failed"), *[("queue", "waiting")] * 2]
        + [(job, "running") for job in ("queue", "first", "second")],
    )

    def fail(job):
        (home.path / job).touch()
        expected["troubles"].add((job, "failing"))
        expected["runs"][job, "failed"] = expected["runs"].pop((job, "running"))

    def compare(is_up):
        expected["is_up"] = is_up
        until(lambda: by_the_api(home, web) == expected, "the API to show the state", 60)
        for read in (by_the_pages, by_the_metrics, by_the_command_line):
            assert read(home, web) == expected, read.__name__

    with serving(home) as web:
        compare(is_up=True)
        home.daemon.send_signal(signal.SIGSTOP)
        try:
            fail("first")
            compare(is_up=False)
        finally:
            home.daemon.send_signal(signal.SIGCONT)
        compare(is_up=True)
        home.stop(signal.SIGKILL)
        fail("second")
        compare(is_up=False)
        home.start()
        compare(is_up=True)
