"""A host that comes back under a new id, or with an old state, must not undo the others' work."""

import shutil

import pytest

from schedd.lifecycle import FINAL
from tests.cluster.group import await_sent
from tests.support import until

pytestmark = pytest.mark.slow


@pytest.fixture
def hosts(group, server):
    group.add(server.url, lease=6), group.add(server.url, lease=6)
    group.start()
    return group


def is_paused(host, job):
    return bool(host.json("status", job)["paused"])


def pause(group, job):
    group[0].ask("pause", job=job)
    until(lambda: all(is_paused(host, job) for host in group), "the pause")


def back_up(group, host):
    await_sent(*group)
    host.run("backup", group.path / "copy")


def restore(group, host):
    host.stop()
    host.run("restore", group.path / "copy")
    group.start([host])


def exchange(group, host):
    """Wait until this host, and then each of them, has had a run go through Redis."""
    group.job("probe")
    for each in (host, *group):
        each.result(each.enqueue("probe"))
        await_sent(each)


def rename(group, server, host):
    host.stop()
    host.name += "2"
    group.configure(host, server.url)
    group.start([host])


@pytest.mark.parametrize("change", ["restore", "rename"])
def test_runs_that_are_still_in_the_shared_queue_run_once(hosts, server, change):
    a, b = hosts
    hosts.job("mail")
    pause(hosts, "mail")
    runs = [a.enqueue("mail", 1), a.enqueue("mail", 2)]
    back_up(hosts, a)
    restore(hosts, a) if change == "restore" else rename(hosts, server, a)
    exchange(hosts, a)
    b.ask("resume", job="mail")
    assert [a.result(run)["state"] for run in runs] == ["succeeded"] * 2
    b.result(b.enqueue("mail", 3))
    assert [it.data for it in hosts.starts("mail")] == ["1", "2", "3"]
    assert "lost writes" not in a.instance.daemon_log.read_text()


@pytest.mark.parametrize("change", ["restore", "rename"])
def test_runs_that_have_since_started_or_been_cancelled_do_not_run_again(hosts, server, change):
    a, b = hosts
    hosts.job("done"), hosts.job("dropped"), hosts.job("going", hosts.gate())
    for job in ("done", "dropped", "going"):
        pause(hosts, job)
    done, dropped, going = a.enqueue("done"), a.enqueue("dropped"), a.enqueue("going")
    back_up(hosts, a)
    a.stop()
    b.ask("cancel", job="dropped")
    for job in ("done", "dropped", "going"):
        b.ask("resume", job=job)
    b.wait_for("done", "succeeded"), hosts.starts("going", 1)
    await_sent(b)
    if change == "restore":
        a.run("restore", hosts.path / "copy")
    else:
        a.name = "a2"
        hosts.configure(a, server.url)
    hosts.start([a])
    exchange(hosts, a)
    hosts.open()
    ended = [a.result(run)["state"] for run in (done, dropped, going)]
    assert ended == ["succeeded", "cancelled", "succeeded"]
    assert [len(hosts.starts(job)) for job in ("done", "dropped", "going")] == [1, 0, 1]


def test_a_restored_host_does_not_repeat_what_it_ran_or_cancelled_since(hosts):
    a, _ = hosts
    hosts.job("mail", hosts.gate(), on=[a])
    runs = [a.enqueue("mail", number) for number in range(3)]
    hosts.starts("mail", 1)
    back_up(hosts, a)
    a.ask("cancel", run=runs[2])
    hosts.open()
    a.result(runs[1])
    await_sent(a)
    restore(hosts, a)
    assert [a.result(run)["state"] for run in runs] == ["succeeded", "succeeded", "cancelled"]
    a.result(a.enqueue("mail", 3))
    assert [it.data for it in hosts.starts("mail")] == ["0", "1", "3"]


def test_a_run_that_redis_never_got_is_not_taken_for_one_that_has_ended(hosts, server):
    a, _ = hosts
    hosts.job("mail")
    exchange(hosts, a)
    server.kill()
    run = a.enqueue("mail")
    until(lambda: a.rows("SELECT 1 FROM runs WHERE in_cluster"))
    a.run("backup", hosts.path / "copy")
    a.stop()
    server.start()
    a.run("restore", hosts.path / "copy")
    hosts.start([a])
    assert a.result(run)["state"] == "succeeded" and len(hosts.starts("mail")) == 1


def test_a_restored_state_that_is_in_no_cluster_takes_nothing_from_it(hosts):
    a, b = hosts
    hosts.job("mail")
    run = a.enqueue("mail", delay=999)
    back_up(hosts, a)
    c = hosts.add()
    shutil.copytree(a.instance.jobs, c.instance.jobs, dirs_exist_ok=True)
    c.run("restore", hosts.path / "copy")
    hosts.start([c])
    assert "without telling it" in c.json("status", "mail", status=None)["pause_reason"]
    assert [it.id for it in a.runs("mail", "delayed")] == [run] and not is_paused(b, "mail")


def test_a_host_and_a_copy_of_its_state_both_get_the_one_result(hosts, server):
    a, b = hosts
    hosts.job("mail")
    pause(hosts, "mail")
    run = a.enqueue("mail", 1)
    back_up(hosts, a)
    c = hosts.add(server.url)
    shutil.copytree(a.instance.jobs, c.instance.jobs, dirs_exist_ok=True)
    c.run("restore", hosts.path / "copy")
    hosts.start([c])
    b.ask("resume", job="mail")
    assert a.result(run)["state"] == c.result(run)["state"] == "succeeded"
    assert len(hosts.starts("mail")) == 1


def test_a_restored_host_learns_what_happened_since_its_backup(hosts):
    a, b = hosts
    hosts.job("held")
    hosts.job("pay", f"[ -e {hosts.path}/go ] || exit 3")
    hosts.job("nightly", hosts.gate(), on=[a], schedule="every 1s")
    slot = hosts.starts("nightly", 1)[0].slot
    a.ask("pause", job="nightly")
    hosts.job("nightly", hosts.gate(), on=[b], schedule="every 1s", enabled=False)
    pause(hosts, "held")
    failed = a.enqueue("pay")
    a.wait_for("pay", "failed"), b.wait_for("pay", "failed")
    back_up(hosts, a)
    hosts.open()
    b.ask("resume", job="held"), b.ask("retry", job="pay")
    a.wait_for("pay", "succeeded"), b.wait_for("nightly", "succeeded")
    restore(hosts, a)
    exchange(hosts, a)
    assert a.result(failed)["state"] == "succeeded"
    for host in hosts:
        assert [it.state for it in host.runs("nightly", *FINAL) if it.slot == slot] == ["succeeded"]
        assert not is_paused(host, "held")


@pytest.mark.parametrize("redis", ["empty", "as old"])
def test_a_host_that_is_restored_with_its_redis_repeats_no_slot(group, server, redis):
    a = group.add(server.url, lease=6)
    group.start()
    group.job("mail")
    group.job("tick", schedule="every 1s", catch_up="all")
    pause(group, "mail")
    run = a.enqueue("mail", 1)
    back_up(group, a)
    a.stop()
    keys = {key: server.client.dump(key) for key in server.client.scan_iter()}
    group.start()
    group.starts("tick", len(group.starts("tick")) + 2)
    a.stop()
    server.client.flushall()
    for key in keys if redis == "as old" else ():
        server.client.restore(key, 0, keys[key])
    a.run("restore", group.path / "copy")
    group.start()
    group.starts("tick", len(group.starts("tick")) + 1)
    assert is_paused(a, "mail") and not group.starts("mail")
    a.ask("resume", job="mail")
    assert a.result(run)["state"] == "succeeded"
    slots = [it.slot for it in group.starts("tick")]
    assert len(slots) == len(set(slots))


def test_a_resume_reaches_a_host_that_lacks_the_file_for_a_while(hosts):
    a, b = hosts
    hosts.job("mail")
    pause(hosts, "mail")
    (a.instance.jobs / "mail.toml").unlink()
    hosts.reload()
    b.ask("resume", job="mail")
    exchange(hosts, b)
    a.stop(), hosts.start([a])
    hosts.job("mail")
    assert not is_paused(a, "mail")


def test_a_paused_job_that_becomes_shared_is_paused_on_all_hosts(hosts):
    a, b = hosts
    hosts.job("mail", run_on="all")
    a.ask("pause", job="mail")
    hosts.job("mail")
    until(lambda: is_paused(b, "mail"), "the pause")
