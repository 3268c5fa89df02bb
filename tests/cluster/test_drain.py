"""Draining hosts of a cluster, with a simulated clock and network and a real Redis."""

from contextlib import closing

import pytest

from schedd.control.reports import show_flow
from tests.cluster.servers import Server
from tests.cluster.test_flows import LEASE, Fleet
from tests.engine.flows import ok, states
from tests.engine.test_slots import summary
from tests.simulation.host import NOON
from tests.simulation.world import World

pytestmark = pytest.mark.slow


@pytest.fixture
def fleet(scratch):
    with closing(Server(scratch / "redis", "appendonly no")) as server, World(scratch) as world:
        yield Fleet(world, server)


def test_other_hosts_take_the_shared_work(fleet):
    a, b, c = fleet
    fleet.write("tick", schedule="every 5s")
    fleet.write("queue", concurrency=3)
    fleet.write("own", schedule="every 5s", run_on="all")
    a.call("drain"), b.call("drain")
    a.enqueue("queue", 6)
    a.run_to(44)
    assert not a.starts and not b.starts
    assert c.started("tick") == list(range(5, 44, 5)) and len(c.started("queue")) == 6
    assert states(a, "tick") == ["succeeded"] * 8
    hosts = c.health()["daemon"]["cluster"]["hosts"]
    assert [host["is_drained"] for host in hosts] == [True, True, False]
    a.call("undrain")
    a.run_for(0.5)
    assert [(it.job, it.slot - NOON) for it in a.starts] == [("own", 40)]


def test_the_first_host_to_be_undrained_catches_up(fleet):
    a, b, _ = fleet
    fleet.write("tick", schedule="every 10s", notify="ops")
    for host in fleet:
        host.call("drain")
    a.run_to(35)
    assert "no other host has taken the slot yet" in ok(a, "why", "tick")
    b.call("undrain")
    a.run_to(49)
    assert [(it.host, it.slot - NOON) for it in fleet.starts()] == [(b, 30), (b, 40)]
    for host in fleet:
        assert states(host, "tick") == ["skipped", "succeeded", "succeeded"]
    assert not fleet.world.messages()


def test_a_drained_host_adopts_no_flow(fleet):
    a, b, c = fleet
    fleet.write("flow", steps={"one": {"retries": 1, "retry_delay": 0}, "two": {}})
    b.call("drain"), c.call("drain")
    a.call("trigger", "flow")
    a.run_for(1)
    a.cut_power()
    a.run_for(2 * LEASE)
    c.call("undrain")
    a.run_for(10)
    assert [it.job for it in c.starts] == ["flow:one", "flow:two"]


def test_a_flow_stays_on_its_drained_host_which_alone_says_so(fleet):
    a, b, c = fleet
    fleet.write("one"), fleet.write("two", depends_on=["one"])
    a.call("trigger", "one")
    a.run_for(1)
    assert "Still going: 1 run" in (said := ok(a, "drain")) and "1 open flow" in said
    for said in (ok(a, "drain", "--wait"), ok(a, "status")):
        assert "1 open flow" in said and "No other host carries a shared flow on" in said
    a.run_for(3 * LEASE)
    assert b.report(show_flow, b.runs("one")[0]["id"])["state"] == "running"
    assert "flow" not in ok(b, "drain", "--wait")
    a.down_for(1)  # a quick reboot
    a.run_for(3 * LEASE)
    assert [it.job for it in fleet.starts()] == ["one"]
    a.down_for(3 * LEASE)
    a.run_for(5)
    assert [it.job for it in c.starts] == ["two"]
    assert a.health()["daemon"]["drain"]["flows"] == 0


def test_each_job_is_told_of_once(fleet):
    fleet.failing = {*"pqrs"}
    for name in "pqrs":
        fleet.write(name, schedule="1 12 * * *", notify="ops", warn_after=1)
    fleet.hosts[0].run_to(80)
    messages = [message for _, message in fleet.world.messages()]
    told = [(it["event"], job) for it in messages for job, _ in it["jobs"] or [(it["job"], "")]]
    assert sorted(told) == [(event, job) for event in ("failure", "slow") for job in "pqrs"]
    assert len({(it["host"], it["event"]) for it in messages}) == len(messages)


def test_resume_all_knows_the_pauses_of_other_hosts(fleet):
    a, b, c = fleet
    fleet.write("p"), fleet.write("q")
    for host, words in ((a, ["pause", "--all"]), (b, ["pause", "q"]), (c, ["resume", "--all"])):
        ok(host, *words)
        host.run_for(2)
    for host in fleet:
        assert [it["job"] for it in host.health()["paused"]] == ["q"]


def test_slots_that_nobody_took_stay_on_record_through_a_restart_and_an_edit(fleet):
    a = fleet.hosts[0]
    fleet.write("tick", schedule="every 10s")
    for host in fleet:
        host.call("drain")
    a.run_to(25)
    a.down_for(1)
    a.run_to(35)
    fleet.write("tick", schedule="* * * * *")
    a.call("undrain")
    a.run_to(70)
    for host in fleet:
        assert summary(host, "tick") == [("missed", 10, 3), ("succeeded", 60, 1)]
        assert host.job("tick")["totals"]["missed"] == 3
