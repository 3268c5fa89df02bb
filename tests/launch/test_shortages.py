"""While the host lacks descriptors or processes, runs wait."""

import errno
import os
import resource
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import pytest

from tests.daemon.helpers import heard_for
from tests.support import until


def limit_descriptors(count):
    return partial(resource.setrlimit, resource.RLIMIT_NOFILE, (count, count))


@contextmanager
def no_free_descriptors(pid):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    yield
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (limits[1], limits[1]))


def faults(home):
    return [event["event"] for event in home.events() if event["level"] == "error"]


@pytest.mark.parametrize(
    ("limit", "count"), [(128, 50), pytest.param(1024, 450, marks=pytest.mark.slow)]
)
def test_more_runs_at_once_than_the_descriptors_allow(home, limit, count):
    os.mkfifo(gate := home.path / "gate")
    home.write_job("job", command=f"echo begun; read _ <{gate}", concurrency=count)
    with open(gate, "r+b", buffering=0) as writer:
        home.start(preexec_fn=limit_descriptors(limit))
        home.ask("enqueue", job="job", items=[None] * count)
        assert "runs are waiting" in until(lambda: faults(home))[0]
        writer.write(b"\n" * count)
        runs = home.wait_for("job", count=count)
    assert {(run.state, run.attempt) for run in runs} == {("succeeded", 1)}
    assert home.instance.job_log("job").read_text().count(" out begun\n") == count
    until(lambda: home.events("fault is over"))


def test_one_job_with_many_waiting_runs_takes_turns_with_the_others(home):
    os.mkfifo(gate := home.path / "gate")
    home.write_job("many", command=f"read _ <{gate}", concurrency=80)
    home.write_job("other", command="true")
    with open(gate, "r+b", buffering=0) as writer:
        home.start(preexec_fn=limit_descriptors(128))
        home.ask("enqueue", job="many", items=[None] * 80)
        until(lambda: faults(home))
        home.run("trigger", "other")
        until(lambda: home.runs("other", "claimed"))
        writer.write(b"\n" * 5)
        assert home.wait_for("other")[0].state == "succeeded"
        writer.write(b"\n" * 75)
        home.wait_for("many", count=80)


def test_a_run_that_waits_can_be_cancelled(home):
    home.write_job("job", command="sleep 600", concurrency=50)
    home.start(preexec_fn=limit_descriptors(128))
    home.ask("enqueue", job="job", items=[None] * 50)
    until(lambda: faults(home))
    home.run("cancel", "job")
    assert {run.state for run in home.wait_for("job", count=50)} == {"cancelled"}


@pytest.mark.slow
def test_idle_workers_give_way(home):
    (home.path / "app.py").write_text("def main(): pass")
    home.write_job("plain", command="true")
    for number in range(20):
        home.write_job(
            f"warm{number}", entrypoint="app:main", worker="warm", workdir=str(home.path)
        )
    home.start(preexec_fn=limit_descriptors(110))
    for name in [*(f"warm{number}" for number in range(20)), "plain"]:
        assert home.result(home.enqueue(name))["state"] == "succeeded"


FORK_FAILS_ONCE = """
import os, schedd.cli
from schedd.runner import foreground
run_here, fork = foreground.run_here, os.fork

def fail():
    os.fork = fork
    print("the fork failed")
    raise OSError({code}, os.strerror({code}))

def run_with_a_failing_fork(*arguments):
    os.fork = fail
    return run_here(*arguments)

foreground.run_here = run_with_a_failing_fork
schedd.cli.main()
"""


@pytest.mark.parametrize("code", [errno.EAGAIN, errno.ENOMEM, errno.ENFILE])
def test_a_fork_that_fails_for_now_is_tried_again(home, code):
    # In a process of its own: another thread of the test's would take the job's SIGCHLD.
    home.write_job("job", command=["true"], nice=19)  # which only a fork can set
    command = [sys.executable, "-c", FORK_FAILS_ONCE.format(code=code), "run-once", "job"]
    assert subprocess.check_output(command, env=home.env, timeout=60) == b"the fork failed\n"


@pytest.mark.parametrize("keys", [{}, {"group": str(os.getegid())}], ids=["inline", "helper"])
def test_a_daemon_with_no_free_descriptor_starts_the_run_later(home, keys):
    (home.path / "env").write_text("A=1\n")
    home.write_job("job", command="true", env_file=str(home.path / "env"), **keys)
    home.start()
    run = home.enqueue("job", delay=1)
    with no_free_descriptors(home.daemon.pid):
        home.wait_for("job", "claimed", "failed", "succeeded")
    assert home.result(run)["state"] == "succeeded"


def test_a_file_that_cannot_be_opened_for_now_is_not_broken(home):
    home.start()
    with no_free_descriptors(home.daemon.pid):
        home.write_job("job", command="true", schedule="0 3 * * *", timezone="Asia/Tokyo")
        home.write_settings(max_running=3)
        assert "broken" not in "".join(heard_for(home, 0.5))
        assert not home.definitions()
    assert until(home.definitions)["job"].error is None
    assert not faults(home)
