"""A cluster of 0.1.0: its recorded keys and databases, and a live one upgraded host by host."""

import json
import time
from collections import Counter
from itertools import count, product

import pytest

from tests.cluster.group import await_accounts, await_sent, cluster_of
from tests.cluster.servers import PREFIX
from tests.releases.recordings import FOLDER, load_cluster
from tests.releases.released import format_of
from tests.support import lines_of, until

pytestmark = pytest.mark.slow


def test_the_recorded_keys_and_databases_are_taken_over(group, server):
    """Host a was stopped, and b was cut off and then lost its power. See `record_busy.py`."""

    def trace(job, lines=0):
        until(lambda: len(lines_of(group.path / f"{job}.trace")) >= lines, f"{lines} of {job}")
        return [line.strip() for line in lines_of(group.path / f"{job}.trace")]

    def states(host, job):
        return [run["state"] for run in reversed(host.json("history", job))]

    load_cluster(FOLDER / "0.1.0-cluster", group, server)
    a, b = group
    assert states(a, "relayed") == ["waiting"]
    assert a.json("status", "queue", status=1)["waiting"] == 2
    group.open()
    group.start()
    assert [host["name"] for host in cluster_of(a)["hosts"]] == ["a", "b"]

    a.wait_for("relayed", "succeeded")  # its result was in the mail
    until(lambda: a.json("status", "late-pause")["paused"], "the pause in b's outbox")
    assert trace("running", 2) == ['1 "cut short"', '2 "cut short"']
    assert trace("locked", 1) == ['1 "after it"']
    b.enqueue("limited", "second")
    b.enqueue("right")
    assert trace("joined", 1) == ["1"]
    for key in ("done", "waiting"):
        b.enqueue("queue", "twice", key=key)
    until(lambda: not server.client.xlen(f"{PREFIX}inbox"), "the inbox to be read")
    assert trace("queue") == ['1 "done"']
    b.ask("resume", job="queue")
    until(lambda: '1 "low"' in trace("queue"), "the queue to drain")
    ran = [json.loads(line[2:]) for line in trace("queue")]
    assert ran == ["done", "high", "in the outbox", "inbox", "keyed", "low"]
    until(lambda: [run.due for run in a.runs("queue", "waiting")] == [4_000_000_000], "the results")

    for host in group:
        host.wait_for("outage", "succeeded", count=4)
        assert states(host, "outage") == states(host, "ticked") == ["succeeded"] * 4
    assert len(set(trace("outage"))) == len(trace("outage")) == len(trace("ticked")) == 4
    assert [len(trace(job)) for job in ("limited", "relayed", "joined")] == [1, 1, 1]


def test_a_fleet_is_upgraded_one_host_at_a_time(released, group, server):
    for _ in range(3):
        group.add(server.url)
    # With "all", a slot that a busy machine makes late still runs, and so can be counted.
    group.job("tick", schedule="* * * * * *", overlap="allow", catch_up="all")
    group.job("queue", concurrency=3)
    group.job("flaky", '[ "$SCHEDD_ATTEMPT" = 2 ] || exit 1', retries=1, retry_delay="0.2s")
    for name in ("one", "two"):
        group.job(name, "sleep 0.1", lock="db")
    for name in ("left", "right"):
        group.job(name)
    group.job("long", group.gate("go-$HOST"))
    group.job("joined", depends_on=["left", "right"])
    group.each(released.start)
    for host in group:
        until(lambda host=host: cluster_of(host)["connected"], "a connection")
    group.starts("tick", 2)
    numbers, enqueued = count(), []

    def load(hosts):
        for host in hosts:
            for job in ("queue", "queue", "flaky", "one", "two"):
                n = next(numbers)
                enqueued.append((host, job, n, host.enqueue(job, n)))

    for turn, host in enumerate(group):
        others = [it for it in group if it is not host]
        host.result(host.ask("trigger", job="left"))
        key = f"key {turn}"
        host.enqueue("queue", key, key=key, delay=2)
        long = host.ask("trigger", job="long")
        group.starts("long", turn + 1)
        load(group)
        host.stop()
        load(others)
        group.starts("tick", len(group.starts("tick")) + 1)
        host.start()
        assert [format_of(it) > 1 for it in group] == [n <= turn for n in range(3)]
        load(group)
        group.open(f"go-{host.name}")
        assert host.result(long)["state"] == "succeeded"
        for other in others:
            other.enqueue("queue", key, key=key)
        others[-1].ask("trigger", job="right")
        for it in group:  # each hears of it, whichever release ran it
            it.wait_for("joined", count=turn + 1)
        group.starts("tick", len(group.starts("tick")) + 3)

    assert {host.result(run)["state"] for host, _, _, run in enqueued} == {"succeeded"}
    first, last = group.starts("tick")[0].slot + 2, int(time.time())
    await_accounts(group, "tick", first, last)
    slots = Counter(it.slot for it in group.starts("tick"))
    assert [slots[slot] for slot in range(first, last + 1)] == [1] * (last - first + 1)
    assert set(slots.values()) == {1}
    for job, times in {"queue": 1, "flaky": 2, "one": 1, "two": 1}.items():
        wanted = [str(n) for _, name, n, _ in enqueued if name == job] * times
        wanted += [f'"key {turn}"' for turn in range(3) if job == "queue"]
        assert Counter(it.data for it in group.starts(job, len(wanted))) == Counter(wanted)
    assert group.most_at_once("one", "two") == 1
    assert len(group.starts("joined")) == len(group.starts("long")) == 3
    for host in group:
        assert [it for it in host.events() if it["level"] == "error"] == []


@pytest.mark.parametrize("is_old_asked", [True, False], ids=["old-asked", "new-asked"])
def test_one_release_runs_what_the_other_is_asked_for(released, group, server, is_old_asked):
    asked, working = group.add(server.url), group.add(server.url)
    group.job("work", f"[ -e {group.path}/go ] || exit 3", on=[working])
    group.job("held")
    old, new = (asked, working) if is_old_asked else (working, asked)
    released.start(old)
    group.start([new])
    until(lambda: "work" in cluster_of(asked)["differing"], "the hosts to know each other")

    runs = [asked.enqueue("work", 1), asked.enqueue("work", 2, key="k")]
    assert [asked.result(run)["exit_code"] for run in runs] == [3, 3]
    group.open()
    asked.write_job("work", command="false", enabled=False)  # `retry` needs a file
    asked.ask("reload")
    for run in runs:
        asked.ask("retry", run=run)
    assert [asked.result(run)["state"] for run in runs] == ["succeeded"] * 2
    assert sorted(it.data for it in group.starts("work")) == ["1", "1", "2", "2"]

    asked.ask("pause", job="held")
    until(lambda: working.json("status", "held")["paused"], "the pause to arrive")
    unwanted = working.enqueue("held", "unwanted")
    until(lambda: server.client.hlen(f"{PREFIX}runs:held"), "the run to be published")
    asked.ask("cancel", job="held")
    assert working.result(unwanted)["state"] == "cancelled"
    wanted = working.enqueue("held", "wanted")
    asked.ask("resume", job="held")
    assert working.result(wanted)["state"] == "succeeded"
    assert [it.data for it in group.starts("held")] == ['"wanted"']


def test_a_child_runs_once_whichever_release_ran_each_parent(released, group, server):
    old, new = group.add(server.url), group.add(server.url)
    for name in ("left", "right"):
        group.job(name)
    group.job("single", depends_on=["left"])
    group.job("joined", depends_on=["left", "right"])
    released.start(old)
    group.start([new])
    until(lambda: cluster_of(old)["connected"], "a connection")
    for turn, (first, second) in enumerate(product(group, repeat=2), 1):
        first.ask("trigger", job="left")
        for host in group:
            host.wait_for("single", count=turn)
        await_sent(*group)
        assert len(group.starts("joined")) == turn - 1
        second.ask("trigger", job="right")
        for host in group:
            host.wait_for("joined", count=turn)
    await_sent(*group)
    assert len(group.starts("single")) == len(group.starts("joined")) == 4
