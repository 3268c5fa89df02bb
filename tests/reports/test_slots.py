"""The grid of a job's slots, held against `why` and a backfill's dry run on a simulated clock."""

import json
from collections import Counter

import pytest

from schedd.control import reports
from schedd.control.access import Role
from schedd.control.reports.registry import viewer
from schedd.control.reports.slot_grid import slot_grid
from schedd.control.reports.view import open_view
from schedd.control.rights import Rights
from schedd.errors import PermissionDenied
from schedd.store import slot_lookup
from schedd.text import iso
from schedd.web.operations.slots import slots
from tests.simulation.host import NOON, instant
from tests.simulation.runner import Behaviour
from tests.simulation.world import World

HOUR, DAY = 3600, 86400
# What `why` may answer, for the states that have other names there.
ANSWERS = {
    "unrecorded": {"pruned"},
    "succeeded": {"succeeded", "pruned"},
    "flow_failed": {"succeeded"},
    "made_good": {"failed", "missed", "skipped", "succeeded"},
    "waiting": {"waiting", "failed", "missed", "skipped"},
}


@pytest.fixture
def host(request, scratch):
    """Each attempt takes ten seconds, and fails if its job is in `host.bad`."""
    with World(scratch, getattr(request, "param", NOON) + 0.5) as world:
        host = world.add_host()
        host.bad = set()
        world.behave = lambda it: Behaviour(10, "failed" if it.job in host.bad else "succeeded")
        yield host


def grid(host, job="job", until=None, choice=None):
    with host.acting(), open_view(host.instance) as view:
        return slot_grid(view, job, until, choice)


def cells(row):
    return [cell for column in row["columns"] for cell in column]


def backfill(host, first, last, *options):
    done = host.command("backfill", "job", "--from", iso(first), "--to", iso(last), *options)
    assert done.exit_code == 0, done.output
    return done.stdout


def checked(host, first, last):
    """The states of at most 60 slots, once they have been seen to agree with the commands."""
    choice = grid(host, choice=range(first, last + 1))["choice"]
    states = {it["first"]: next(iter(it["counts"])) for it in choice["parts"]}
    assert Counter(states.values()) == choice["counts"]
    for slot, state in states.items():
        why = host.report(reports.why, "job", slot)
        assert why["answer"] in ANSWERS.get(state, {state}), (iso(slot), state, why)
        assert why["made_good"] == (state == "made_good"), (iso(slot), state, why)
        if why["answer"] == "pruned":
            assert ("as having succeeded" in str(why["details"])) == (state == "succeeded")
    if host.is_up:
        listed = json.loads(backfill(host, first, last, "--dry-run", "--json"))["slots"]
        chosen = [
            it for it in states if grid(host, choice=range(it, it + 1))["choice"]["to_backfill"]
        ]
        assert (chosen, choice["to_backfill"]) == ([*map(instant, listed)], len(listed))
    return list(states.values())


@pytest.mark.parametrize("latest", [1000, 3])
def test_failures_pauses_downtime_and_backfills(host, monkeypatch, latest):
    monkeypatch.setattr(slot_lookup, "_LATEST", latest)
    hours = NOON - HOUR, NOON + 9 * HOUR
    host.write("job", schedule="0 * * * *", catch_up="none")
    host.run_to(1.5 * HOUR)
    host.bad = {"job"}
    host.run_to(2.5 * HOUR)
    host.call("pause", "job")
    host.run_to(4.5 * HOUR)
    host.call("resume", "job")
    host.stop()
    host.run_to(6.5 * HOUR)
    assert checked(host, *hours)[6:9] == ["daemon_down", "daemon_down", "due"]
    host.start()
    host.bad = set()
    host.run_to(7 * HOUR + 5)
    assert checked(host, *hours) == [
        *("no_job", "no_job", "succeeded", "failed", "skipped", "skipped"),
        *("missed", "missed", "running", "due", "due"),
    ]
    backfill(host, NOON, NOON + 3 * HOUR)
    assert checked(host, *hours)[1:6] == ["waiting", "succeeded", "waiting", "waiting", "skipped"]
    host.run_for(60)
    assert checked(host, *hours)[:6] == [
        *("no_job", "succeeded", "succeeded", "made_good", "made_good", "skipped")
    ]


def test_an_edited_schedule_has_the_slots_of_both(host):
    host.write("job", schedule="0 * * * *")
    host.run_to(2 * HOUR + 60)
    host.bad = {"job"}
    host.run_to(3 * HOUR + 60)
    host.bad = set()
    host.write("job", schedule="30 * * * *")
    host.run_to(4 * HOUR)
    hours = NOON + HOUR, NOON + 4 * HOUR
    states = ["succeeded", "not_due", "succeeded", "not_due", "failed", "succeeded"]
    assert checked(host, *hours) == states
    assert grid(host, choice=range(*hours))["choice"]["of_earlier_schedule"] == 3
    backfill(host, *hours)
    host.run_for(60)
    assert checked(host, *hours)[3] == "succeeded"


def test_slots_that_an_edit_puts_between_successes_have_not_succeeded(host):
    host.write("job", schedule="0 * * * *")
    host.run_for(1)
    before, after = (NOON - 3 * HOUR, NOON - HOUR), (NOON + HOUR, NOON + 3 * HOUR)
    backfill(host, *before)
    host.run_to(3 * HOUR + 60)
    host.write("job", schedule="0,30 * * * *")
    host.run_for(1)
    for hours, never_ran in ((before, "no_job"), (after, "not_due")):
        assert checked(host, *hours) == ["succeeded", never_ran] * 2 + ["succeeded"]
        assert "Backfilling 2 slots" in backfill(host, *hours)
        host.run_for(60)
        assert checked(host, *hours) == ["succeeded"] * 5
    assert sorted(it.slot for it in host.starts) == [
        slot for first, last in (before, after) for slot in range(first, last + 1, HOUR // 2)
    ]


def test_successes_outlast_pruning_and_a_pruned_failure_is_missing(host):
    host.configure(history_max_age="3h")
    host.write("job", schedule="0 * * * *")
    for hour in range(1, 10):
        host.bad = {"job"} if hour in (2, 8) else set()
        host.run_to(hour * HOUR + 60)
    assert len(host.runs("job")) < 6
    assert checked(host, NOON, NOON + 3 * HOUR) == [
        "pruned",
        "succeeded",
        "unrecorded",
        "succeeded",
    ]


def test_a_slot_is_good_only_with_its_whole_flow(host):
    hours = NOON + HOUR, NOON + 2 * HOUR
    host.write("job", schedule="0 * * * *")
    host.write("child", depends_on="job")
    host.bad = {"child"}
    host.run_to(HOUR + 60)
    assert checked(host, *hours) == ["flow_failed", "due"]
    host.bad = set()
    backfill(host, *hours)
    host.run_for(60)
    assert checked(host, *hours) == ["made_good", "due"]
    assert grid(host, "child") is None


@pytest.mark.parametrize("keys", [{}, {"steps": {"only": {}}}])
@pytest.mark.parametrize("state", ["succeeded", "failed"])
def test_a_run_that_ends_with_no_daemon(host, state, keys):
    host.write("job", schedule="1 * * * *", **keys)
    host.bad = {"job", "job:only"} if state == "failed" else set()
    host.run_to(65)
    host.kill()
    assert checked(host, NOON, NOON + 2 * HOUR) == ["running", "due"]
    host.run_for(30)
    assert checked(host, NOON, NOON + 2 * HOUR) == [state, "due"]


@pytest.mark.parametrize(
    ("host", "in_the_third_column"),
    [(instant("2030-03-31T12:00Z"), []), (instant("2030-10-27T12:00Z"), ["CEST", "CET"])],
    indirect=["host"],
)
def test_days_of_23_and_25_hours(host, in_the_third_column):
    host.write("job", schedule="*/30 * * * *", timezone="Europe/Berlin")
    [today] = grid(host)["rows"]
    assert [cell["zone"] for cell in today["columns"][2]] == in_the_third_column
    assert sum(today["counts"].values()) == 46 + 2 * len(in_the_third_column)
    assert set(checked(host, today["first"], today["last"])) == {"no_job", "due"}


def test_an_hour_of_the_grid_is_one_of_the_wall_clock(host):
    host.write("job", schedule="0,45 9 * * *", timezone="Asia/Kathmandu")
    [today] = grid(host)["rows"]
    [cell] = today["columns"][9]
    assert (cell["since"][11:], cell["until"][11:]) == ("09:00:00+05:45", "09:45:00+05:45")


def test_a_job_due_every_second_opens_down_to_one_slot(host):
    host.write("job", schedule="every 1s", catch_up="none")
    host.stop()
    host.run_to(3 * DAY + 0.5)
    host.start()
    rows = grid(host)["rows"]
    assert [sum(row["counts"].values()) for row in rows] == [DAY] * 4
    assert rows[1]["counts"] == {"missed": DAY}
    part, sizes = rows[1], []
    while True:
        choice = grid(host, choice=range(part["first"], part["last"] + 1))["choice"]
        sizes.append((choice["to_backfill"], len(choice["parts"])))
        if not choice["parts"]:
            break
        part = choice["parts"][-1]
    assert sizes == [(DAY, 24), (HOUR, 60), (60, 60), (1, 0)]


def test_a_yearly_job_has_a_row_for_each_month_with_a_slot(host):
    host.write("job", schedule="0 3 1 1 *")
    latest = grid(host)
    assert latest["by_month"] and [row["counts"] for row in latest["rows"]] == [{"no_job": 1}]
    earlier = grid(host, until=latest["earlier"])["rows"]
    assert [cell["since"][:10] for row in earlier for cell in cells(row)] == [
        f"{year}-01-01" for year in (2029, 2028, 2027, 2026)
    ]


@pytest.mark.parametrize("keys", [{}, {"schedule": "@reboot"}, {"schedule": "5m after each run"}])
def test_there_is_no_grid_without_slots_by_the_clock(host, keys):
    host.write("job", **keys)
    assert grid(host) is None


def test_an_operator_has_the_grid_of_their_own_job_alone(host):
    host.write("job", schedule="1 * * * *")
    host.write("other", schedule="1 * * * *")
    host.run_to(90)
    whole, token = grid(host), viewer.set(Rights("ann", [Role.OPERATOR], {"job"}))
    try:
        own = host.report(slots, job="job", first=NOON + 60)
        assert (own["rows"], own["choice"]["why"]["answer"]) == (whole["rows"], "succeeded")
        with pytest.raises(PermissionDenied):
            host.report(slots, job="other")
    finally:
        viewer.reset(token)
