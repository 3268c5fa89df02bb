"""`alert_after`, `warn_after`, and one message for many jobs."""

import pytest

from schedd.notify.message import Message
from tests.simulation.host import NOON
from tests.simulation.world import World, taking


@pytest.fixture
def world(scratch):
    with World(scratch) as world:
        world.behave = taking(1, "failed")
        yield world


@pytest.fixture
def host(world):
    return world.add_host()


def told(world):
    """(seconds after noon, event, jobs)"""
    return [(int(at - NOON), it["event"], Message(**it).names) for at, it in world.messages()]


def test_alert_after_counts_failures_in_a_row_across_a_restart(world, host):
    host.write("a", schedule="every 10s", notify="ops", alert_after=3)
    host.run_to(25)
    assert host.failing() == {"a"}
    world.behave = taking(1)
    host.run_to(35)
    world.behave = taking(1, "failed")
    host.run_to(55)
    host.down_for(1)
    host.run_to(85)
    world.behave = taking(1)
    host.run_to(95)
    assert told(world) == [(61, "failure", ["a"]), (91, "recovery", ["a"])]


def test_a_pause_after_fewer_failures_is_told(world, host):
    host.write("a", schedule="every 10s", notify="ops", alert_after=5, pause_after_failures=2)
    host.run_to(100)
    assert told(world) == [(21, "failure", ["a"])]


@pytest.mark.parametrize("keys", [{}, {"steps": {"one": {}}}])
def test_warn_after_tells_once_of_a_run_and_hourly_of_a_job(world, host, keys):
    world.behave = taking(1500)
    host.write("a", schedule="*/30 * * * *", notify="ops", warn_after="10m", **keys)
    host.run_to(2000)
    host.down_for(1)
    host.run_to(2500)
    host.down_for(1)
    host.run_to(6500)
    assert told(world) == [(2400, "slow", ["a"]), (6000, "slow", ["a"])]
    assert "still running after 10m" in world.messages()[0][1]["reason"]
    assert host.health()["ok"]


def fail(host, names):
    for name in names:
        host.call("trigger", name)
    host.run_for(1.1)


@pytest.fixture
def jobs(host):
    for name in "abcdefghijklmnop":
        host.write(name, notify="ops")


def test_jobs_that_fail_together_make_one_message_and_so_does_their_recovery(world, host, jobs):
    fail(host, "ab"), fail(host, "c")
    host.run_to(20)
    fail(host, "d")
    host.run_to(40)
    world.behave = taking(1)
    fail(host, "abcd")
    host.run_to(60)
    assert told(world) == [
        (5, "failure", [*"abc"]),
        (24, "failure", ["d"]),
        (44, "recovery", [*"abcd"]),
    ]


def test_a_stream_of_failures_does_not_hold_the_first_for_ever(world, host, jobs):
    for name in "abcdefghijklmnop":
        fail(host, name)
        host.run_for(1.3)
    host.run_for(10)
    assert told(world) == [(31, "failure", [*"abcdefghijklm"]), (40, "failure", [*"nop"])]


@pytest.mark.parametrize("accident", [("down_for", 0), ("step_clock", -9000)])
def test_what_is_being_gathered_outlasts_an_accident(world, host, jobs, accident):
    fail(host, "a"), fail(host, "b")
    getattr(host, accident[0])(accident[1])
    host.run_for(5)
    assert [it[1:] for it in told(world)] == [("failure", ["a", "b"])]


def test_a_jobs_messages_keep_their_order(world, host, jobs):
    fail(host, "a")
    world.behave = taking(1)
    fail(host, "a")
    world.behave = taking(1, "failed")
    fail(host, "ba")
    host.run_for(10)
    assert [it[1] for it in told(world) if "a" in it[2]] == ["failure", "recovery", "failure"]


def test_a_list_of_jobs_is_shortened_to_fit():
    jobs = [(f"job-{number}", "exit status 1\x1b") for number in range(30)]
    message = Message("overdue", "job-0", "db1", "now", "why", output="said\n" * 99, jobs=jobs)
    assert message.subject == "[schedd] 30 jobs are overdue on db1"
    assert message.body().startswith("job-0: exit status 1") and "\x1b" not in message.body()
    assert message.fitted(lambda text: len(text) < 800).count("exit status") == 30
    assert message.fitted(lambda text: len(text) < 30) == "job-0, job-1, and 28 more\n"
