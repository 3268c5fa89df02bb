"""Joining and leaving, sharing the work, and what hosts know of each other."""

import html
import re
import sys
import time
from collections import Counter
from datetime import datetime

import pytest

from tests.cluster.group import await_accounts, await_sent, cluster_of, cut_off
from tests.cluster.servers import PREFIX
from tests.support import only_at, until
from tests.web.server import serving

pytestmark = pytest.mark.slow


def test_one_host_never_imports_redis(group):
    host = group.add()
    host.start([sys.executable, "-X", "importtime", "-m", "schedd"])
    group.job("task")
    assert host.result(host.enqueue("task"))["state"] == "succeeded"
    imported = {line.rpartition("|")[2].strip() for line in host.stderr().splitlines()}
    assert "schedd.control.state.joining" in imported and not imported & {"redis", "schedd.cluster"}


def test_work_is_shared_and_run_on_all_is_not(group, server):
    for _ in range(3):
        group.add(server.url)
    group.start()
    jobs = [f"job{number}" for number in range(12)]
    for job in jobs:
        group.job(job, schedule="every 1s")
    group.job("each", schedule="every 1s", run_on="all", overlap="allow")
    shares = Counter(start.host for job in jobs for start in group.starts(job, 10))
    assert all(shares[host.name] > shares.total() / 6 for host in group), shares
    slot = max(host.wait_for("each")[0].slot for host in group)
    await_accounts(group, "each", slot, slot)
    assert sorted(it.host for it in group.starts("each") if it.slot == slot) == ["a", "b", "c"]

    group.remove_jobs()
    group.job("queue", "sleep 0.1", concurrency=6)
    group[0].ask("enqueue", job="queue", items=[None] * 60)
    assert {start.host for start in group.starts("queue", 60)} == {"a", "b", "c"}
    group[0].wait_for("queue", count=60)

    # What is left: a cursor for each job, which expires, and a fixed number of other keys.
    fixed = {"bell", "events", "hosts", "jobs", "results", "versions"}
    until(
        lambda: all(server.client.ttl(PREFIX + key) > 0 for key in set(server.key_names()) - fixed)
    )
    assert all(key.startswith(PREFIX) for key in server.client.scan_iter())


def test_status_names_hosts_and_what_differs(group, server):
    a, b = group.add(server.url), group.add(server.url)
    a.env["TZ"], b.env["TZ"] = "Asia/Tokyo", "UTC"
    group.add(server.url, name="other")
    for host in (a, b):
        host.write_settings(cluster={"url": server.url, "host": host.name})
    group.start()
    group.define("same", command="echo private-words")
    group.define("changed", [a], command="true")
    group.define("changed", [b], command="false")
    group.define("lone", [b], command="true")
    until(lambda: cluster_of(a)["differing"] == ["changed", "lone"])
    assert [host["name"] for host in cluster_of(a)["hosts"]] == ["a", "b"]
    status = a.run("status").stdout
    assert "Not the same on all hosts: changed, lone" in status and "time zones" in status
    b.result(b.enqueue("same"))
    stored = [path.read_bytes() for path in server.folder.rglob("*.aof")]
    assert b"same" in b"".join(stored) and b"private-words" not in b"".join(stored)


def test_waiting_runs_survive_switching_on_over_and_off(group, server):
    host = group.add()
    group.start()
    group.job("mail")
    group.job("long", group.gate())
    host.ask("pause", job="mail")
    runs, long = [host.enqueue("mail", 0)], host.enqueue("long")
    for number, name in enumerate(["one", "two"], 1):
        group.configure(host, server.url, name=name, lease=6)
        key = f"schedd:{name}:v1:runs:mail"
        until(lambda key=key, number=number: server.client.hlen(key) == number)
        runs.append(host.enqueue("mail", number))
    group.configure(host)
    until(lambda: not host.rows("SELECT 1 FROM runs WHERE in_cluster"))
    left = time.time()
    host.ask("resume", job="mail")
    assert {host.result(run)["state"] for run in runs} == {"succeeded"}
    assert [start.data for start in group.starts("mail")] == ["0", "1", "2"]
    until(lambda: time.time() > left + 6)  # the lease that it no longer needs
    group.open()
    assert (host.result(long)["state"], len(group.starts("long"))) == ("succeeded", 1)


def test_a_host_that_leaves_shares_no_run_with_the_host_that_stays(group, server):
    a, b = group.add(server.url), group.add(server.url)
    group.start()
    group.job("mail")
    a.ask("pause", job="mail")
    until(lambda: b.json("status", "mail")["paused"])
    runs = {a: a.enqueue("mail", "a"), b: b.enqueue("mail", "b")}
    await_sent(a, b)
    a.stop()
    group.configure(a)
    a.start()
    until(lambda: [it["name"] for it in cluster_of(b)["hosts"]] == ["b"] and not cluster_of(a))
    for host, run in runs.items():
        host.ask("resume", job="mail")
        assert host.result(run)["state"] == "succeeded"
    assert [(it.host, it.data) for it in group.starts("mail")] == [("a", '"a"'), ("b", '"b"')]


def test_what_is_done_while_a_daemon_is_down_reaches_the_cluster(group, server):
    a, b = group.add(server.url), group.add(server.url)
    group.start()
    for job in ("mail", "other", "third"):
        group.job(job)
    cancelled, old = a.enqueue("mail", delay=999), a.enqueue("third", delay=999)
    until(lambda: {"runs:mail", "runs:third"} <= set(server.key_names()))
    a.stop()
    a.run("cancel", cancelled)
    a.run("pause", "other")
    b.ask("cancel", job="third")
    await_sent(b)

    # The old request to cancel is heard only after a new run was added.
    proxy = group.proxy(server)
    proxy.mode = "cut"
    group.configure(a, proxy.url)
    a.start()
    new = a.enqueue("third")
    proxy.mode = "open"
    assert (a.result(old)["state"], a.result(new)["state"]) == ("cancelled", "succeeded")
    until(lambda: "runs:mail" not in server.key_names())
    until(lambda: b.rows("SELECT name FROM job_states WHERE paused_at") == [("other",)])


def test_a_host_that_was_away_longer_than_events_are_kept(group, server):
    a, b = group.add(server.url), group.add(server.url)
    group.start()
    group.job("mail", group.gate(), on=[b])
    until(lambda: cluster_of(a)["differing"] == ["mail"])
    plain, keyed = a.enqueue("mail"), a.enqueue("mail", key="k")
    await_sent(a)
    a.stop()
    group.open()
    b.wait_for("mail", count=2)
    await_sent(b)
    b.stop()
    [me] = [host for host in server.client.hscan_iter(PREFIX + "hosts") if '"name":"a"' in host[1]]
    flood = "for _ = 1, 5025 do redis.call('XADD', KEYS[1], '*', 'ended', '', 'host', ARGV[1]) end"
    for _ in range(20):
        server.client.eval(flood, 1, PREFIX + "events", me[0])
    server.client.xtrim(PREFIX + "events", 100_000, approximate=False)
    a.start()
    assert a.result(plain)["state"] == "succeeded"
    assert "already ended on another host" in a.result(keyed)["reason"]
    assert "away too long" in a.stderr()


def test_a_boot_job_runs_for_each_host_within_the_shared_limits(group, server):
    group.add(server.url), group.add(server.url)
    group.job("boot", f"{group.gate()}; sleep 0.3", schedule="@reboot")
    group.start()
    group.open()  # a new host hears of no run that ended before it joined
    group[0].wait_for("boot", count=2)
    assert sorted(start.host for start in group.starts("boot")) == ["a", "b"]
    assert group.most_at_once("boot") == 1


def test_a_published_run_is_reported_as_waiting_for_the_cluster(group, server):
    a, b = group.add(server.url), group.add(server.url)
    group.start()
    group.job("mail", group.gate())
    b.ask("trigger", job="mail")
    group.starts("mail", 1)
    at = int(time.time()) + 3600
    later, now = a.enqueue("mail", at=at), a.enqueue("mail")
    dues = {run["id"]: run["due"] for run in a.json("history", "mail", "--state", "waiting")}
    assert dues[now] is None and round(datetime.fromisoformat(dues[later]).timestamp()) == at
    assert "a delay that ends" in a.json("why", "mail", "--run", later)["text"]
    assert "a host of the cluster" in a.json("why", "mail", "--run", now)["text"]
    assert {run["host"] for run in a.json("history", "mail", "--state", "waiting")} == {"a"}


def test_alerts_go_out_while_redis_is_down(group, server):
    told = group.path / "told"
    host = group.add(server.url, {"channels": {"ops": {"command": f"touch {told}"}}})
    group.start()
    server.kill()
    group.job("local", "exit 1", run_on="all", notify="ops")
    host.ask("trigger", job="local")
    until(told.exists)
    group.job("shared")
    assert "Redis is out of reach" in host.run("run-once", "shared", status=1).stderr


def test_a_slot_that_its_winner_gives_up_is_recorded_by_the_others(group, server):
    a, b = group.add(server.url), group.add(server.url)
    group.start()
    slot = int(time.time()) + 5
    keys = {"schedule": only_at(slot), "timezone": "UTC"}
    group.job("once", **keys)
    query = "SELECT 1 FROM job_states WHERE name = 'once' AND owned_until"
    [winner] = until(lambda: [host for host in group if host.rows(query)] or group.starts("once"))
    if winner in (a, b):  # or else this process was too slow to step in
        (winner.instance.jobs / "once.toml").unlink()
    other = b if winner is a else a
    [record] = other.wait_for("once")
    assert record.slot == slot and record.state == (
        "succeeded" if group.starts("once") else "skipped"
    )


def test_downtime_that_a_new_host_ends_is_recorded_by_the_old_one(group, server):
    old, new = group.add(server.url), group.add(server.url)
    group.start([old])
    group.job("tick", schedule="every 1s", overlap="allow")
    first = group.starts("tick", 1)[0].slot
    old.stop()
    down = time.time()
    until(lambda: time.time() > down + 3)
    group.start([new])
    last = new.wait_for("tick")[0].slot
    group.start([old])
    await_accounts([old], "tick", first, last)
    [missed] = old.runs("tick", "missed")
    assert missed.count >= 2 and "b got the job only later" in missed.reason
    assert not any(missed.slot <= it.slot <= missed.last_slot for it in group.starts("tick"))


@pytest.mark.parametrize("down", ["daemon", "redis"])
def test_a_late_cancel_of_a_job_spares_the_runs_added_since(group, server, down):
    proxy = group.proxy(server)
    a, b = group.add(proxy.url), group.add(server.url)
    group.start()
    group.job("mail", group.gate(), on=[b])
    group.job("mail", on=[a], enabled=False)
    running, waiting = b.enqueue("mail", "running"), b.enqueue("mail", "waiting")
    group.starts("mail", 1)
    await_sent(b)
    if down == "daemon":
        a.stop()
    with cut_off(proxy):
        a.run("cancel", "mail")
        asked = time.time()
        until(lambda: time.time() > asked + 1.5)
        since = b.enqueue("mail", "since")
        await_sent(b)
    if down == "daemon":
        a.start()
    assert [b.result(run)["state"] for run in (running, waiting)] == ["cancelled"] * 2
    group.open()
    assert b.result(since)["state"] == "succeeded"
    assert [start.data for start in group.starts("mail")] == ['"running"', '"since"']


def test_a_child_runs_once_though_its_parents_host_lacks_its_file(group, server):
    a, b, c = (group.add(server.url) for _ in range(3))
    group.start()
    group.job("parent")
    group.job("child", on=[b, c], depends_on=["parent"])
    a.ask("trigger", job="parent")
    c.wait_for("child")
    c.stop()
    for count, host in enumerate((a, b), 2):
        host.ask("trigger", job="parent")
        b.wait_for("child", count=count)
    group.start([c])  # it hears of both results late
    c.wait_for("child", count=3)
    await_sent(c)
    assert c.result(c.ask("trigger", job="child"))["state"] == "succeeded"
    assert len(group.starts("child")) == len(c.runs("child")) == 4


def test_a_running_flow_is_found_and_approved_on_another_host(group, server):
    a, b = group.add(server.url), group.add(server.url)
    group.start()
    steps = {"build": {"command": "true"}, "publish": {"command": "true", "approve": True}}
    group.define("etl", steps=steps)
    run = a.ask("trigger", job="etl")
    until(lambda: "for approval of etl:publish, in flow 1 on a" in b.run("status").stdout)
    assert "approve etl:publish" in b.run("history", "--flow", "1").stdout
    b.run("approve", "etl:publish")
    assert a.result(run)["state"] == "succeeded"
    assert [it.host for it in b.wait_for("etl", "succeeded")] == ["a"]


def test_the_dashboard_approves_one_step_of_one_flow_of_another_host(group, server):
    a, b = group.add(server.url), group.add(server.url)
    group.start()
    step = {"command": "true", "approve": True, "after": []}
    group.define("etl", concurrency=2, steps={"left": step, "right": step})
    runs = [a.ask("trigger", job="etl", data=text) for text in "12"]
    until(lambda: b.run("history").stdout.count("approval of etl:left, etl:right") == 2)
    with serving(b, "--allow-control") as web:
        actions = re.findall(r'action="([^"]*/approve[^"]*)"', web.get("/runs/2"))
        assert len(actions) == 2
        cookie, root, csrf = web.log_in()
        action = root + html.unescape(actions[1])
        assert web.form(action, {"csrf": csrf}, Cookie=cookie).status == 303
        a.wait_for("etl:right", "succeeded")
    flows = (a.json("history", "--flow", str(run)) for run in runs)
    asking = [[it["job"] for it in flow["steps"] if it["awaits_approval"]] for flow in flows]
    assert asking == [["etl:left", "etl:right"], ["etl:left"]]
