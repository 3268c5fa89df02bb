import pytest

from schedd.control import reports
from schedd.errors import InvalidRequest
from tests.engine.flows import HOUR, ok, order, refusal, states
from tests.engine.test_slots import summary
from tests.simulation.host import NOON
from tests.simulation.runner import Behaviour
from tests.simulation.world import taking


def unrun(host, name):
    """Each slot that did not run, with its state."""
    records = (it for it in summary(host, name) if it[0] != "succeeded")
    return {first + 60 * n: state for state, first, count in records for n in range(count)}


def events(world):
    return [message["event"] for _, message in world.messages()]


@pytest.mark.parametrize("is_rebooted", [False, True])
@pytest.mark.parametrize(
    ("keys", "run", "fate"),
    [
        ({}, [240], "skipped"),
        ({"catch_up": "none"}, [], "skipped"),
        ({"catch_up": "all"}, [60, 120, 180, 240], None),
        ({"catch_up": "all", "catch_up_within": "100s"}, [180, 240], "missed"),
    ],
)
def test_held_slots_follow_catch_up(world, host, is_rebooted, keys, run, fate):
    host.write("a", schedule="* * * * *", notify="ops", **keys)
    host.run_to(59.9)
    assert host.armed() and host.call("drain") and not host.armed()
    host.run_to(130)
    if is_rebooted:
        host.cut_power()
        host.run_to(250)
        host.start()
    host.run_to(270)
    assert not host.starts and host.call("undrain")
    host.run_to(290)
    assert [it.slot - NOON for it in host.starts] == run
    assert unrun(host, "a") == {slot: fate for slot in (60, 120, 180, 240) if slot not in run}
    assert events(world) == (["failure", "recovery"] if fate == "missed" else [])


def test_a_slot_that_is_one_too_many_to_hold_is_not_called_too_old(host, monkeypatch):
    monkeypatch.setattr("schedd.engine.admission.MOST_WAITING_SLOTS", 3)
    host.write("a", schedule="* * * * *", catch_up="all")
    host.call("drain")
    host.run_to(310)
    missed = [run["reason"] for run in host.runs("a") if run["state"] == "missed"]
    assert set(missed) == {'the host was drained; catch_up is "all"'}


def test_slots_before_and_after_a_drain_fell_in_downtime(host):
    host.write("a", schedule="* * * * *")
    host.kill()
    host.run_to(70)
    host.call("drain", "2m")
    assert "this host is drained" in ok(host, "why", "a")
    host.run_to(310)
    assert host.health()["daemon"]["drain"] is None
    host.start()
    host.run_for(1)
    assert unrun(host, "a") == {60: "missed", 120: "skipped", 180: "skipped", 240: "missed"}
    assert host.started("a") == [310]


def test_all_work_waits_and_says_so_but_alerts_go_out(world, host, work):
    work.fail("retried"), work.fail("failing")
    host.write("retried", retries=1, retry_delay=1)
    host.write("failing", notify="ops")
    host.write("flow", steps={"one": {}, "two": {}})
    host.write("other", schedule="@yearly")
    for job in ("retried", "failing", "flow"):
        host.call("trigger", job)
    assert "before the next step: 1 open flow.\n" in ok(host, "drain", "--wait")
    assert events(world) == ["failure"]
    host.call("trigger", "other"), host.enqueue("other")
    host.run_for(60)
    assert order(host) == ["retried", "failing", "one"]
    assert [it["waiting_for"] for it in host.runs(None, "waiting")] == [
        "this host to be undrained"
    ] * 4
    assert "This host is drained" in ok(host, "status") and not host.health()["next"]
    assert "This host is drained" in ok(host, "status", "other") + ok(host, "list")
    ok(host, "undrain")
    host.run_for(5)
    assert sorted(order(host)[3:]) == ["other", "other", "retried", "two"]


def test_a_warm_worker_gives_back_the_rest_of_its_batch(world, host):
    world.behave = lambda process: Behaviour(0.001 if len(host.starts) < 100 else 1)
    host.write("a", entrypoint="tasks:work", worker="warm")
    host.enqueue("a", 300)
    host.run_for(0.5)
    host.call("drain")
    host.run_for(5)
    assert len(host.starts) == 100 and host.job("a")["waiting"] == 200
    world.behave = taking(0.001)
    host.call("undrain")
    host.run_for(5)
    assert len(host.starts) == len({it.run for it in host.starts}) == 300


def test_a_drain_and_a_pause_leave_each_other_alone(host):
    for job in "ab":
        host.write(job, schedule="* * * * *")
    host.call("drain")
    host.run_to(70)
    ok(host, "pause", "--all"), ok(host, "pause", "b")
    host.run_to(130)
    assert "Still paused, since `pause --all` did not pause them: b" in ok(host, "resume", "--all")
    assert not host.starts and not host.health()["ok"]
    host.call("undrain")
    host.run_to(170)
    assert [(it.job, it.slot - NOON) for it in host.starts] == [("a", 60)]
    assert unrun(host, "b") == {60: "waiting", 120: "skipped"}


def test_resume_all_leaves_what_was_paused_by_name_or_by_failures(world, host):
    world.behave = taking(1, "failed")
    for job in ("named", "plain", "sick"):
        host.write(job, pause_after_failures=1)
    host.call("pause", "named", "with --all")
    host.call("trigger", "sick")
    ok(host, "pause", "--all", "--reason", "upgrade")
    host.run_for(2)
    host.down_for(1)
    ok(host, "resume", "--all")
    assert [it["job"] for it in host.health()["paused"]] == ["named", "sick"]


def test_a_forgotten_drain_is_told_once_and_makes_no_job_overdue(world, host):
    host.write("a", expect_success_within="2h", notify="ops")
    host.run_for(HOUR)
    host.call("drain")
    host.run_for(2 * HOUR)
    host.kill()
    assert not host.health()["overdue"]
    host.start()
    host.call("undrain")
    host.run_for(HOUR - 5)
    assert events(world) == ["held"] and host.health()["ok"]
    host.run_for(10)
    assert events(world) == ["held", "overdue"]


def test_a_boot_job_runs_once_after_two_boots_in_a_drain(host):
    host.write("a", schedule="@reboot")
    host.call("drain")
    for _ in range(2):
        host.cut_power()
        host.start()
    host.call("undrain")
    host.run_for(5)
    assert states(host, "a") == ["cancelled", "succeeded"]


def test_a_slot_that_follows_a_run_outlasts_a_long_drain(host):
    host.write("a", schedule="1m after each run")
    host.call("drain")
    host.run_to(2 * HOUR)
    host.call("undrain")
    host.run_for(70)
    assert states(host, "a") == ["succeeded"] * 2 and host.started("a")[0] == 2 * HOUR


@pytest.mark.slow
def test_a_wait_fails_if_the_drain_ends_first(world, host):
    world.behave = taking(20)
    host.write("a")
    host.call("trigger", "a")
    for bad in ("0", "soon", "-1", "2 years"):
        assert "length of" in refusal(host, "drain", "--for", bad)
    with pytest.raises(InvalidRequest):
        host.call("drain", 0)
    assert "ended before" in refusal(host, "drain", "--wait", "--for", "2s")
    host.kill()
    assert host.call("drain", wait=True) and host.now >= NOON + 20
    assert host.report(reports.remaining)["drain"]["running"] == 0


def test_a_clock_that_is_set_back_does_not_bring_a_drain_back(host):
    host.write("a", schedule="* * * * *", catch_up="none")
    host.call("drain", 200)
    host.run_to(210)
    host.step_clock(-180)
    host.run_to(190)
    assert host.started("a") == [60, 120, 180]
