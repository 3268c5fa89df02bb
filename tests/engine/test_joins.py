"""Which runs of its parents a job follows, in one flow and across flows."""

import pytest

from schedd.schedule import Schedule
from tests.engine.flows import DAY, HOUR, day_and_time, ok, order, refusal, starts, states
from tests.simulation.host import instant


@pytest.fixture(autouse=True)
def slots_as_results(work):
    for parent in "ab":
        work.results[parent] = lambda process: process.slot and day_and_time(process.slot)


def joined(host):
    """For each start of the child: when, and the slots of the runs of a and b that it got."""
    return [
        (day_and_time(it.started), it.inputs["results"].get("a"), it.inputs["results"].get("b"))
        for it in starts(host, "child")
    ]


def write_join(host, a, b, **keys):
    host.write("a", schedule=a, **keys)
    host.write("b", schedule=b, **keys)
    host.write("child", depends_on=["a", "b"])


def write_diamond(host, **keys):
    host.write("top", **keys)
    host.write("a", depends_on="top")
    host.write("b", depends_on="top")
    host.write("child", depends_on=["a", "b"])


def test_a_diamond_is_in_step_on_the_days_after_a_failure(host, work):
    work.fail("a")
    work.seconds["b"] = 600
    write_diamond(host, schedule="at 02:00")
    host.run_for(3 * DAY)
    assert joined(host) == [(f"{day} 02:10", *[f"{day} 02:00"] * 2) for day in ("09", "10")]
    assert host.runs("child")[0]["reason"] == "held back: a failed in run 2"


@pytest.mark.parametrize("failing", "ab")
@pytest.mark.parametrize("times", [("02:00", "02:00"), ("01:00", "03:00"), ("03:00", "01:00")])
def test_daily_parents_are_in_step_on_the_days_after_a_failure(host, work, times, failing):
    work.fail(failing)
    write_join(host, *(f"at {time}" for time in times))
    host.run_for(3 * DAY)
    assert joined(host) == [tuple(f"{d} {t}" for t in (max(times), *times)) for d in ("09", "10")]
    assert states(host, "child") == ["skipped", "succeeded", "succeeded"]
    assert host.runs("child")[0]["reason"].startswith(f"held back: {failing} failed")
    assert day_and_time(starts(host, "child")[0].slot) == f"09 {times[0]}"


@pytest.mark.parametrize("how", ["retry", "trigger"])
@pytest.mark.parametrize("failing", "ab")
def test_mending_a_parent_releases_the_child_of_that_day(host, work, failing, how):
    work.fail(failing)
    write_join(host, "at 01:00", "at 03:00")
    host.run_to(21 * HOUR)
    ok(host, how, failing)
    host.run_for(DAY)
    slots = {"a": "08 01:00", "b": "08 03:00"} | ({failing: None} if how == "trigger" else {})
    assert joined(host) == [("08 09:00", *slots.values()), ("09 03:00", "09 01:00", "09 03:00")]


def test_a_retry_days_later_joins_the_other_parent_of_its_own_day(host, work):
    work.fail("a")
    write_join(host, "at 01:00", "at 03:00")
    host.run_for(2 * DAY)
    ok(host, "retry", host.runs("a")[0]["id"])
    host.run_for(DAY)
    assert [it[1:] for it in joined(host)] == [
        (f"{d} 01:00", f"{d} 03:00") for d in ("09", "08", "10")
    ]


def test_a_parent_that_does_not_run_leaves_a_record_and_no_stale_half(host, work):
    write_join(host, "at 01:00", "at 03:00")
    host.call("pause", "a")
    host.run_for(DAY)
    host.call("resume", "a")
    host.run_for(DAY)
    assert joined(host) == [("09 03:00", "09 01:00", "09 03:00")]
    assert "a had no result" in host.runs("child", "skipped")[0]["reason"]


def test_a_night_is_one_round_though_it_spans_midnight(host, work):
    write_join(host, "at 01:00", "at 23:00")
    host.run_for(2 * DAY)
    assert joined(host) == [(f"0{d} 01:00", f"0{d} 01:00", f"0{d - 1} 23:00") for d in (8, 9)]


def test_a_parent_on_weekdays_joins_a_daily_one_of_the_same_day(host, work):
    write_join(host, "0 1 * * 1-5", "at 03:00")
    host.run_for(8 * DAY)
    days = "08", "09", "10", "11", "14", "15"
    assert joined(host) == [(f"{day} 03:00", f"{day} 01:00", f"{day} 03:00") for day in days]


@pytest.mark.parametrize("start", ["2030-03-28T22:00:00Z", "2030-10-24T21:00:00Z"])
def test_parents_half_a_day_apart_keep_their_pairs_as_the_clocks_change(host, work, start):
    host.down_for(instant(start) - host.now)
    write_join(host, "at 00:00", "at 12:00", timezone="Europe/Berlin")
    host.run_for(5 * DAY)
    assert states(host, "child") == ["succeeded"] * 5


@pytest.mark.parametrize("daily", ["02:00", "02:40"])
def test_with_an_hourly_and_a_daily_parent_the_child_runs_once_a_day(host, work, daily):
    work.seconds["a"] = 60
    write_join(host, "@hourly", f"at {daily}")
    host.run_for(2 * DAY)
    start = max(daily, "02:01")
    assert joined(host) == [(f"{d} {start}", f"{d} 02:00", f"{d} {daily}") for d in ("08", "09")]
    assert len(host.runs("child")) == 2
    assert {it.slot - it.previous_slot for it in starts(host, "child")} == {DAY}


def test_the_next_success_of_an_hourly_parent_releases_the_child(host, work):
    work.fail("a", 2, lambda process: day_and_time(process.slot) >= "08 02:00")
    write_join(host, "@hourly", "at 02:40")
    host.write("last", depends_on="child")
    host.run_for(DAY)
    assert joined(host) == [("08 04:00", "08 04:00", "08 02:40")]
    assert states(host, "child") == states(host, "last") == ["skipped", "succeeded"]
    assert day_and_time(starts(host, "last")[0].slot) == "08 02:40"


def test_parents_with_no_schedule_must_each_have_succeeded_since(host, work):
    write_join(host, [], [])
    counts = []
    for parent in "aabbaab":
        host.call("trigger", parent)
        host.run_for(5)
        counts.append(len(starts(host, "child")))
    assert counts == [0, 0, 1, 1, 2, 2, 3]


def test_a_trigger_in_the_middle_of_a_diamond(host, work):
    work.fail("a")
    write_diamond(host)
    counts = []
    for job in ("top", "a", "a", "b"):
        host.call("trigger", job)
        host.run_for(5)
        counts.append(len(starts(host, "child")))
    assert counts == [0, 1, 1, 2]


def test_every_enqueued_run_reaches_the_end_with_its_own_data(host, work):
    work.seconds["b"] = 10
    work.results |= dict.fromkeys("ab", lambda process: process.inputs["data"])
    write_diamond(host)
    host.call("enqueue_many", "top", range(30))
    host.run_for(400)
    assert [it[1:] for it in joined(host)] == [(number, number) for number in range(30)]


def test_a_child_that_waits_merges_them_and_records_that(host, work):
    work.seconds["child"] = 10
    host.write("top")
    host.write("child", depends_on="top", overlap="wait")
    host.call("enqueue_many", "top", range(5))
    host.run_for(60)
    assert [it.inputs["data"] for it in starts(host, "child")] == [0, 4]
    assert [it["reason"][:15] for it in host.runs("child", "skipped")] == ["merged into run"] * 3


@pytest.mark.parametrize(("failures", "ran"), [(1, []), (0, ["top 4"])])
def test_a_newer_run_of_the_parent_supersedes_a_child_that_waits(host, work, failures, ran):
    work.seconds["hog"] = 30
    host.write("hog", lock="x")
    host.write("top")
    host.write("child", depends_on="top", lock="x")
    for job in ("hog", "top"):
        host.call("trigger", job)
        host.run_for(5)
    work.fail("top", failures)
    host.call("trigger", "top")
    host.run_for(60)
    assert [it.inputs["results"]["top"] for it in starts(host, "child")] == ran
    assert host.runs("child")[0]["reason"].startswith("superseded")


def test_slots_that_are_caught_up_all_reach_a_join(host, work):
    work.seconds |= {"b": 60, "child": 600}
    write_join(host, "at 01:00", "at 03:00", catch_up="all", catch_up_within="7d")
    host.down_for(3 * DAY)
    host.run_for(HOUR)
    days = "08", "09", "10"
    assert [it[1:] for it in joined(host)] == [(f"{day} 01:00", f"{day} 03:00") for day in days]


def test_a_backfill_of_each_parent_in_turn_runs_the_child_once_a_slot(host, work):
    write_join(host, "at 01:00", "at 03:00")
    for parent in "ba":
        ok(host, "backfill", parent, "--from", "2030-01-01", "--to", "2030-01-02")
        host.run_for(60)
    assert [it[1:] for it in joined(host)] == [(f"{d} 01:00", f"{d} 03:00") for d in ("01", "02")]
    assert "a has not succeeded for its slot" in host.runs("child")[0]["reason"]


def test_a_retry_of_the_head_or_of_a_child_takes_up_every_enqueued_flow_that_failed(host, work):
    host.write("top")
    host.write("child", depends_on="top")
    for job in ("top", "child"):
        work.fail("child", 2)
        host.enqueue("top", 3)
        host.run_for(60)
        assert host.call("retry", job) == 2
        host.run_for(60)
    assert states(host, "child") == ["succeeded"] * 6 and len(starts(host, "top")) == 6


def test_the_data_of_a_chain_is_erased_when_it_has_succeeded(host, work):
    host.write("top")
    host.write("child", depends_on="top")
    run = host.call("enqueue", "top", "a secret")
    host.run_for(60)
    assert "its data was erased" in refusal(host, "retry", run, "--from", "child")
    files = host.instance.state.glob("schedd.db*")
    assert not any(b"a secret" in file.read_bytes() for file in files)


def test_cancelling_the_first_run_after_its_end_cancels_what_follows(host, work):
    work.seconds["a"] = 100
    write_diamond(host)
    run = host.call("trigger", "top")
    host.run_for(5)
    host.call("cancel", run)
    host.run_for(200)
    assert states(host, "a") == ["cancelled"] and "child" not in order(host)


def test_a_cancelled_flow_is_cancelled_even_if_all_that_was_left_always_runs(host, work):
    work.seconds["tidy"] = 100
    host.write("top")
    host.write("tidy", depends_on="top", when="always")
    run = host.call("trigger", "top")
    host.run_for(5)
    host.call("cancel", run)
    host.run_for(200)
    assert states(host, "tidy") == ["succeeded"]
    assert host.call("flow", run)["state"] == "cancelled"


def test_a_child_that_is_added_while_its_parent_runs_follows_it(host, work):
    host.write("top")
    host.call("trigger", "top")
    host.write("child", depends_on="top")
    host.run_for(5)
    assert order(host) == ["top", "child"]


@pytest.mark.parametrize(
    ("a", "parents", "is_recorded"),
    [
        ("at 01:00", ["a"], True),
        ("at 01:00", ["b"], True),
        ("at 01:00", [], True),
        ("at 01:00", ["b", "a"], False),  # the round goes on
        ("every hour", ["a"], False),  # the slower parent had begun no round
    ],
)
def test_a_round_that_an_edit_cuts_short_is_recorded(host, a, parents, is_recorded):
    write_join(host, a, "at 11:00")
    host.run_for(14 * HOUR)
    assert host.runs("child") == []
    for description in ("one", "two"):
        host.write("child", depends_on=parents, description=description)
        host.run_for(1)
    reason = "superseded: its depends_on was changed while it waited"
    assert [run["reason"] for run in host.runs("child")] == [reason] * is_recorded


def test_a_wide_join_does_not_search_every_schedule_for_each_parent_that_ends(host, monkeypatch):
    parents = [f"p{number}" for number in range(20)]
    for minute, parent in enumerate(parents):
        host.write(parent, schedule=f"{minute} 4 * * *")
    host.write("child", depends_on=parents)
    searches, search = [], Schedule._nearest
    monkeypatch.setattr(Schedule, "_nearest", lambda *given: searches.append(1) or search(*given))
    host.run_for(DAY)
    assert states(host, "child") == ["succeeded"]
    assert len(searches) < 100 * len(parents)
