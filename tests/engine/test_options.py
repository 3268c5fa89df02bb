"""What an enqueued run asks for itself, on one host and on three with a real Redis."""

import json
from contextlib import closing

import pytest

from schedd.control.client import actions
from schedd.errors import InvalidRequest
from tests.cluster.servers import Server
from tests.simulation.network import Network
from tests.simulation.runner import Behaviour
from tests.simulation.world import taking
from tests.support import scratch_folder

LEASE = 16


@pytest.fixture(params=["sqlite", "redis"])
def hosts(request, world):
    if request.param == "sqlite":
        yield [world.add_host()] * 3
        return
    with scratch_folder() as folder, closing(Server(folder / "redis")) as server:
        Network(world, server)
        url = {"url": server.url, "lease": LEASE}
        yield [world.add_host(name, cluster={**url, "host": name}) for name in "abc"]
        world.run_for(2)
        assert not [it for it in server.key_names() if it.startswith(("equal", "busy", "aside"))]


def write(hosts, **keys):
    for host in set(hosts):
        host.write("work", **keys)
    hosts[0].run_for(2)


def enqueue_with(host, **options):
    arguments = {"job": "work", "items": [None], **options}
    return host.report(actions.call_by_name, "enqueue_with", arguments)["first"]


def data(world):
    return [process.data for process in world.starts]


def most_at_once(starts):
    return max(sum(it.began <= at.began < it.ends for it in starts) for at in starts)


def test_unique_adds_nothing_while_an_equal_run_waits(world, hosts):
    write(hosts)
    first = hosts[0].call("enqueue", "work", {"a": 1, "b": 2}, unique=True, delay=10)
    ids = [host.call("enqueue", "work", {"b": 2, "a": 1}, unique=True) for host in hosts]
    hosts[1].call("enqueue", "work", {"a": 2}, unique=True)
    world.run_for(20)
    assert ids[0] == first and data(world) == [{"a": 2}, {"a": 1, "b": 2}]
    for host, run in zip(hosts, ids, strict=True):
        assert host.run(run)["state"] == "succeeded" and len(host.runs("work")) == 2


def test_a_run_that_has_started_stands_for_no_new_one(world, hosts):
    world.behave = taking(10)
    write(hosts)
    for _ in range(4):
        hosts[0].call("enqueue", "work", 1, unique=True)
        world.run_for(2)
    world.run_for(60)
    assert data(world) == [1, 1]


def test_a_cancelled_run_stands_for_no_new_one(world, hosts):
    write(hosts)
    hosts[0].call("cancel", hosts[0].call("enqueue", "work", 1, unique=True, delay=5))
    world.run_for(1)
    hosts[1].call("enqueue", "work", 1, unique=True)
    world.run_for(20)
    assert data(world) == [1]


def test_debounce_moves_the_run_later_through_a_restart(world, hosts):
    write(hosts)
    for host in (*hosts, hosts[0]):
        host.down_for(3)
        world.run_for(1)
        host.call("enqueue", "work", 1, debounce="10s")
        last = world.now
    world.run_for(60)
    [start] = world.starts
    assert 9.9 < start.began - last < 11 and len(hosts[0].runs("work")) == 1


@pytest.mark.parametrize("limit", [1, 2])
@pytest.mark.parametrize("worker", ["fresh", "warm"])
def test_a_key_at_its_limit_holds_up_no_other(world, hosts, limit, worker):
    world.behave = taking(2)
    write(hosts, concurrency=4, entrypoint="a:b", worker=worker)
    hosts[0].call("enqueue_many", "work", [["big", n] for n in range(8)], key="big", per_key=limit)
    world.run_for(1)
    began = world.now
    hosts[1].call("enqueue", "work", ["small", 0], key="small")
    hosts[2].call("enqueue", "work", ["big", 8], key="big", per_key=limit)
    world.run_for(3)
    hosts[0].down_for(1)
    world.run_for(60)
    big = [it for it in world.starts if it.data[0] == "big"]
    assert [it.data[1] for it in big] == [*range(9)] and most_at_once(big) == limit
    assert next(it for it in world.starts if it.data[0] == "small").began < began + 1


@pytest.mark.parametrize("cancelled", [0, 1])
def test_a_key_goes_on_after_a_failure_or_a_cancel(world, hosts, cancelled):
    world.behave = lambda it: Behaviour(5, "failed" if it.data == 2 else "succeeded")
    write(hosts, concurrency=2, retries=1, retry_delay="30s")
    runs = hosts[0].call("enqueue_many", "work", range(4), key="k")
    world.run_for(2)
    hosts[0].call("cancel", runs[cancelled])
    world.run_for(100)
    assert data(world) == ([0, 2, 3, 2] if cancelled else [0, 1, 2, 3, 2])
    assert most_at_once(world.starts) == 1


def test_a_key_is_free_again_when_its_host_has_died(world, hosts):
    world.behave = taking(10)
    write(hosts, concurrency=2)
    hosts[0].call("enqueue_many", "work", range(2), key="k")
    world.run_for(2)
    (dead := world.starts[0].host).cut_power()
    world.run_for(2 * LEASE)
    dead.start()
    world.run_for(60)
    assert data(world) == [0, 0, 1] and most_at_once(world.starts) == 1


def test_a_run_that_waits_for_its_key_says_so(world, host):
    world.behave = taking(10)
    host.write("work", concurrency=2)
    runs = host.call("enqueue_many", "work", range(2), key="shop 7")
    assert host.run(runs[1])["waiting_for"] == 'another run with the key "shop 7" to end'


@pytest.mark.parametrize(("keys", "attempts"), [({}, 4), ({"retries": 1}, 2), ({"retries": 9}, 4)])
def test_a_run_has_its_own_retries_within_the_jobs(world, hosts, keys, attempts):
    world.behave = taking(1, "failed")
    write(hosts, **keys)
    run = enqueue_with(hosts[0], task="shop.sync", retries=3, retry_delay=3)
    world.run_for(40)
    report = hosts[0].run(run)
    assert (report["state"], report["attempt"], report["task"]) == ("failed", attempts, "shop.sync")
    assert 4 <= world.starts[1].began - world.starts[0].began < 6


@pytest.mark.parametrize(("own", "seconds"), [(5, 5), (50, 20)])
def test_a_run_has_its_own_timeout_within_the_jobs(world, hosts, own, seconds):
    world.behave = taking(100)
    write(hosts, timeout="20s")
    run = enqueue_with(hosts[0], timeout=own)
    world.run_for(60)
    report = hosts[0].run(run)
    assert (report["state"], round(report["duration"])) == ("timed_out", seconds)


def test_a_snooze_uses_no_attempt_and_is_no_failure(world, hosts):
    snooze = Behaviour(1, "snoozed", result=15)
    world.behave = lambda it: snooze if len(world.starts) < 4 else Behaviour(1)
    write(hosts, notify="ops")
    run = hosts[0].enqueue("work")
    world.run_for(10)
    assert hosts[0].run(run)["waiting_for"].startswith("its snooze to end in ")
    hosts[0].down_for(5)
    world.run_for(60)
    assert [it.attempt for it in world.starts] == [1] * 4 and not world.messages()
    assert world.starts[1].began - world.starts[0].began >= 16
    report = hosts[0].run(run)
    assert (report["state"], report["reason"], len(report["attempts"])) == ("succeeded", None, 1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"per_key": 2}, "needs a key"),
        ({"limit_key": ""}, "A key is"),
        ({"limit_key": "k", "per_key": 0}, '"per_key" is a number'),
        ({"unique": True, "key": "order-1"}, "has no id"),
        ({"debounce": 1, "items": [None, None]}, "for one run"),
        ({"debounce": -1}, '"debounce" is a number'),
    ],
)
def test_options_that_make_no_sense_are_refused(host, options, words):
    host.write("work")
    with pytest.raises(InvalidRequest, match=words):
        enqueue_with(host, **options)
    assert not host.runs()


def test_the_command_says_when_an_equal_run_waits(host):
    host.write("work")
    replies = [host.command("enqueue", "work", "--debounce", "5s", "--json") for _ in range(2)]
    assert [json.loads(it.output)["added"] for it in replies] == [True, False]


def test_a_snooze_moves_with_a_clock_that_is_set_back(world, host):
    world.behave = lambda it: Behaviour(1, "snoozed", result=15)
    host.write("work")
    host.enqueue("work")
    world.run_for(5)
    host.step_clock(-11_000)
    world.run_for(15)
    assert len(world.starts) == 2
