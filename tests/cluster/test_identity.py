"""A run is one run on all hosts, also when a host's history is behind, and so is an id."""

import json
import signal

import pytest

from schedd.control.connection import Connection
from tests.cluster.group import await_sent, cut_off
from tests.daemon.helpers import NOBODY, as_user
from tests.support import until

pytestmark = pytest.mark.slow


@pytest.fixture
def line(group, server):
    """Host a reaches Redis through this proxy, and host b directly."""
    proxy = group.proxy(server)
    group.add(proxy.url), group.add(server.url)
    group.start()
    return proxy


def add_run(host, job, how):
    return host.ask("trigger", job=job) if how == "trigger" else host.enqueue(job)


@pytest.mark.parametrize("how", ["trigger", "enqueue"])
def test_a_host_that_has_not_heard_of_a_retry_does_not_repeat_it(group, line, how):
    a, b = group
    group.job("pay", f"[ -e {group.path}/go ] || exit 3")
    run = add_run(a, "pay", how)
    a.wait_for("pay", "failed"), b.wait_for("pay", "failed")
    group.open()
    with cut_off(line):
        b.ask("retry", job="pay")
        b.wait_for("pay", "succeeded")
        await_sent(b)
        a.ask("retry", run=run)
        assert "no other host" in a.json("history", "pay")[0]["waiting_for"]
    ended = a.result(run)
    assert (ended["state"], ended["host"], ended["attempt"]) == ("succeeded", "b", 2)
    assert len(group.starts("pay")) == 2


def test_a_retry_whose_host_dies_is_lost_and_can_be_retried(group, server):
    a, b = (group.add(server.url, lease=6) for _ in range(2))
    group.start()
    group.job("pay", f"[ -e {group.path}/mended ] || exit 3; {group.gate()}")
    run = b.ask("trigger", job="pay")
    a.wait_for("pay", "failed")
    group.open("mended")
    a.ask("retry", job="pay")
    group.starts("pay", 2)
    a.stop(signal.SIGKILL)
    assert [it.id for it in b.wait_for("pay", "lost")] == [run]
    group.open()
    b.ask("retry", run=run)
    assert b.result(run)["state"] == "succeeded"
    a.start()
    until(lambda: [it.state for it in a.runs("pay")] == ["succeeded"])


def test_a_cancelled_run_is_not_retried_once_another_host_has_used_its_id(group, line):
    a, b = group
    group.job("mail")
    old = a.enqueue("mail", "old", key="order", delay=999)
    await_sent(a)
    a.ask("cancel", run=old)
    await_sent(a)
    new = b.enqueue("mail", "new", key="order", delay=999)
    await_sent(b)
    a.ask("retry", run=old)
    assert "its id is now" in a.result(old)["reason"]
    b.ask("cancel", run=new)
    await_sent(a, b)
    a.ask("retry", run=old)
    assert a.result(old)["state"] == "succeeded"
    assert [start.data for start in group.starts("mail")] == ['"old"']


@pytest.mark.parametrize("when", ["waiting", "ended unheard", "run by the user's host"])
def test_a_user_gets_nothing_of_a_run_whose_id_they_reuse_on_another_host(group, line, when):
    a, b = group
    for host in group:
        is_runner = (host is a) == (when == "run by the user's host")
        group.echo_job("echo", [host], enqueue_users=[str(NOBODY)], enabled=is_runner)
    with as_user(NOBODY):
        user = Connection(a.instance, 30)
    request = {"job": "echo", "items": ['"mine"'], "key": "order"}
    with user:
        if when == "ended unheard":
            with cut_off(line):
                theirs = b.enqueue("echo", "private", key="order")
                b.result(theirs)
                own = user.request("enqueue", **request)["first"]
        else:
            theirs = b.enqueue("echo", "private", key="order", delay=2)
            await_sent(b)
            own = user.request("enqueue", **request)["first"]
        assert b.result(theirs)["result"] == '"private"'
        a.wait_for("echo", "succeeded")
        [seen] = user.request("wait_for_reports", first=own, timeout=20)["runs"]
    assert seen["state"] == "skipped" and "private" not in json.dumps(seen)
    assert group.echoed("echo") == ["private"]


def test_a_user_gets_the_result_of_their_own_run_with_an_id(group, line):
    a, b = group
    for host in group:
        group.echo_job("echo", [host], enqueue_users=[str(NOBODY)], enabled=host is b)
    with as_user(NOBODY):
        user = Connection(a.instance, 30)
    with user:
        own = user.request("enqueue", job="echo", items=['"mine"'], key="order")["first"]
        assert user.request("wait", first=own, timeout=20)["runs"][0]["result"] == '"mine"'


def test_a_users_unique_runs_are_one_on_all_hosts_and_no_other_users(group, line):
    a, b = group
    group.echo_job("echo", enqueue_users=[str(NOBODY)])
    a.ask("pause", job="echo")
    until(lambda: b.json("status", "echo", status=None)["paused"])
    request = {"job": "echo", "items": ['"same"'], "unique": True}
    with as_user(NOBODY):
        users = [Connection(host.instance, 30) for host in group]
    with users[0], users[1]:
        runs = [user.request("enqueue", **request)["first"] for user in users]
        roots = a.ask("enqueue", **request)["first"]
        await_sent(a, b)
        a.ask("resume", job="echo")
        for user, run in zip(users, runs, strict=True):
            assert user.request("wait", first=run, timeout=30)["runs"][0]["result"] == '"same"'
    a.result(roots)
    assert group.echoed("echo") == ["same"] * 2


def test_a_host_that_lacks_a_jobs_file_retries_its_runs_by_the_jobs_name(group, line):
    a, b = group
    group.job("pay", f"[ -e {group.path}/go ] || exit 3", on=[b])
    until(lambda: a.run("enqueue", "pay", status=None).returncode == 0)
    [run] = a.wait_for("pay", "failed")
    group.open()
    assert a.json("retry", "pay") == {"retried": 1}
    assert a.result(run.id)["state"] == "succeeded"


def test_a_host_that_returns_drops_its_retry_of_a_slot_that_was_mended(group, server):
    a, b = (group.add(server.url, lease=6) for _ in range(2))
    group.start([a])
    keys = {"schedule": "every 2s", "retries": 1, "retry_delay": "4s"}
    then = f"[ -e {group.path}/go ] || exit 3"
    group.job("pay", then, **keys)
    [run] = a.wait_for("pay", "retrying")
    a.stop(signal.SIGKILL)
    group.open()
    group.start([b])
    b.ask("retry", run=b.wait_for("pay", "lost")[0].id)
    until(lambda: [it for it in b.runs("pay", "succeeded") if it.slot == run.slot], "the retry")
    await_sent(b)
    group.start([a])
    assert a.result(run.id)["host"] == "b"
    assert [it.host for it in group.starts("pay") if it.slot == run.slot] == ["a", "b"]
    assert [it.id for it in a.runs("pay") if it.slot == run.slot] == [run.id]


def test_every_host_knows_who_asked(group, line):
    a, b = group
    group.job("pay", "true", operators=[str(NOBODY)])
    with as_user(NOBODY):
        a.ask("trigger", job="pay")
        a.ask("pause", job="pay")
    assert b.wait_for("pay", "succeeded")[0].asked_by == "nobody"
    until(lambda: b.json("status", "pay")["pause_reason"] == "paused by nobody")
    b.stop()
    b.run("cancel", "pay")
    b.start()
    expected = [("b", "root", "cancel"), ("a", "nobody", "pause"), ("a", "nobody", "trigger")]
    for host in group:
        until(lambda host=host: len(host.json("audit", "pay")) == 3)
        record = host.json("audit", "pay")
        assert [(it["host"], it["by"], it["action"]) for it in record] == expected
