"""A host that leaves a cluster: each run and flow stays with one side. The clock is simulated."""

from collections import Counter

import pytest

from tests.cluster import test_flows
from tests.cluster.test_flows import DIAMOND, EVERY_RUN, LEASE, NIGHTLY, begin, states

fleet, server = test_flows.fleet, test_flows.server


def where(fleet):
    return sorted((it.data, it.host.name) for it in fleet.starts())


def cluster_of(host):
    return host.health()["daemon"].get("cluster")


@pytest.mark.parametrize("options", [{}, {"id": "order"}, {"unique": True}], ids=str)
def test_waiting_runs_go_along_and_the_others_stay(fleet, options):
    a, b, _ = fleet
    fleet.write("mail")
    a.call("enqueue", "mail", "a", delay=30, **options)
    b.call("enqueue", "mail", "b", delay=5)
    fleet.world.run_for(1)
    a.configure()
    fleet.world.run_for(25)
    assert [it.data for it in fleet.starts()] == ["b"]
    fleet.world.run_for(LEASE + 20)
    assert [it for it in where(fleet) if it[0] == "a"] == [("a", "a")]
    assert cluster_of(a) is None
    assert [it["name"] for it in cluster_of(b)["hosts"]] == ["b", "c"]
    assert fleet.flow_keys() == [] and a.log.events("error") == b.log.events("error") == []


def test_a_run_stays_with_the_host_that_is_running_it(fleet):
    a, b, _ = fleet
    fleet.seconds = 60
    fleet.write("here", on=[a]), fleet.write("there", on=[b])
    fleet.world.run_for(2)
    ours, theirs = a.call("enqueue", "there", "ours"), b.call("enqueue", "here", "theirs")
    fleet.world.run_for(2)
    a.configure()
    fleet.write("here", on=[b]), fleet.write("there", on=[a])
    fleet.world.run_for(100)
    assert where(fleet) == [("ours", "b"), ("theirs", "a")]
    assert {it.outcome for it in fleet.starts()} == {"succeeded"}
    assert "another host had it when this one left" in a.run(ours)["reason"]
    assert b.run(theirs)["reason"] == "a has left the cluster, and has taken this run along"


@pytest.mark.parametrize("how", ["schedule", "trigger", "enqueue"])
@pytest.mark.parametrize("leaver", ["owner", "other"])
def test_a_flow_goes_on_with_its_owner_alone(fleet, how, leaver):
    keys = {"schedule": NIGHTLY} if how == "schedule" else {}
    fleet.write("etl", steps=DIAMOND, retries=1, notify="ops", **keys)
    begin(fleet, how)
    owner = fleet.await_start("etl:each")
    (owner if leaver == "owner" else fleet.others(owner)[0]).configure()
    fleet.world.run_for(3 * LEASE)
    assert fleet.counts() == Counter(EVERY_RUN)
    assert {it.host for it in fleet.starts()} == {owner} and states(owner, "etl") == ["succeeded"]
    assert {state for it in fleet for state in states(it, "etl")} <= {"succeeded", "skipped"}
    assert fleet.world.messages() == fleet.flow_keys() == []


def test_a_host_that_was_down_leaves_what_the_others_did_meanwhile(fleet):
    a = fleet.hosts[0]
    fleet.write("etl", steps=DIAMOND, retries=1, retry_delay="1s")
    fleet.write("nightly", schedule=NIGHTLY, catch_up="all")
    fleet.write("mail")
    run = a.call("enqueue", "mail", delay=10)
    begin(fleet, "trigger")
    fleet.await_start("etl:load").cut_power()
    fleet.world.run_for(100)
    before = fleet.counts()
    assert before["nightly", None] == before["mail", None] == before["etl:tidy", None] == 1
    a.configure()
    a.start()
    fleet.world.run_for(30)
    assert fleet.counts() == before and cluster_of(a) is None
    assert a.run(run)["state"] == states(a, "etl")[0] == "succeeded"


def test_all_hosts_leave_at_once(fleet):
    fleet.write("mail", concurrency=2)
    for number in range(30):
        fleet.hosts[number % 3].call("enqueue", "mail", number)
    fleet.world.run_for(5)
    for host in fleet:
        host.configure()
    fleet.world.run_for(60)
    assert sorted(it.data for it in fleet.starts()) == list(range(30))


@pytest.mark.slow
@pytest.mark.parametrize("mishap", ["before commit", "after commit", "reply"])
@pytest.mark.parametrize("count", [3, 4, 5])
@pytest.mark.parametrize("is_undone", [False, True])
def test_leaving_outlasts_a_mishap_and_a_change_of_mind(fleet, mishap, count, is_undone):
    a = fleet.hosts[0]
    fleet.write("mail")
    runs = [a.call("enqueue", "mail", key, id=key, delay=10) for key in ("order", None)]
    fleet.world.run_for(1)
    if mishap == "reply":
        fleet.network.replies_to_lose[a] = count
    else:
        a.crash(mishap, count)
    a.configure()
    fleet.world.run_for(0.5)
    a.kill()
    if is_undone:
        a.configure(cluster={"url": fleet.server.url, "host": "a", "lease": LEASE})
    a.start()
    fleet.world.run_for(LEASE + 10)
    assert fleet.counts() == {("mail", "order"): 1, ("mail", None): 1}
    assert [a.run(run)["state"] for run in runs] == ["succeeded"] * 2
    assert bool(cluster_of(a)) == is_undone
    assert not any("lost writes" in it for host in fleet for it in host.log.events("error"))


def test_leaving_waits_out_a_short_outage(fleet):
    a = fleet.hosts[0]
    fleet.write("mail")
    a.call("enqueue", "mail", "a", delay=LEASE)
    fleet.world.run_for(1)
    fleet.network.cut_off.add(a)
    a.configure()
    fleet.world.run_for(LEASE / 2)
    assert "is leaving the cluster" in cluster_of(a)["warnings"][-1]
    fleet.network.cut_off.clear()
    fleet.world.run_for(2 * LEASE)
    assert where(fleet) == [("a", "a")]


@pytest.mark.parametrize("choice", ["resume", "cancel"])
def test_work_that_cannot_be_settled_waits_for_the_admin(fleet, choice):
    a = fleet.hosts[0]
    fleet.write("etl", steps={"one": {}, "two": {}})
    fleet.write("mail"), fleet.write("other")
    a.call("enqueue", "mail", delay=5), a.call("trigger", "etl")
    fleet.await_start("etl:one")
    fleet.network.is_up = False
    a.configure()
    fleet.world.run_for(LEASE + 20)
    a.call("enqueue", "other")
    fleet.world.run_for(5)
    assert [it.job for it in fleet.starts()] == ["etl:one", "other"]
    for job in ("mail", "etl:two"):
        assert "other hosts may run the same waiting work" in a.job(job)["pause_reason"]
        if choice == "cancel":
            a.call("cancel", job)
        a.call("resume", job)
    fleet.world.run_for(10)
    assert {it.job for it in fleet.starts()[2:]} == (
        {"mail", "etl:two"} if choice == "resume" else set()
    )


def test_a_flow_that_goes_along_is_no_error_to_the_hosts_that_stay(fleet):
    a, b, _ = fleet
    fleet.write("etl", steps={"ship": {"approve": True}})
    a.call("trigger", "etl")
    fleet.world.run_for(3)
    a.configure()
    fleet.world.run_for(5)
    assert (states(b, "etl"), b.log.events("error")) == (["skipped"], [])
