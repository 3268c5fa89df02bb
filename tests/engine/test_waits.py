"""Schedules that count from the end of a run, or from the boot."""

import pytest

from schedd.control import reports
from tests.engine.test_slots import summary
from tests.simulation.host import NOON
from tests.simulation.world import taking

pytestmark = pytest.mark.slow
MINUTE = "1m after each run"
BOTH = ["5m after boot", MINUTE]


@pytest.fixture(autouse=True)
def ten_seconds(world):
    world.behave = taking(10)


def why(host, *when):
    report = host.report(reports.why, "a", *when)
    return " ".join([report["text"], *report["details"]])


def reboot(host, down=0):
    """Returns the time of the boot, in seconds after noon."""
    host.cut_power()
    booted = host.now - NOON
    host.run_for(down)
    host.start()
    return booted


def test_each_slot_is_a_wait_after_the_last_end_whatever_the_daemon_does(host):
    host.write("a", schedule=MINUTE)
    host.run_to(65)
    assert host.job("a")["next"] is None
    host.down_for(30)  # the run ends unseen
    assert host.job("a")["next"] == "2030-01-07T12:02:11+00:00"
    host.run_to(150)
    host.down_for(5)
    host.run_to(215)
    assert host.started("a") == [61, 131, 201]
    assert summary(host, "a") == [("succeeded", slot, 1) for slot in (61, 131, 201)]


def test_it_counts_from_the_last_retry_and_goes_on_after_a_failure(world, host):
    world.behave = taking(10, "failed")
    host.write("a", schedule=MINUTE, retries=1, retry_delay="100s")
    host.run_to(250)
    assert host.started("a") == [61, 171, 241]


@pytest.mark.parametrize("method", ["trigger", "enqueue"])
def test_another_run_takes_the_place_of_the_slot(host, method):
    host.write("a", schedule=MINUTE, concurrency=2)
    host.run_to(55)
    host.call(method, "a")
    host.run_to(130)
    assert host.started("a") == [55, 125]
    assert len(host.runs("a")) == 2


def test_a_run_that_is_enqueued_for_later_holds_nothing_up(host):
    host.write("a", schedule=MINUTE)
    host.enqueue("a", delay=86400)
    host.run_to(140)
    assert host.started("a") == [61, 131]


@pytest.mark.parametrize(
    ("keys", "state"),
    [({}, "succeeded"), ({"catch_up": "none"}, "missed"), ({"catch_up_within": "1h"}, "missed")],
)
def test_a_slot_in_downtime_runs_however_late_unless_the_job_says_otherwise(host, keys, state):
    host.write("a", schedule=MINUTE, **keys)
    host.down_for(9999.5)
    host.run_for(85)
    following = 10070 if state == "succeeded" else 10060
    assert summary(host, "a") == [(state, 61, 1), ("succeeded", following, 1)]


def test_a_pause_skips_slots_at_the_pace_of_the_wait(host):
    host.write("a", schedule=MINUTE)
    host.call("pause", "a")
    host.run_to(200)
    host.call("resume", "a")
    host.run_to(260)
    assert summary(host, "a") == [("skipped", 61, 3), ("succeeded", 241, 1)]


def test_an_edit_keeps_the_last_end(host):
    host.write("a", schedule="* * * * *")
    host.run_to(100)
    host.write("a", schedule="1h after each run")
    assert host.job("a")["next"] == "2030-01-07T13:01:10+00:00"
    host.run_to(200)
    host.write("a", schedule=MINUTE)  # which is overdue
    host.run_to(220)
    host.write("a", schedule=MINUTE, description="edited")
    host.run_to(280)
    assert host.started("a") == [60, 201, 271]


@pytest.mark.parametrize("step", [-20000, -600, 600, 20000])
@pytest.mark.parametrize("schedule", [MINUTE, "1m after boot"])
def test_a_clock_step_leaves_the_wait_as_long_as_it_was(host, schedule, step):
    host.write("a", schedule=schedule)
    reboot(host)
    host.run_to(30)
    host.step_clock(step)
    host.run_for(50)
    [process] = host.starts
    assert 60.5 <= process.began - NOON <= 61


def test_a_wait_that_ends_in_an_exception_lasts_until_that_is_over(host):
    keys = {"except": "after 12:02 before 12:10", "end_at": "2030-01-07 12:11"}
    host.write("a", schedule=MINUTE, **keys)
    host.run_to(2000)
    assert host.started("a") == [61, 600]
    assert "It has no later slot" in why(host)


def test_fixed_times_and_waits_merge(host):
    host.write("a", schedule=[MINUTE, "at 12:01:30"])
    host.run_to(165)
    assert host.started("a") == [61, 90, 160]


def test_a_file_of_steps_counts_from_its_last_step(host):
    host.write("a", schedule=MINUTE, steps={"one": {}, "two": {}})
    host.run_to(145)
    assert host.started("a:one") == [61, 141]


def test_a_child_joins_two_such_parents(host):
    host.write("a", schedule=MINUTE)
    host.write("b", schedule="65s after each run")
    host.write("c", depends_on=["a", "b"])
    host.run_to(160)
    assert host.started("c") == [76, 151]


def test_after_boot_runs_once_a_boot_and_comes_before_the_other_wait(host):
    host.write("a", schedule=BOTH)
    host.run_to(80)
    booted = reboot(host, down=100)
    assert "waits for its time after the boot, in 3m20s" in why(host)
    assert "was due after the boot, and its run was added at" in why(host)
    assert host.job("a")["next"] == "2030-01-07T12:06:20+00:00"
    assert "12:06:20" in host.command("next", "a").output
    host.down_for(50)
    host.run_to(booted + 375)
    assert host.started("a") == [61, booted + 300, booted + 370]


def test_a_second_boot_starts_the_wait_again(host):
    host.write("a", schedule="5m after boot")
    reboot(host)
    host.run_to(100)
    reboot(host)
    host.run_to(2000)
    assert host.started("a") == [400]
    assert [run["state"] for run in host.runs("a")] == ["cancelled", "succeeded"]


def test_a_daemon_that_starts_late_runs_it_at_once(host):
    host.write("a", schedule="5m after boot")
    reboot(host, down=9999.5)
    assert host.started("a") == [10000]


def test_files_and_pauses_count_until_the_time_after_the_boot(host):
    for name in "abcd":
        host.write(name, schedule="5m after boot")
    host.call("pause", "d")
    host.cut_power()
    host.write("e", schedule="5m after boot")
    host.start()
    host.run_to(100)
    host.write("a", schedule="2m after boot")
    host.write("b", schedule="5m after boot", enabled=False)
    host.write("c")
    host.call("resume", "d")
    host.write("f", schedule="5m after boot")
    host.write("g", schedule="1m after boot")
    host.run_to(2000)
    started = {name: times for name in "abcdefg" if (times := host.started(name))}
    assert started == {"a": [120.5], "d": [300.5], "e": [300.5], "f": [300.5]}
    assert len(host.runs("e")) == 1


def test_why_names_what_a_job_with_no_schedule_waits_for(host):
    host.write("a", watch=f"{host.world.folder}/in/*", webhook={"secret_file": "/none"})
    host.run_to(10)
    assert "or for a watched file, or for a webhook" in why(host, "now")


def test_why_and_next_explain_the_wait(host):
    host.write("a", schedule=MINUTE)
    assert "has had no slot since" in why(host)
    host.run_to(65)
    assert "Its wait of 1m begins when its present run has ended." in why(host)
    host.run_to(100)
    assert "was due at Mon 2030-01-07 12:01:01 UTC. Run 1 started on time" in why(host)
    assert "Its wait of 1m ends at Mon 2030-01-07 12:02:11 UTC." in why(host)
    assert "will be due" in why(host, NOON + 131)
    assert "it runs only 1 minute after the end of each run" in why(host, NOON + 90)
    assert "12:02:11" in host.command("next", "a").output
    host.kill()
    assert host.job("a")["next"] == "2030-01-07T12:02:11+00:00"
    host.run_for(9999)
    assert "The next daemon will catch it up." in why(host)


def test_a_drain_holds_both_waits_through_a_boot_and_loses_neither(host):
    host.write("a", schedule=MINUTE)
    host.write("b", schedule=BOTH)
    assert host.command("drain").exit_code == 0
    host.run_to(1000)
    reboot(host, down=5000)
    host.run_to(10000)
    assert not host.starts
    assert host.command("undrain").exit_code == 0
    host.run_to(10075)
    assert host.started("a") == host.started("b") == [10000, 10070]
