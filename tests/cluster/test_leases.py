"""Hosts that die, freeze, restart or are cut off."""

import json
import signal
import time

import pytest

from tests.cluster.group import await_accounts, await_sent, cluster_of, fault_of
from tests.cluster.servers import PREFIX
from tests.support import is_alive, only_at, until

pytestmark = pytest.mark.slow
LEASE = 6


@pytest.fixture
def line(group, server):
    """Host a reaches Redis through this proxy, and host b directly."""
    proxy = group.proxy(server)
    group.add(proxy.url, lease=LEASE)
    group.add(server.url, lease=LEASE)
    group.start()
    return proxy


def pid_in(path):
    return int(until(lambda: path.exists() and path.read_text()))


def holders(server, resource):
    return json.loads(server.client.hget(PREFIX + "room", resource) or "{}").get("held", {})


def test_a_host_that_is_cut_off_stops_its_run_and_cannot_touch_the_next_lease(group, server, line):
    a, b = group
    pids = group.path / "pid"
    # Each attempt notes whether the one before is still alive.
    check = f"kill -0 $(cat {pids}) && touch {group.path}/both; echo $$ > {pids}"
    keys = {"then": f"trap '' TERM; {check}; {group.gate()}", "lock": "door"}
    group.job("work", on=[a], **keys)
    run = a.enqueue("work")
    first = pid_in(pids)
    group.job("work", on=[b], **keys)
    line.mode = "cut"
    assert [start.host for start in group.starts("work", 2)] == ["a", "b"]
    until(lambda: pid_in(pids) != first)
    assert not (group.path / "both").exists()
    taken = holders(server, "lock/door")

    line.mode = "open"
    until(lambda: cluster_of(a)["connected"] and not a.rows("SELECT 1 FROM outbox"))
    group.job("rival", on=[a], lock="door")
    a.ask("trigger", job="rival")
    query = "SELECT blocked_by FROM job_states WHERE name = 'rival'"
    until(lambda: a.rows(query) == [('lock "door", held by a run on b',)])
    assert holders(server, "lock/door") == taken != {}
    group.open()
    ended = a.result(run)
    assert (ended["state"], ended["host"], ended["attempt"]) == ("succeeded", "b", 2)
    assert len(group.starts("work")) == 2
    group.starts("rival", 1)


@pytest.mark.parametrize("is_over", [False, True])
def test_a_stale_finish_is_refused(group, line, is_over):
    a, b = group
    group.job("task", group.gate("first"), on=[a])
    run = a.enqueue("task", "input")
    a.wait_for("task", "running")
    group.job("task", f"{group.gate()}; exit 4", on=[b])
    a.daemon.send_signal(signal.SIGSTOP)
    group.open("first")
    group.starts("task", 2)
    if is_over:
        group.open()
        b.wait_for("task")
    a.daemon.send_signal(signal.SIGCONT)
    until(lambda: a.events("results refused: the runs were given to another host"))
    if not is_over:
        assert [(it.id, it.data) for it in a.wait_for("task", "waiting")] == [(run, '"input"')]
        group.open()
    [ended] = a.wait_for("task", "failed")
    assert (ended.id, ended.host, ended.exit_code) == (run, "b", 4)
    of_runs = "count AND kind NOT GLOB 'audit *'"
    totals = a.rows(f"SELECT kind, count FROM totals WHERE job = 'task' AND {of_runs}")
    assert dict(totals) == {"failed": 1, "kept": 1}


def test_a_delay_longer_than_the_lease_runs_once(group, line):
    group.job("later", concurrency=2)
    at = time.time() + LEASE + 2
    assert group[0].result(group[0].enqueue("later", at=at))["attempt"] == 1
    assert [start.at >= at for start in group.starts("later")] == [True]


def test_a_run_outlives_its_daemon_and_its_first_lease_and_is_never_overlapped(group, server):
    a, b = (group.add(server.url, lease=15) for _ in range(2))
    group.start()
    keys = {"then": f"echo $$ > {group.path}/pid; {group.gate()}", "schedule": "every 1s"}
    group.job("long", on=[a], **keys)
    pid, began = pid_in(group.path / "pid"), time.time()
    group.job("long", on=[b], **keys)
    b.ask("trigger", job="long")  # it would start in the shortest of gaps
    for how in (signal.SIGKILL, signal.SIGTERM):
        a.stop(how)
        group.start([a])
    until(lambda: time.time() > began + 16)
    assert is_alive(pid) and len(group.starts("long")) == 1
    group.open()
    assert b.wait_for("long", "succeeded")
    assert group.most_at_once("long") == 1


def test_a_dead_hosts_slot_is_lost_until_it_returns_with_the_truth(group, line):
    a, b = group
    slot = int(time.time()) + 5
    keys = {"then": group.gate(), "schedule": only_at(slot), "timezone": "UTC", "lock": "door"}
    group.job("once", on=[a], **keys)
    group.job("once", on=[b], **keys)
    [start] = group.starts("once", 1)
    dead, other = (a, b) if start.host == "a" else (b, a)
    answer = other.json("why", "once")
    assert answer["answer"] == "elsewhere" and f"went to {dead.name}." in answer["text"]
    dead.stop(signal.SIGKILL)
    group.open()
    [lost] = other.wait_for("once", "lost")
    assert lost.reason == f"claimed by {dead.name}, which went silent"
    alive = {host["name"]: host["is_alive"] for host in cluster_of(other)["hosts"]}
    assert alive == {dead.name: False, other.name: True}

    dead.start()
    other.wait_for("once", "succeeded")
    for host in group:
        [record] = host.json("history", "once")
        assert (record["state"], record["host"]) == ("succeeded", dead.name)
        assert f"Its host: {dead.name}." in host.json("why", "once")["details"]
    assert len(group.starts("once")) == 1


def test_slots_go_on_when_a_host_dies(group, line):
    group.job("tick", schedule="every 1s", overlap="allow")
    first = group.starts("tick", 2)[-1].slot
    group[0].stop(signal.SIGKILL)
    died = int(time.time())
    await_accounts([group[1]], "tick", first, died + 6)
    assert {died + 2, died + 3, died + 4} <= {start.slot for start in group.starts("tick")}


def test_a_run_that_outlasts_host_after_host_is_given_up(group, server):
    a = group.add(server.url)
    group.start()
    group.job("poison")
    a.ask("pause", job="poison")
    run = a.enqueue("poison")
    # As three takeovers leave it.
    [(ref, body)] = until(lambda: server.client.hgetall(PREFIX + "runs:poison")).items()
    server.client.hset(PREFIX + "runs:poison", ref, "!!!" + body)
    a.ask("resume", job="poison")
    ended = a.result(run)
    assert ended["state"] == "lost" and "3 attempts were cut short" in ended["reason"]
    until(lambda: "runs:poison" not in server.key_names())
    assert not group.starts("poison")


def test_lost_replies_repeat_nothing(group, line):
    a, _ = group
    group.job("task", concurrency=4, on=[a])
    group.job("parent", on=[a])
    group.job("child", depends_on=["parent"], on=[a])
    line.mode = "lossy"
    runs = [a.enqueue("task", number) for number in range(10)]
    a.ask("trigger", job="parent")
    assert {a.result(run)["attempt"] for run in runs} == {1}
    a.wait_for("child")
    assert line.replies_lost >= 5
    assert sorted(int(start.data) for start in group.starts("task")) == list(range(10))
    assert len(group.starts("child")) == 1


def test_without_redis_only_local_jobs_start_and_catch_up_follows(group, server):
    proxy = group.proxy(server)
    a = group.add(proxy.url, lease=LEASE)
    a.env["WATCHDOG_USEC"] = "2000000"
    group.start()
    group.job("shared", schedule="every 1s", catch_up="all", overlap="allow")
    group.job("local", schedule="every 1s", run_on="all", overlap="allow")
    first = group.starts("shared", 1)[0].slot
    group.starts("local", 1)
    proxy.mode = "cut"
    cut, run = int(time.time()), a.enqueue("shared", "queued")
    fault_of(a, "Redis is out of reach")
    until(lambda: any(it.count >= 3 for it in a.runs("shared", "missed")))
    assert "not started on this host: Redis is out of reach" in a.runs("shared", "missed")[0].reason
    for _ in range(3):
        a.told("WATCHDOG=1")
    back = int(time.time())
    assert all(start.slot and start.slot <= cut + 1 for start in group.starts("shared"))
    await_accounts([a], "local", cut, back)
    assert {(it.trigger, it.state) for it in a.runs("local") if cut <= it.slot <= back} == {
        ("schedule", "succeeded")
    }

    proxy.mode = "open"
    assert a.result(run)["state"] == "succeeded"
    await_accounts([a], "shared", first, back)
    slots = [start.slot for start in group.starts("shared") if start.slot]
    assert sorted(slot for slot in slots if slot <= back) == list(range(first, back + 1))
    assert not a.runs("shared", "missed")


def test_a_refusal_that_crosses_with_the_end_of_a_run_strands_nothing(group, server):
    proxy = group.proxy(server)
    a, b = group.add(proxy.url), group.add(server.url)
    group.start()
    for host in group:
        group.job("two", group.gate(f"{host.name}-go"), concurrency=2, on=[host])
        host.ask("trigger", job="two")
    group.starts("two", 2)
    until(lambda: not a.rows("SELECT 1 FROM outbox"))
    proxy.mode = "cut"
    time.sleep(0.1)  # for the proxy to notice
    third = a.ask("trigger", job="two")
    group.open("a-go")
    a.wait_for("two", "succeeded")
    proxy.mode = "open"
    assert a.result(third)["state"] == "succeeded" and b.runs("two", "running")


def start_nightly(group, gap, **keys):
    """A job with two slots, whose first is running. Returns its host, the other, and the second."""
    slot = int(time.time()) + 4
    schedule = [only_at(slot), only_at(slot + gap)]
    work = f"echo $$ > {group.path}/pid; {group.gate()}"
    group.job("backup", work, schedule=schedule, timezone="UTC", **keys)
    [start] = group.starts("backup", 1)
    await_sent(*group)
    return *sorted(group, key=lambda host: host.name != start.host), slot + gap


def await_expiry(host):
    until(lambda: not all(it["is_alive"] for it in cluster_of(host)["hosts"]), "a lease to end")


def test_an_outage_of_redis_does_not_end_a_run_that_nothing_could_replace(group, server, line):
    start_nightly(group, 3600)
    server.kill()
    since = time.time()
    until(lambda: time.time() > since + LEASE + 1)
    server.start()
    group.open()
    assert [host.wait_for("backup")[0].state for host in group] == ["succeeded"] * 2


def test_other_hosts_respect_the_permit_of_a_stopped_daemons_run(group, line):
    owner, other, _ = start_nightly(group, 3600)
    owner.stop()
    runs = other.ask("trigger", job="backup"), other.enqueue("backup")
    await_expiry(other)
    query = "SELECT blocked_by FROM job_states WHERE name = 'backup'"
    since = time.time()
    until(lambda: time.time() > since + 2)
    assert other.rows(query) == [(f"a run on {owner.name}",)]
    assert is_alive(pid_in(group.path / "pid")) and len(group.starts("backup")) == 1
    group.open()
    owner.start()
    assert {other.result(run)["state"] for run in runs} == {"succeeded"}
    assert len(other.wait_for("backup", "succeeded", count=3)) == 3
    assert group.most_at_once("backup") == 1 and not other.events("job failed")


def test_that_permit_ends_with_the_next_slot(group, line):
    owner, other, following = start_nightly(group, 3 * LEASE)
    pid = pid_in(group.path / "pid")
    owner.stop()
    await_expiry(other)
    assert is_alive(pid) and not other.runs("backup", "lost")
    assert group.starts("backup", 2)[1].slot == following
    assert not is_alive(pid) and other.runs("backup", "lost")


def test_cancelling_the_job_frees_the_permit_of_a_dead_host(group, line):
    owner, other, _ = start_nightly(group, 3600)
    owner.close()
    await_expiry(other)
    other.ask("cancel", job="backup")
    other.wait_for("backup", "lost")
    other.ask("trigger", job="backup")
    assert group.starts("backup", 2)[1].host == other.name


def test_a_run_with_a_lock_still_ends_with_the_lease(group, line):
    owner, other, _ = start_nightly(group, 3600, lock="door")
    pid = pid_in(group.path / "pid")
    owner.stop()
    other.wait_for("backup", "lost")
    assert not is_alive(pid)
