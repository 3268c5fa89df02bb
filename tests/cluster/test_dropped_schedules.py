"""The slots of a schedule that is changed or removed while no host can take them."""

import pytest

from tests.cluster import test_flows

fleet, server = test_flows.fleet, test_flows.server
RARE = "0 3 * * *"


@pytest.fixture
def hosts(fleet):
    """Three hosts, which have run two slots, ten seconds apart."""
    fleet.seconds = 0.5
    fleet.write("tick", schedule="every 10s", catch_up="all")
    fleet.world.run_for(24)
    assert len(fleet.starts()) == 2
    return fleet


def unrun(host):
    runs = (run for run in host.runs("tick") if run["state"] != "succeeded")
    return [(run["state"], run["count"], run["reason"]) for run in runs]


def stop(hosts, *which, seconds=30):
    for host in which or hosts:
        host.stop()
    hosts.world.run_for(seconds)


def start(hosts, *which, pause=3):
    for host in which or hosts:
        host.start()
        hosts.world.run_for(pause)


@pytest.mark.parametrize(
    "keys", [{"schedule": RARE}, {"schedule": "every 10s", "enabled": False}, {}]
)
def test_each_host_has_one_record_of_the_slots_that_passed_with_all_down(hosts, keys):
    a, b, c = hosts
    stop(hosts, a, seconds=20)  # so it knows of two slots fewer than the others
    stop(hosts, b, c)
    hosts.write("tick", **keys)
    start(hosts, pause=20)
    for host in hosts:
        assert unrun(host) == [("missed", 3, "the schedule was changed before it could run")]
    assert len(hosts.starts()) == 4


def test_a_host_that_was_away_during_the_change_finds_nothing_missed(hosts):
    a, b, c = hosts
    stop(hosts, a, seconds=10)
    hosts.write("tick", schedule=RARE)
    hosts.world.run_for(30)
    start(hosts, a)
    assert unrun(a) == unrun(b) == unrun(c) == []


def test_the_slots_of_a_paused_job_are_skipped(hosts):
    a, b, _ = hosts
    a.call("pause", "tick")
    hosts.world.run_for(1)
    stop(hosts)
    hosts.write("tick", schedule=RARE)
    start(hosts, a, b, pause=1)
    assert unrun(a) == unrun(b) == [("skipped", 3, "paused")]


@pytest.mark.parametrize("cause", ["outage", "drain"])
def test_the_record_replaces_the_one_that_stood_for_the_slots(hosts, cause):
    for host in hosts:
        hosts.network.cut_off.add(host) if cause == "outage" else host.call("drain")
    hosts.world.run_for(30)
    hosts.write("tick", schedule=RARE)
    hosts.network.cut_off.clear()
    hosts.world.run_for(20)
    for host in hosts:
        assert unrun(host) == [("missed", 3, "the schedule was changed before it could run")]


def test_a_host_that_removes_the_job_records_its_slots_and_leaves_them_to_catch_up(hosts):
    a, b, _ = hosts
    stop(hosts)
    a.remove("tick")
    start(hosts, a, pause=1)
    start(hosts, b, pause=12)
    assert unrun(a) == [("missed", 3, "the job was removed before it could run")]
    assert (unrun(b), len(hosts.starts())) == ([], 6)


@pytest.mark.parametrize("keys", [{"schedule": RARE}, None], ids=["changed", "removed"])
def test_a_change_overtakes_the_claim_of_several_slots(hosts, keys):
    a, _, _ = hosts
    for host in hosts:
        host.call("drain")
    hosts.world.run_for(30)
    hosts.network.replies_to_lose[a] = 100
    a.call("undrain")
    a.write("tick", **keys) if keys else a.remove("tick")
    hosts.network.replies_to_lose[a] = 0
    hosts.world.run_for(10)
    assert unrun(a) == [("missed", 3, "the schedule was changed before it could run")]
