"""Arming and disarming, and what is left when a daemon or a runner dies."""

import os
import random
import select
import signal
import socket
import time

import pytest

from schedd.runner.journal import forget_runner, journal_path, read_journal, runner_ids
from schedd.runner.link import RunnerLink
from schedd.runner.protocol import VERSION, Snapshot
from schedd.system import processes, sockets
from schedd.system.files import signature
from schedd.system.timer import WallTimer
from tests.runner.harness import Driver
from tests.support import is_alive, until

WAIT = "until [ -e go ]; do sleep 0.02; done"
KINDS = [
    {"script": "touch ran"},
    {"argv": ["touch", "ran"], "is_loadable": True},
    {"argv": ["touch", "ran"]},
    {"entrypoint": "app:main"},
    {"entrypoint": "app:main", "warm": "digest"},
]


@pytest.fixture(params=KINDS, ids=["shell", "list", "forked list", "fresh", "warm"])
def toucher(request, runner):
    (runner.path / "app.py").write_text("def main(): open('ran', 'w').close()")
    return request.param


def arm(runner, keys, lead=1000):
    run = runner.launch(**keys, at=time.time() + lead)
    return run, until(runner.children)[0]


@pytest.mark.parametrize(
    ("order", "outcome"), [(("disarm", [1]), "unstarted"), (("stop", [[1], "why"]), "stopped")]
)
def test_called_off(runner, toucher, order, outcome):
    run, _ = arm(runner, toucher)
    runner.send(*order)
    assert runner.result(run)[1:3] == (outcome, None)
    runner.link.close()
    until(lambda: not runner.is_alive())
    assert not (runner.path / "ran").exists() and runner.log() == []


def test_a_disarm_that_has_arrived_wins_however_late_it_is_read(runner):
    run, _ = arm(runner, KINDS[0], lead=2)
    os.kill(runner.pid, signal.SIGSTOP)
    runner.send("disarm", [run])
    time.sleep(2)
    os.kill(runner.pid, signal.SIGCONT)
    assert runner.result(run).outcome == "unstarted"


def test_far_too_late(runner):
    assert runner.run(script="true", at=time.time() - 11).outcome == "unstarted"
    assert runner.run(script="true", at=time.time() - 1).outcome == "succeeded"


def test_file_signatures(runner):
    secret = runner.path / "secret"
    secret.write_text("old")
    keys = {"script": "true", "file_signatures": {str(secret): signature(secret)}}
    assert runner.run(**keys).outcome == "succeeded"
    run, _ = arm(runner, keys, lead=2)
    secret.write_text("newer")
    assert runner.result(run).outcome == "unstarted"


def test_a_process_killed_at_its_gate_is_replaced(runner, toucher):
    run, pid = arm(runner, toucher, lead=1.5)
    os.kill(pid, signal.SIGKILL)
    assert runner.result(run).outcome == "succeeded" and (runner.path / "ran").exists()


def test_a_shell_hook_does_not_run_before_the_slot(runner):
    (runner.path / "hook").write_text("date +%s.%N")
    at = time.time() + 0.5
    env = {"BASH_ENV": f"{runner.path}/hook"}
    result = runner.run(script="true", shell=["/bin/bash"], env=env, at=at)
    assert float(runner.output(result.run)) >= at


def test_a_syntax_error_waits_for_the_slot(runner):
    at = time.time() + 0.3
    result = runner.run(script="if then", at=at)
    assert result.exit_code == 2 and result.started >= at


@pytest.mark.parametrize("spread", [0, 0.3])
def test_many_gates(runner, spread):
    dice, at = random.Random(1), time.time() + 1
    slots = {}
    for keys in [{"script": "date +%s.%N"}, {"argv": ["date", "+%s.%N"]}] * 150:
        slot = at + dice.random() * spread
        slots[runner.launch(**keys, at=slot)] = slot
    assert {runner.result(run).outcome for run in slots} == {"succeeded"}
    times = [(line.run, float(line.text)) for line in runner.log() if line.stream == "out"]
    assert len(times) == len(slots) and all(began >= slots[run] for run, began in times)
    until(lambda: len(os.listdir(f"/proc/{runner.pid}/fd")) < 15 and not runner.children())


def test_idle_means_asleep(runner):
    def switches():
        with open(f"/proc/{runner.pid}/status") as file:
            return [line for line in file if "ctxt_switches" in line]

    def sleeps_for_a_second():
        before = switches()
        time.sleep(1)
        return switches() == before

    runner.run(script="printf x", timeout=60)
    runner.start(runner.launch(script="sleep 999"))
    until(sleeps_for_a_second)


def test_jobs_outlive_the_daemon(runner):
    done = runner.run(script="exit 2")
    stored = runner.run(script="true")
    runner.send("stored", [stored.run])
    running = runner.start(runner.launch(script=f"{WAIT}; echo still; exit 7", lock="db"))
    armed = runner.launch(script="touch ran", at=time.time() + 1000)
    until(lambda: len(runner.children()) == 2)

    snapshot = runner.reconnect()
    [live] = snapshot.live
    assert (live.start.run, *live.start[2:], *live[1:]) == (running.run, *running[2:], "job", "db")
    assert snapshot.ended[0] == done and snapshot.ended[1][:2] == (armed, "unstarted")
    assert len(snapshot.ended) == 2 and snapshot == runner.journal()
    assert runner.old_link.receive() is None
    assert runner.run(script="touch ran").outcome == "unstarted"

    runner.link.close()
    (runner.path / "go").touch()
    until(lambda: not runner.is_alive())
    assert runner.journal().ended[-1].exit_code == 7 and runner.output(running.run) == "still\n"
    assert RunnerLink.adopt(runner.folder, runner.link.id) is None
    assert not (runner.path / "ran").exists()
    assert runner_ids(runner.folder) == [runner.link.id]
    forget_runner(runner.folder, runner.link.id)
    assert runner_ids(runner.folder) == []
    assert runner.journal() == Snapshot(VERSION, [], [], False)


def test_a_killed_runner_leaves_shut_gates_shut(runner, toucher):
    _, pid = arm(runner, toucher)
    os.kill(runner.pid, signal.SIGKILL)
    until(lambda: not is_alive(pid))
    assert not (runner.path / "ran").exists()
    assert runner.journal() == Snapshot(VERSION, [], [], True)
    until(lambda: runner.link.receive() is None)


def test_a_killed_runners_orphans_can_be_found_and_ended(runner):
    run = runner.launch(script="(setsid sh -c 'echo $$ >p; mv p pid; exec sleep 999' &); sleep 999")
    until((runner.path / "pid").exists)
    os.kill(runner.pid, signal.SIGKILL)
    [live] = runner.journal().live
    identity = live.start.pid, live.start.pid_start
    assert live.start.run == run and processes.is_alive(*identity)
    assert not processes.is_alive(identity[0], identity[1] + 1)
    processes.stop_tree(*identity, signal.SIGKILL)
    until(lambda: not processes.is_alive(*identity))
    until(lambda: not is_alive(int((runner.path / "pid").read_text())))


def test_a_journal_torn_anywhere_or_from_another_boot(runner):
    runner.run(script="true")
    with open(journal_path(runner.folder, runner.link.id), "rb") as file:
        whole = file.read()
    copy = runner.path / "copy.journal"
    seen = []
    for length in range(len(whole) + 1):
        copy.write_bytes(whole[:length] + b"\0" * (length % 2))
        snapshot = read_journal(runner.path, "copy")
        seen.append((len(snapshot.ended), len(snapshot.live), snapshot.complete))
    assert set(seen) == {(0, 0, False), (0, 0, True), (0, 1, True), (1, 0, True)}
    copy.write_bytes(whole.replace(processes.boot_id().encode(), b"other"))
    assert not read_journal(runner.path, "copy").complete


def test_a_garbled_connection_costs_no_job(runner):
    run = runner.start(runner.launch(script=WAIT)).run
    runner.link.socket.send(b"nonsense\n")
    until(lambda: runner.link.receive() is None)
    assert [live.start.run for live in runner.reconnect().live] == [run]


def test_a_long_folder_and_a_clean_start(scratch, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", str(scratch / "notify"))
    folder = scratch / ("é $x' " * 25)
    folder.mkdir()
    runner = Driver(folder)
    runner.find_pid()
    try:
        assert runner.run(script="true").outcome == "succeeded"
        assert runner.folder.stat().st_mode & 0o777 == 0o700
        with open(f"/proc/{runner.pid}/environ", "rb") as file:
            assert b"NOTIFY_SOCKET" not in file.read()
    finally:
        runner.close()


def test_peer_uid():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        assert sockets.peer_uid(ours) == os.geteuid()


def test_wall_timer():
    timer, at = WallTimer(), time.time() + 0.05
    assert not select.select([timer], [], [], 0)[0]
    timer.set(at)
    assert select.select([timer], [], [], 30)[0] and time.time() >= at
    assert timer.read() is False and not select.select([timer], [], [], 0)[0]
    timer.close()


def test_a_step_is_seen_before_the_kernel_tells_of_it(monkeypatch):
    timer, true_time = WallTimer(), time.time
    assert not timer.read()
    monkeypatch.setattr(time, "time", lambda: true_time() + 3600)
    assert [timer.read(), timer.read()] == [True, False]
    timer.close()
