"""The state of a 0.1.0 that lost its power in the middle of its work. See `record_busy.py`."""

import json
import tomllib
from contextlib import closing

import pytest

from schedd import Client
from schedd.control.reports.runs import list_runs
from tests.notify.servers import WebServer
from tests.releases.recordings import FOLDER, load_home
from tests.releases.released import format_of
from tests.support import lines_of, new_home, scratch_folder, until

pytestmark = pytest.mark.slow


def history(home, job, *fields):
    runs = reversed(list_runs(home.instance, job, limit=1000))
    return [tuple(map(run.get, fields)) if fields[1:] else run[fields[0]] for run in runs]


def attempts(home, job):
    return [
        [(attempt["state"], attempt["exit_code"]) for attempt in attempts]
        for attempts in history(home, job, "attempts")
    ]


def trace(home, job, lines=0):
    until(lambda: len(lines_of(home.path / f"{job}.trace")) >= lines, f"{lines} starts of {job}")
    return [line.strip() for line in lines_of(home.path / f"{job}.trace")]


def test_reports_before_any_daemon_leave_the_file_alone(home):
    load_home(FOLDER / "0.1.0-busy", home)
    before = home.instance.database.read_bytes()
    status = home.json("status", status=1)
    assert [it["job"] for it in status["overdue"]] == ["sick"]
    assert "exit status 5" in {it["job"]: it["reason"] for it in status["failing"]}["sick"]
    assert {it["job"] for it in status["paused"]} == {"batch", "queue", "skipping"}
    assert {it["job"]: it["waiting"] for it in status["deliveries"]} == {"@notify": 2, "@ping": 1}
    assert {it["job"]: it["waiting"] for it in status["queues"]}["queue"] == 5
    assert status["running"] == []
    assert home.json("status", "joined", status=1)["parents_awaited"] == ["right"]
    assert history(home, "stubborn", "state") == ["cancelled"]
    assert history(home, "catching-up", "state") == ["lost", "waiting", "waiting", "waiting"]
    assert "paused" in home.run("why", "skipping").stdout
    assert home.instance.database.read_bytes() == before


def test_an_offline_command_migrates_and_acts(home):
    load_home(FOLDER / "0.1.0-busy", home)
    home.run("cancel", "queue")
    assert format_of(home) > 1
    assert history(home, "queue", "state") == ["succeeded", *["cancelled"] * 6]


@pytest.fixture(scope="module")
def busy():
    """The daemon has started, and nothing is in the way of the jobs or the deliveries now."""
    with (
        scratch_folder() as path,
        new_home(path / "home", is_shared=True) as home,
        closing(WebServer()) as pinged,
    ):
        load_home(FOLDER / "0.1.0-busy", home)
        keys = tomllib.loads((home.instance.jobs / "sick.toml").read_text())
        home.write_job("sick", **keys | {"ping": pinged.url})
        alert = {"command": f"echo $SCHEDD_EVENT >> {home.path}/alerts.trace"}
        home.write_settings(history_max_age="36500d", channels={"ops": alert})
        (home.path / "go").touch()
        pinged.open()
        home.pinged = pinged
        home.start()
        yield home


def test_a_retry_keeps_its_time_and_its_first_attempt(busy):
    assert trace(busy, "retry-due", 2) == ['1 "first"', '2 "first"']
    busy.wait_for("retry-due")
    assert attempts(busy, "retry-due") == [[("failed", 1), ("succeeded", 0)]]
    assert history(busy, "awaits-retry", "state", "reason") == [
        ("waiting", "exit status 3"),
        ("cancelled", "cancelled on request"),
    ]
    assert history(busy, "awaits-retry", "due")[0].startswith("2126-")
    assert attempts(busy, "awaits-retry") == [[("failed", 3)], [("failed", 3)]]
    assert attempts(busy, "timed-out")[0][0][0] == "timed_out"
    assert trace(busy, "awaits-retry") == ['1 "first"', '1 "second"']


def test_a_claimed_run_starts_once_with_the_attempt_that_it_had(busy):
    busy.wait_for("claimed")
    busy.wait_for("retried")
    assert trace(busy, "claimed") == ['1 "once"']
    assert trace(busy, "retried") == ['1 "again"', '2 "again"']
    assert attempts(busy, "retried") == [[("failed", 1), ("succeeded", 0)]]


def test_a_run_that_was_being_cancelled_is_not_repeated(busy):
    busy.wait_for("stubborn")
    assert history(busy, "stubborn", "state", "reason") == [("cancelled", "cancelled on request")]
    assert trace(busy, "stubborn") == ['1 "first"']


def test_a_manual_run_still_goes_first_and_a_run_cut_short_is_repeated(busy):
    busy.wait_for("occupied", "succeeded", count=3)
    assert trace(busy, "occupied") == ['1 "first"', "1", '1 "second"', '2 "first"']


def test_slots_that_were_being_caught_up_run_once_and_in_order(busy):
    busy.wait_for("catching-up", count=4)
    assert history(busy, "catching-up", "state") == ["lost", *["succeeded"] * 3]
    assert trace(busy, "catching-up") == [f"1 {it}" for it in history(busy, "catching-up", "slot")]


def test_ranges_of_slots_that_did_not_run(busy):
    assert history(busy, "skipping", "state", "count", "reason") == [("skipped", 4, "paused")]
    assert history(busy, "missing", "state", "count") == [("missed", 4)]
    busy.wait_for("overlapping", count=2)
    assert history(busy, "overlapping", "state", "count") == [("lost", 1), ("skipped", 3)]
    assert [len(trace(busy, job)) for job in ("skipping", "missing", "overlapping")] == [0, 0, 1]


def test_the_queue_keeps_its_pause_order_delays_and_ids(busy):
    ids = dict(history(busy, "queue", "key", "id"))
    assert busy.json("status", "queue")["pause_reason"] == "paused: for the night"
    with Client(busy.path) as client:
        assert client.enqueue("queue", "twice", id="done") == ids["done"]
        assert client.enqueue("queue", "twice", id="waiting") == ids["waiting"]
        assert client.enqueue("queue", "anew", id="cancelled") != ids["cancelled"]
        client.resume("queue")
    busy.wait_for("queue", "succeeded", count=6)
    ran = [json.loads(line[2:]) for line in trace(busy, "queue")]
    assert ran == ["done", "soon", "high", "keyed", "anew", "low"]
    assert [run.due for run in busy.runs("queue", "waiting")] == [4_000_000_000]


def test_an_accepted_batch_is_whole_and_one_that_was_not_is_gone(busy):
    busy.wait_for("batch", "waiting", count=200)
    busy.ask("resume", job="batch")
    busy.wait_for("batch", "succeeded", count=200)
    assert trace(busy, "batch") == [f"1 {n}" for n in range(200)]
    assert busy.json("status", "batch")["waiting"] == 0


def test_a_join_needs_only_its_other_parent(busy):
    assert trace(busy, "joined") == []
    busy.enqueue("right")
    assert trace(busy, "joined", 1) == ["1"]


def test_queued_alerts_and_pings_go_out_once_and_the_job_recovers(busy):
    busy.wait_for("@notify", "succeeded", count=2)
    busy.wait_for("@ping", "succeeded")
    assert sorted(trace(busy, "alerts")) == ["failure", "overdue"]
    assert busy.pinged.paths == ["/fail"]
    sick = busy.json("status", "sick")
    assert (sick["overdue"], sick["failures_in_a_row"]) == (True, 1)
    busy.enqueue("sick")
    assert trace(busy, "alerts", 3)[2] == "recovery"
