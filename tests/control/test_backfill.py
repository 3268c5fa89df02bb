"""Which slots a backfill takes, and what the command says."""

import json
from datetime import date

import pytest

from schedd import Client
from schedd.errors import DaemonDown, InvalidRequest, Unavailable
from schedd.store.budget import Budget
from tests.control.helpers import STEPS, refusal, slots
from tests.simulation.world import taking

pytestmark = pytest.mark.slow

WEEK = "--from", "2030-01-01", "--to", "2030-01-07"


def dry_run(host, job, start, end, **options):
    return host.call("backfill", job, start, end, dry_run=True, **options)


def test_both_dates_count_in_the_zone_of_the_job_across_clock_changes(host):
    host.write("hourly", schedule="0 * * * *", timezone="Europe/Berlin")
    host.write("nightly", schedule="at 02:30", timezone="Europe/Berlin")
    assert dry_run(host, "hourly", "2029-03-25", "2029-03-25")["count"] == 23
    assert dry_run(host, "hourly", date(2029, 10, 28), date(2029, 10, 28))["count"] == 25
    assert dry_run(host, "nightly", "2029-03-24", "2029-03-26")["slots"] == [
        "2029-03-24T02:30:00+01:00",
        "2029-03-25T03:00:00+02:00",
        "2029-03-26T02:30:00+02:00",
    ]
    assert dry_run(host, "hourly", "today 11:00", "2031-01-01")["count"] == 3  # it is 13:00 there
    assert host.runs() == []


def test_a_dry_run_prints_only_slots_to_stdout(host):
    host.write("a", schedule="at 02:00")
    result = host.command("backfill", "a", "--from", "yesterday", "--to", "now", "--dry-run")
    assert result.stdout == "2030-01-06T02:00:00+00:00\n2030-01-07T02:00:00+00:00\n"
    assert result.stderr.startswith("Would backfill 2 slots of a")


def test_the_summary_names_the_failed_slots_and_both_cures_work(host, broken):
    host.write("etl", schedule="at 02:00", steps=STEPS)
    broken.update({("etl:load", 2), ("etl:load", 5)})
    result = host.command("backfill", "etl", *WEEK, "--wait")
    assert result.exit_code == 1
    assert result.stdout.replace(f"--home {host.home} ", "").splitlines() == [
        "Backfilling 7 slots of etl: 2030-01-01T02:00:00+00:00 to 2030-01-07T02:00:00+00:00.",
        "Its flows are 1 to 7.",
        "5 succeeded, 2 failed.",
        "  2030-01-02T02:00:00+00:00: flow 2 failed: step load failed: exit status 3",
        "  2030-01-05T02:00:00+00:00: flow 5 failed: step load failed: exit status 3",
        "To carry the failed ones on from where they stopped: schedd retry etl",
        "To start these slots afresh, give the same backfill command again.",
    ]
    assert (
        result.stderr.splitlines()[0] == "schedd: 1/7 2030-01-01T02:00:00+00:00: flow 1 succeeded"
    )
    assert slots(host, "etl:dump") == [f"01-0{day} 02:00" for day in range(1, 8)]

    broken.discard(("etl:load", 2))
    report = json.loads(host.command("backfill", "etl", *WEEK, "--wait", "--json").stdout)
    assert (report["succeeded"], report["states"]) == (5, {"succeeded": 1, "failed": 1})
    assert [flow["slot"][:10] for flow in report["unsuccessful"]] == ["2030-01-05"]

    broken.clear()
    assert host.command("retry", "etl").exit_code == 0
    host.run_for(10)
    assert slots(host, "etl:report")[5:7] == ["01-02 02:00", "01-05 02:00"]
    assert host.command("backfill", "etl", *WEEK).stdout.startswith("Nothing to backfill.")
    assert dry_run(host, "etl", *WEEK[1::2], all=True)["count"] == 7


def test_asking_again_adds_only_what_is_missing_and_waits_for_all(host, broken):
    host.write("a", schedule="at 02:00")
    broken.add(("a", 3))
    host.call("backfill", "a", "2030-01-01", "2030-01-04")
    result = host.command("backfill", "a", *WEEK, "--all", "--wait")
    assert "Left out: 4 slots already waiting or running." in result.stdout
    assert "6 succeeded, 1 failed." in result.stdout
    assert len(host.starts) == 7


def test_a_slot_that_the_schedule_has_yet_to_start_is_left_to_it(host):
    host.write("a", schedule="0 * * * *", jitter="50m")
    host.run_to(3600.001)
    assert host.starts == []
    reply = host.call("backfill", "a", "12:00", "now")
    assert (reply["count"], reply["upcoming"]) == (1, 1)
    host.run_to(7100)
    assert slots(host, "a") == ["01-07 12:00", "01-07 13:00"]


@pytest.mark.parametrize("point", ["before commit", "after commit"])
@pytest.mark.parametrize(
    ("commits", "start", "count"), [(1, "11:58", 3), (1, "02:01", 600), (2, "02:01", 600)]
)
def test_a_crash_while_it_is_added_loses_and_repeats_nothing(
    world, host, point, commits, start, count
):
    world.behave = taking(0.001, "failed")  # so only the receipt keeps them from being added anew
    host.write("a", schedule="* * * * *")

    def restart():
        world.tasks.wait(lambda: not host.is_up)
        host._daemon = world.tasks.spawn(host._serve, host)

    world.tasks.spawn(restart, host)
    host.crash(point, commits)
    with host.acting(), Client(host.home) as client:
        reply = client.backfill("a", start, "12:00", all=True)
    assert host.crash_point is None
    host.run_for(10)
    assert (reply["count"], reply["going"]) == (count, [])
    assert [run["id"] for run in host.runs("a")] == reply["flows"]
    assert len({run["slot"] for run in host.runs("a")}) == count


def test_it_says_what_will_hold_it_up(host):
    host.write("a", schedule="at 02:00", concurrency=2)
    host.call("pause", "a")
    result = host.command("backfill", "a", *WEEK, "--parallel", "4")
    assert "--parallel is 4, but a has concurrency = 2" in result.stderr
    assert "a is paused" in result.stderr
    host.call("resume", "a")
    assert len(host.starts) == 2


def test_refusals_name_the_cause_and_add_nothing(host, monkeypatch):
    host.write("etl", schedule="at 02:00", steps=STEPS)
    host.write("mail", depends_on=["etl"])
    host.write("loose")
    host.write("off", schedule="at 02:00", enabled=False)
    for job, expected in {
        "etl:load": 'is a step of "etl". Backfill "etl"',
        "mail": 'has no slots of its own. Backfill "etl"',
        "loose": "Only a schedule can be backfilled",
        "off": "enabled = false",
        "@notify": "built in",
    }.items():
        assert expected in refusal(host, "backfill", job, *WEEK)
    for start, end, expected in [
        ("2030-01-05", "2030-01-04", "is later than --to"),
        ("tomorrow", "2031-01-01", "in the past"),
        ("2030-01-05", "2030-02-30", "--to there is no date"),
    ]:
        assert expected in refusal(host, "backfill", "etl", "--from", start, "--to", end)
    assert '"parallel" must be' in refusal(host, "backfill", "etl", *WEEK, "--parallel", "0")
    with monkeypatch.context() as patch:
        patch.setattr("schedd.control.handlers.adding.MAX_WAITING", 6)
        assert "is full" in refusal(host, "backfill", "etl", *WEEK)
    monkeypatch.setattr(Budget, "grant", lambda *_: False)
    with pytest.raises(Unavailable, match="too little space"):
        host.call("backfill", "etl", *WEEK[1::2])
    assert host.runs() == []


@pytest.mark.parametrize("schedule", ["* * * * *", "0 2,3,7 * * *"])  # counted, and searched for
def test_too_many_slots_are_refused(host, monkeypatch, schedule):
    monkeypatch.setattr("schedd.control.handlers.backfilling.MOST_SLOTS", 1500)
    host.write("a", schedule=schedule)
    with pytest.raises(InvalidRequest, match="more than 1,500 slots"):
        host.call("backfill", "a", "1970-01-01", "now")
    assert host.runs() == []


def test_slots_that_lie_years_apart_are_found(host):
    host.write("a", schedule="0 0 29 2 *")
    assert dry_run(host, "a", "2000-01-01", "now")["count"] == 8


def test_wait_says_when_a_flow_awaits_approval(world, host):
    host.write("etl", schedule="at 02:00", steps={"publish": {"approve": True}})

    def approve_each():
        for _ in range(2):
            world.tasks.wait(deadline=world.now + 5)
            with Client(host.home) as client:
                client.approve("etl")

    world.tasks.spawn(approve_each, host)
    result = host.command("backfill", "etl", "--from", "yesterday", "--to", "now", "--wait")
    assert result.exit_code == 0
    assert result.stderr.count("etl:publish awaits approval: schedd") == 2


@pytest.mark.parametrize("is_removed", [False, True])
def test_parts_that_outlast_their_job_are_accounted_for(host, is_removed):
    host.write("a", schedule="* * * * *")
    host.call("pause", "a")
    host.crash("after commit")
    with pytest.raises(DaemonDown):
        host.call("backfill", "a", "2030-01-05 00:00", "2030-01-05")
    host.remove("a") if is_removed else host.write("a", schedule="* * * * *", enabled=False)
    host.start()
    host.run_for(5)
    assert host.is_up and len(host.runs("a")) == 1440 and host.starts == []


def test_asking_again_finds_each_of_many_waiting_slots(host):
    host.write("a", schedule="* * * * *")
    host.call("pause", "a")
    first = host.call("backfill", "a", "2030-01-03", "2030-01-05")["first"]
    triggered = host.call("trigger", "a", slot="2030-01-06 00:00")
    again = host.call("backfill", "a", "2030-01-03", "2030-01-06 00:01")
    assert (again["count"], again["going"]) == (1, [*range(first, first + 4320), triggered])


def test_a_cancel_of_many_slots_starts_no_more_of_them(host):
    host.write("a", schedule="* * * * *")
    host.call("backfill", "a", "2030-01-02", "2030-01-06")
    assert host.call("cancel", "a") == 7200
    host.run_for(5)
    assert len(host.starts) == 1 and host.runs("a", "waiting", "running") == []


def test_a_cancel_also_takes_the_parts_that_were_yet_to_be_added(host):
    host.write("a", schedule="* * * * *")
    host.crash("after commit")
    with pytest.raises(DaemonDown):
        host.call("backfill", "a", "2030-01-05", "2030-01-05")
    assert host.call("cancel", "a") == 1440
    host.start()
    host.run_for(5)
    assert host.starts == []
