import pytest

from schedd import DaemonDown
from schedd.control.connection import ask
from tests.engine.flows import ok
from tests.simulation.host import NOON
from tests.simulation.runner import Behaviour
from tests.simulation.world import taking


def test_higher_priority_goes_first_then_the_oldest_and_a_delay_holds(host):
    host.write("a")
    first = host.enqueue("a")
    late = host.enqueue("a", priority=9, at=NOON + 30)
    low, plain = host.enqueue("a", priority=-1), host.enqueue("a", count=2)
    high = host.enqueue("a", priority=5)
    manual = host.call("trigger", "a")
    host.run_to(40)
    assert [it.run for it in host.starts] == [first, manual, high, plain, plain + 1, low, late]
    assert host.started("a")[-1] == 30


def test_a_batch_claims_no_run_that_lies_between_its_own(world, host):
    world.behave = taking(1)
    host.write("a", entrypoint="m:f", worker="warm", per_worker=4)
    host.call("pause", "a", "")
    first, later = host.enqueue("a"), host.enqueue("a", at=NOON + 30)
    last = host.enqueue("a")
    host.call("resume", "a")
    host.run_to(10)
    assert [run["state"] for run in host.runs("a")] == ["succeeded", "waiting", "succeeded"]
    host.run_to(40)
    assert [it.run for it in host.starts] == [first, last, later]


def test_retries_back_off_to_a_limit_and_survive_a_restart(world, host):
    world.behave = taking(1, "failed")
    host.write("a", schedule="1 12 * * *", retries=4, retry_delay="10s", retry_max_delay="50s")
    host.run_to(75)
    host.down_for(5)
    assert not host.failing()
    host.run_to(1000)
    assert host.started("a") == [60, 71, 92, 133, 184]
    assert [(run["state"], run["attempt"]) for run in host.runs("a")] == [("failed", 5)]
    assert host.failing() == {"a"}


def test_retry_backoff_is_the_factor_between_delays(world, host):
    world.behave = taking(1, "failed")
    host.write("a", schedule="1 12 * * *", retries=3, retry_delay="10s", retry_backoff=3)
    host.run_to(1000)
    assert host.started("a") == [60, 71, 102, 193]


@pytest.mark.parametrize("crash", [None, "before commit", "after commit"])
@pytest.mark.parametrize("trigger", ["enqueue", "manual", "schedule"])
def test_a_start_that_a_warm_worker_takes_back_is_no_attempt(world, host, trigger, crash):
    stalls = [True]
    world.is_stalled = lambda spec: stalls and (host.crash(crash) or stalls.pop())
    slot = {"schedule": "1 12 * * *"} if trigger == "schedule" else {}
    host.write("a", entrypoint="app:main", worker="warm", **slot)
    if not slot:
        host.enqueue("a") if trigger == "enqueue" else host.call("trigger", "a")
    host.run_to(61)
    if crash:
        host.start()
    host.run_to(100)
    assert not stalls and len(host.starts) == 1
    assert [(run["state"], run["attempt"]) for run in host.runs("a")] == [("succeeded", 1)]


def test_a_cancelled_run_is_not_retried(world, host):
    world.behave = taking(100)
    host.write("a", retries=3)
    run = host.enqueue("a")
    host.crash("after commit")
    with pytest.raises(DaemonDown):
        host.report(ask, "cancel", run=run)
    host.start()
    host.run_for(200)
    assert [(run["state"], run["attempt"]) for run in host.runs("a")] == [("cancelled", 1)]


def test_a_lost_enqueued_run_goes_again_once_and_then_by_retries(world, host):
    world.behave = taking(100)
    host.write("a", retries=1, retry_delay=0)
    host.enqueue("a")
    for _ in range(3):
        host.run_for(1)
        host.cut_power()
        host.start()
    assert [it.attempt for it in host.starts] == [1, 2, 3]
    assert host.runs("a")[0]["state"] == "lost"


def test_a_run_that_was_claimed_and_not_started_is_not_charged(host):
    host.write("a")
    host.enqueue("a", delay=1)
    host.crash("after commit")
    host.run_for(1)
    assert not host.is_up and not host.starts
    host.start()
    host.cut_power()  # the one repeat that is free is still to be had
    host.start()
    host.run_for(1)
    assert [(run["state"], run["attempt"]) for run in host.runs("a")] == [("succeeded", 2)]


def test_a_rate_limit_holds_in_every_window_and_across_a_restart(world, host):
    world.behave = taking(0.1)
    host.write("a", rate_limit="3/10s", concurrency=2)
    host.enqueue("a", count=7)
    host.run_for(2)
    host.down_for(1)
    host.run_for(30)
    assert host.started("a") == [0.5, 0.5, 0.6, 10.5, 10.5, 10.6, 20.5]


def test_a_backlog_does_not_keep_a_lock_from_other_jobs(host):
    host.write("a", lock="x")
    host.write("b", lock="x")
    host.enqueue("a", count=50)
    host.enqueue("b", count=2)
    host.run_for(2.9)
    assert [it.job for it in host.starts][:6].count("b") == 2


def test_failures_in_a_row_pause_the_job_and_only_a_trigger_runs_it(world, host):
    world.behave = taking(1, "failed")
    host.write("a", pause_after_failures=2)
    host.enqueue("a", count=4)
    host.run_for(10)
    assert host.job("a")["pause_reason"] == "paused after 2 failed runs in a row"
    manual = host.call("trigger", "a")
    host.run_for(10)
    assert [it.run for it in host.starts] == [1, 2, manual]
    host.call("resume", "a")
    host.run_for(10)
    assert len(host.starts) == 5


def test_enqueued_runs_wait_for_a_removed_job_to_come_back(host):
    host.write("a")
    host.enqueue("a", count=3)
    host.remove("a")
    host.down_for(60)
    host.write("a")
    host.run_for(5)
    assert [run["state"] for run in host.runs("a")] == ["succeeded"] * 3


def test_a_chain_fans_out_and_in(world, host):
    host.write("top")
    host.write("left", depends_on=["top"])
    host.write("right", depends_on=["top"])
    host.write("bottom", depends_on=["left", "right"])
    world.behave = lambda process: Behaviour(5 if process.job == "right" else 1)
    host.enqueue("top")
    host.run_for(3)
    host.down_for(1)
    host.run_for(60)
    assert [host.started(name) for name in ("left", "right", "bottom")] == [[1.5], [1.5], [6.5]]


def test_a_failed_parent_holds_its_child_back(world, host):
    host.write("a")
    host.write("b")
    host.write("child", depends_on=["a", "b"])
    for name, outcome in [("a", "succeeded"), ("a", "failed"), ("b", "succeeded")]:
        world.behave = taking(1, outcome)
        host.enqueue(name)
        host.run_for(5)
    assert not host.started("child")
    assert host.runs("child")[0]["reason"].startswith("held back: ")
    host.enqueue("a")
    host.run_for(5)
    assert [run["trigger"] for run in host.runs("child", "succeeded")] == ["dependency"]


def test_a_cycle_does_not_run_for_ever(host):
    host.write("a", depends_on=["b"])
    host.write("b", depends_on=["a"])
    host.enqueue("a")
    host.run_for(60)
    assert len(host.starts) == 1


@pytest.mark.parametrize("obstacle", ["pause", "disabled", "lock", "concurrency"])
def test_runs_that_join_a_stalled_queue_start_when_it_moves_again(world, host, obstacle):
    world.behave = taking(5)
    host.write("a", lock="one", enabled=obstacle != "disabled")
    host.write("b", lock="one")
    if obstacle == "pause":
        host.call("pause", "a")
    elif obstacle != "disabled":
        host.call("trigger", "b" if obstacle == "lock" else "a")
    host.run_for(1)
    cancelled = host.enqueue("a")
    host.run_for(1)
    host.call("cancel", cancelled)
    plain, urgent = host.enqueue("a"), host.enqueue("a", priority=1)
    host.run_for(1)
    assert plain not in [it.run for it in host.starts]
    if obstacle == "pause":
        host.call("resume", "a")
    elif obstacle == "disabled":
        host.write("a", lock="one")
    host.run_for(20)
    last = host.enqueue("a")
    host.run_for(1)
    assert [it.run for it in host.starts][-3:] == [urgent, plain, last]


def test_a_run_displaces_an_armed_slot_that_a_cancelled_backfill_had_waited_for(host):
    host.write("a", schedule="at 12:01")
    host.run_for(NOON + 59.85 - host.world.now)
    ok(host, "backfill", "a", "--from", "2030-01-01", "--to", "2030-01-01")
    host.run_for(0.02)
    host.call("cancel", 2)
    run = host.enqueue("a")
    host.run_for(0.1)
    assert [it.run for it in host.starts] == [run]
