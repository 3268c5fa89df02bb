"""What a `run-once` holds, when it is killed or its Python lacks a system call."""

import os
import signal
import sys

import pytest

from tests.client.helpers import Gate, background
from tests.support import is_alive, until

WITHOUT_PIDFD = [
    sys.executable,
    "-c",
    "import os, schedd.cli; vars(os).pop('pidfd_open', None); schedd.cli.main()",
]


@pytest.fixture
def gate(home):
    gate = Gate(home)
    home.write_job("long", command=gate.command, lock="db")
    home.write_job("rival", command=f"touch {home.path}/rival", lock="db")
    home.write_job("free", command="true")
    return gate


def rival_waits(home):
    """Enqueue a run that needs the lock, and see a later run of another job overtake it."""
    run = home.enqueue("rival")
    assert home.result(home.enqueue("free"))["state"] == "succeeded"
    assert [run["state"] for run in home.json("history", "rival")] == ["waiting"]
    assert not (home.path / "rival").exists()
    return run


def test_a_daemon_without_pidfd_open_holds_and_releases_across_a_restart(home, gate):
    home.start(WITHOUT_PIDFD)
    with background(home, "run-once", "long"):
        gate.pid()
        home.stop()
        home.start(WITHOUT_PIDFD)
        run = rival_waits(home)
        gate.open()
        assert home.result(run)["state"] == "succeeded"


@pytest.mark.parametrize("daemon_first", [False, True])
def test_after_kill_9_the_capacity_is_held_for_as_long_as_the_job_lives(home, gate, daemon_first):
    if daemon_first:
        home.start()
    with background(home, "run-once", "long") as process:
        job = gate.pid()
        process.kill()
        process.wait()
    assert "a run-once of long" in home.run("run-once", "rival", status=1).stderr
    if not daemon_first:
        home.start()
    run = rival_waits(home)
    assert is_alive(job)
    gate.open()
    assert home.result(run)["state"] == "succeeded"
    assert list(home.instance.holds.iterdir()) == []


def test_killing_it_while_the_runner_is_stalled_leaves_the_daemon_running(home):
    home.write_job("tick", command="true", schedule="every 1s", timeout="1m")
    home.start()
    home.wait_for("tick", "succeeded")
    [runner] = until(lambda: len(pids := home.runner_pids()) == 1 and pids)
    os.kill(runner, signal.SIGSTOP)
    try:
        # An armed slot that the runner neither starts nor gives back keeps `run-once` waiting.
        home.wait_for("tick", "claimed")
        with background(home, "run-once", "tick") as process:
            until(lambda: is_connected(process.pid) or process.poll() is not None)
            home.ask("status")
            process.kill()
            process.wait()
        home.ask("status")
    finally:
        os.kill(runner, signal.SIGCONT)
    home.wait_for("tick", "succeeded", count=len(home.runs("tick", "succeeded")) + 2)
    home.stop()


def is_connected(pid):
    folder = f"/proc/{pid}/fd"
    try:
        return any(os.readlink(f"{folder}/{fd}").startswith("socket:") for fd in os.listdir(folder))
    except OSError:
        return False
