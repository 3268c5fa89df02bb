"""A mount or a lookup that never answers fails the runs that need it, and delays no others."""

import json
import signal
import sys
from pathlib import Path

import pytest

from schedd.errors import ScheddError
from schedd.system import sockets
from schedd.system.helpers import LANE_WIDTH
from tests.daemon.helpers import NOBODY, as_user, in_force
from tests.hanging import (
    Mirror,
    dead_lookups,
    dead_mount,
    jobs_that_hang,
    private_mounts,
    replaced,
    user_at_home_in,
)
from tests.support import lines_of, until


@pytest.fixture(autouse=True)
def _private_mounts():
    with private_mounts():
        yield


def write_healthy_jobs(home):
    """One that needs no helper, and one that does."""
    for name, keys in {"plain": {}, "other-user": {"user": "nobody"}}.items():
        (ticks := home.path / name).touch()
        ticks.chmod(0o666)
        home.write_job(name, command=f"echo >>{ticks}", schedule="every 1s", **keys)


def see_more_runs(home, *names):
    before = {name: len(lines_of(home.path / name)) for name in names}
    until(lambda: all(len(lines_of(home.path / name)) > before[name] + 1 for name in names))


def helpers_of(home):
    def children(pid):
        return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()

    return [helper for parent in children(home.daemon.pid) for helper in children(parent)]


@pytest.mark.slow
@pytest.mark.parametrize("unkillable", [False, True])
def test_a_dead_mount_under_each_path_stops_no_other_job(home, scratch, unkillable):
    with (
        dead_mount(scratch / "dead", unkillable=unkillable) as dead,
        user_at_home_in(dead, scratch) as user,
    ):
        hanging = jobs_that_hang(dead, scratch, user)
        for name, (keys, _) in hanging.items():
            home.write_job(name, schedule="every 1s", overlap="allow", timeout="1s", **keys)
        write_healthy_jobs(home)
        for how in (signal.SIGTERM, signal.SIGKILL, signal.SIGTERM):
            counts = {name: len(home.runs(name, "failed")) for name in hanging if home.systemd}
            home.start()
            for name, (_, subject) in hanging.items():
                run = home.wait_for(name, "failed", count=counts.get(name, 0) + 1)[-1]
                assert run.reason == f"cannot start: {subject} did not answer within 1s"
            see_more_runs(home, "plain", "other-user")
            assert len(helpers_of(home)) <= 2 * LANE_WIDTH
            home.stop(how)


def test_a_run_that_waits_for_a_mount_can_be_cancelled(home, scratch):
    with dead_mount(scratch / "dead", unkillable=True) as dead:
        home.write_job("job", command="true", env_file=f"{dead}/env")
        home.start()
        run = home.enqueue("job")
        until(lambda: helpers_of(home))
        home.run("cancel", "job")
        assert home.result(run)["state"] == "cancelled"


def test_a_run_that_waits_for_a_mount_is_left_for_the_next_daemon(home, scratch):
    with dead_mount(scratch / "dead") as dead:
        home.write_job("job", command="true", workdir=str(dead))
        home.start()
        run = home.enqueue("job")
        until(lambda: helpers_of(home))
        home.stop()
    home.start()
    result = home.result(run)
    assert (result["state"], result["attempt"]) == ("succeeded", 1)


@pytest.mark.slow
def test_with_no_timeout_the_limit_is_ten_seconds(home, scratch):
    with dead_mount(scratch / "dead") as dead:
        home.write_job("job", command="true", secrets={"KEY": f"{dead}/key"})
        home.start()
        reason = home.result(home.enqueue("job"))["reason"]
    assert reason == f"cannot start: secret {dead}/key did not answer within 10s"


def test_a_users_own_mount_is_tried_as_that_user(home, scratch):
    with dead_mount(scratch / "dead", owner=(NOBODY, NOBODY)) as dead:
        home.write_job("job", command="true", user="nobody", workdir=str(dead), timeout="0.5s")
        home.start()
        reason = home.result(home.enqueue("job"))["reason"]
    assert reason == f"cannot start: workdir {dead} did not answer within 0.5s"


def test_a_dead_folder_late_in_path_is_no_obstacle(home, scratch):
    with dead_mount(scratch / "dead") as dead:
        home.write_job("job", command="cd /; date", env={"PATH": f"/usr/bin:/bin:{dead}"})
        home.start()
        assert home.result(home.enqueue("job"))["state"] == "succeeded"


@pytest.mark.slow
@pytest.mark.parametrize("database", ["passwd", "group"])
def test_a_dead_lookup_stops_no_job_of_the_daemons_own_user(home, scratch, database):
    write_healthy_jobs(home)
    home.write_job("other-user", command="true", schedule="every 1s", user="nobody", timeout="1s")
    with dead_lookups(scratch, database):
        for count in (1, 2):
            home.start()
            run = home.wait_for("other-user", "failed", count=count)[-1]
            assert (
                run.reason == 'cannot start: the lookup of user "nobody" did not answer within 1s'
            )
            see_more_runs(home, "plain")
            home.stop()


@pytest.mark.slow
def test_a_lookup_for_enqueue_users_holds_up_only_that_enqueue(home, scratch):
    write_healthy_jobs(home)
    home.write_job("open", command="true", enqueue_users=["someone"])
    with dead_lookups(scratch, "passwd"):
        home.start()
        with as_user(NOBODY):
            client = sockets.connect(home.instance.socket, 60)
        with client, client.makefile("rb") as replies:
            client.sendall(b'{"op": "enqueue", "job": "open", "items": [null]}\n')
            see_more_runs(home, "plain")
            assert json.loads(replies.readline())["code"] == "unavailable"


def test_enqueue_users_that_only_the_c_library_knows(home, scratch):
    # It skips the blank, so it knows a user that schedd does not find in the file.
    (scratch / "passwd").write_text("root:x:0:0::/root:/bin/sh\n far:x:64001:64001::/:/bin/sh\n")
    home.write_job("open", command="true", enqueue_users=["unknown", "far"])
    with replaced("/etc/passwd", scratch / "passwd"):
        home.start()
        with as_user(64001):
            assert home.result(home.enqueue("open"))["state"] == "succeeded"
        with as_user(64002), pytest.raises(ScheddError, match="Permission denied"):
            home.enqueue("open")


@pytest.mark.slow
@pytest.mark.parametrize("worker", ["command", "fresh", "warm"])
def test_a_process_that_outlasts_kill_does_not_keep_its_run_going(home, scratch, worker):
    with dead_mount(scratch / "dead", unkillable=True) as dead:
        (scratch / "app.py").write_text(f"def main(): open('{dead}/file')")
        keys = {"entrypoint": "app:main", "worker": worker, "workdir": str(scratch)}
        keys = {"command": ["cat", f"{dead}/file"]} if worker == "command" else keys
        home.write_job("job", timeout="1s", kill_after="0.1s", **keys)
        home.start()
        for _ in range(2):
            assert home.result(home.enqueue("job"))["state"] == "timed_out"
    assert not (home.instance.runners / "errors.log").read_text()


@pytest.mark.slow
def test_a_mount_that_dies_just_before_the_start_holds_up_that_job_alone(home, scratch):
    (source := scratch / "source").mkdir()
    (source / "work").mkdir()
    for name, text in {"tool": "#!/bin/sh\n", "bare": "true\n", "sh": "#!/bin/sh\n"}.items():
        (source / name).write_text(text)
        (source / name).chmod(0o755)
    (source / "python").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    (source / "python").chmod(0o755)
    mirror = Mirror(source)
    mirror.admits = lambda pid: b"helper_process" in Path(f"/proc/{pid}/cmdline").read_bytes()
    with dead_mount(scratch / "dead", mirror=mirror) as dead:
        search, python = {"env": {"PATH": f"{dead}:/usr/bin:/bin"}}, {"entrypoint": "os:getpid"}
        hanging = {
            "later-word": {"command": f"true && cat {dead}/tool"},
            "redirection": {"command": f"true <{dead}/tool"},
            "word": {"command": f"{dead}/tool"},
            "list": {"command": [f"{dead}/tool"]},
            "bare": {"command": [f"{dead}/bare"]},
            "shell": {"command": "true", "shell": f"{dead}/sh"},
            "path": {"command": ["date"], **search},
            "shell-in-path": {"command": "date", "shell": "sh", **search},
            "only-if": {"command": "true", "only_if": [f"{dead}/tool"]},
            "workdir": {"command": "true", "workdir": f"{dead}/work"},
            "user": {"command": ["true"], "workdir": f"{dead}/work", "user": "nobody"},
            "sandbox": {"command": "true", "workdir": str(dead), "sandbox": True},
        }
        for worker in ("fresh", "warm", "forked"):
            hanging[f"{worker}-python"] = {**python, "worker": worker, "python": f"{dead}/python"}
            hanging[f"{worker}-workdir"] = {**python, "worker": worker, "workdir": str(dead)}
        for name, keys in hanging.items():
            home.write_job(name, timeout="2s", kill_after="0.1s", **keys)
        write_healthy_jobs(home)
        home.start()
        runs = {name: home.enqueue(name) for name in hanging}
        for name, run in runs.items():  # in the kernel, a helper may wait behind a job that hangs
            reason = home.result(run)["reason"]
            assert "at its timeout of 2s" in reason or "not answer within 2s" in reason, name
        see_more_runs(home, "plain", "other-user")


@pytest.mark.slow
@pytest.mark.parametrize("link", ["jobs.d", "jobs.d/a", "jobs.d/a/b.toml", "schedd.toml", "names"])
def test_the_daemon_itself_never_touches_a_mount_with_job_files(home, scratch, link):
    home.write_job("clock", command="true", schedule="every 1s")
    home.write_settings(max_running=5)
    (home.instance.jobs / "a").mkdir()
    (home.instance.jobs / "a/_defaults.toml").touch()
    (home.path / "names").write_text("p\n")
    text = f'instances = "{home.path}/names"\ncommand = "true"\n'
    (home.instance.jobs / "a/b.toml").write_text(text)
    (source := scratch / "source").mkdir()
    (home.path / link).rename(source / "it")
    with dead_mount(scratch / "dead", mirror=(mirror := Mirror(source))) as dead:
        (home.path / link).symlink_to(dead / "it")
        home.start()
        home.stop()  # the first start of all has no settings but those in the file
        mirror.callers.clear()
        home.start()
        assert home.result(home.ask("trigger", job="a/b@p"))["state"] == "succeeded"
        with pytest.raises(ScheddError, match="no job"):
            home.ask("trigger", job="a/b@q")
        assert not home.ask("reload")["broken"]
        mirror.admits = lambda pid: False
        assert "dead does not answer" in str(home.ask("reload"))
        home.wait_for("clock", "succeeded", count=len(home.runs("clock", "succeeded")) + 1)
        assert mirror.callers and home.daemon.pid not in mirror.callers


@pytest.mark.slow
def test_a_mount_that_answers_all_but_reads_is_given_up(home, scratch):
    home.write_job("a", command="true")
    home.start()
    home.stop()
    (source := scratch / "source").mkdir()
    (home.instance.jobs / "a.toml").rename(source / "a.toml")
    (mirror := Mirror(source)).unanswered += (15,)
    with dead_mount(scratch / "dead", mirror=mirror) as dead:
        (home.instance.jobs / "a.toml").symlink_to(dead / "a.toml")
        home.start()
        assert "dead does not answer" in home.ask("reload")["broken"]["a"]
        assert home.result(home.ask("trigger", job="a"))["state"] == "succeeded"


def test_changes_on_another_mount_are_noticed(home, scratch):
    home.write_job("a", command="true")
    home.instance.jobs.rename(scratch / "jobs")
    home.instance.jobs.symlink_to(f"/proc/self/root{scratch}/jobs")
    home.start()
    home.write_job("new", command="true")
    assert home.result(home.ask("trigger", job="new"))["state"] == "succeeded"
    home.write_job("new", command="false")
    assert home.result(home.ask("trigger", job="new"))["state"] == "failed"
    (scratch / "linked.toml").write_text('command = "true"')
    (scratch / "jobs/linked.toml").symlink_to(scratch / "linked.toml")
    until(lambda: "linked" in in_force(home))
    (scratch / "linked.toml").write_text('command = "false"')
    (scratch / "jobs/a.toml").unlink()
    until(lambda: in_force(home) == {"new": "false", "linked": "false"})
    assert helpers_of(home)


def test_run_once_gives_up_too(home, scratch):
    with dead_mount(scratch / "dead", unkillable=True) as dead:
        home.write_job("job", entrypoint="a:b", python=f"{dead}/venv", timeout="0.5s")
        error = home.run("run-once", "job", status=1, timeout=30).stderr
    assert f"python {dead}/venv did not answer within 0.5s" in error


def test_files_on_another_mount_are_read_through_a_helper(home, scratch):
    (scratch / "env").write_text("A=plain\n")
    (scratch / "key").write_text("hidden\n")
    there = f"/proc/self/root{scratch}"  # /proc is a mount that schedd does not rely on
    home.write_job(
        "job",
        command='echo "$A $KEY" >>out',
        schedule="every 1s",
        env_file=f"{there}/env",
        secrets={"KEY": f"{there}/key"},
        workdir=there,
    )
    home.start()
    assert until(lambda: lines_of(scratch / "out"))[0] == "plain hidden"
    assert helpers_of(home)


def test_a_plain_job_needs_no_helper(home, scratch):
    (scratch / "env").write_text("A=plain\n")
    home.write_job("job", command="true", env_file=f"{scratch}/env")
    home.start()
    assert home.result(home.enqueue("job"))["state"] == "succeeded"
    assert not helpers_of(home)
