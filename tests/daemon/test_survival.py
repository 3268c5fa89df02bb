"""Running jobs outlive the daemon, and cannot hurt each other."""

import os
import signal
import time
from datetime import datetime

import pytest

from schedd.runner.logread import read_log
from tests.support import is_alive, lines_of, only_at, until, usage

pytestmark = pytest.mark.slow

STOPS = pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stop", "kill"])


def output(home, job):
    log = home.instance.job_log(job)
    return [line.text for line in read_log(log) if line.stream in ("out", "err")]


def pid_in(path):
    return int(until(lambda: lines_of(path))[0])


@STOPS
def test_output_exit_code_and_overlap_protection(home, how):
    starts = home.path / "starts"
    script = f"""echo x >>{starts}; echo before; {home.held_until("down")}; echo during >&2
        {home.held_until("up")}; echo after; exit 7"""
    home.write_job("a", command=script, schedule="every 1s", catch_up="none")
    home.start()
    [first] = home.wait_for("a", "running")
    home.write_job("a", command=f"echo y >>{starts}", schedule="every 1s", catch_up="none")
    home.ask("reload")
    home.stop(how)
    (home.path / "down").touch()
    until(lambda: output(home, "a") == ["before", "during"])
    home.start()
    restarted = time.time()
    until(lambda: any(run.last_slot > restarted for run in home.runs("a", "skipped")))
    assert f"run {first.id} " in home.runs("a", "skipped")[-1].reason
    assert lines_of(starts) == ["x"]
    (home.path / "up").touch()
    assert home.result(first.id)["exit_code"] == 7
    assert output(home, "a") == ["before", "during", "after"]
    home.wait_for("a", "succeeded")
    until(lambda: len(home.runner_pids()) == 1, "the old runner to leave")


@STOPS
def test_timeouts_and_results_while_no_daemon_runs(home, how):
    child = home.path / "child"
    hang = f"setsid sleep 1000 & echo $! >{child}; wait"
    home.write_job("hangs", command=hang, timeout="2s")
    home.write_job("ends", command=f"{home.held_until('go')}; exit 3")
    home.write_job("tick", command=f"echo $SCHEDD_SLOT >>{home.path}/ticks", schedule="every 1s")
    home.start()
    runs = home.enqueue("ends"), home.enqueue("hangs")
    pid = pid_in(child)
    time.sleep((0.9 - time.time()) % 1)  # with the next slot armed
    home.stop(how)
    down = time.time()
    (home.path / "go").touch()
    until(lambda: not is_alive(pid) and not home.runner_pids(), "all to end")
    slots = map(datetime.fromisoformat, lines_of(home.path / "ticks"))
    assert all(slot.timestamp() < down for slot in slots)
    up = time.time()
    home.start()
    ends, hangs = map(home.result, runs)
    assert (ends["exit_code"], hangs["state"]) == (3, "timed_out")
    assert down < ends["finished"] < up


def test_a_job_can_be_cancelled_after_its_file_and_its_daemon_have_gone(home):
    path = home.write_job("a", command=f"echo $$ >{home.path}/pid; exec sleep 1000")
    home.start()
    run = home.enqueue("a")
    pid = pid_in(home.path / "pid")
    home.stop(signal.SIGKILL)
    path.unlink()
    home.start()
    assert home.ask("cancel", job="a")["running"] == [run]
    assert home.result(run)["state"] == "cancelled"
    assert not is_alive(pid)


@pytest.mark.parametrize("restart", [False, True], ids=["same daemon", "next daemon"])
def test_orphans_of_a_killed_runner_keep_their_place_and_their_timeout(home, restart):
    def job(name, **keys):
        command = f"echo $$ >>{home.path}/{name}; {home.held_until(f'{name}.go')}"
        home.write_job(name, command=command, **keys)

    job("ends")
    job("hangs", timeout="3s")
    job("unwanted")
    home.start()
    runs = {name: home.ask("trigger", job=name) for name in ("ends", "unwanted", "hangs")}
    pids = {name: pid_in(home.path / name) for name in runs}
    if restart:
        home.stop()
    os.kill(usage(pids["ends"], "PPid"), signal.SIGKILL)
    if restart:
        home.start()
    second = home.ask("trigger", job="ends")
    home.ask("cancel", run=runs["unwanted"])
    assert home.result(runs["unwanted"])["state"] == "cancelled"
    assert home.result(runs["hangs"])["state"] in ("lost", "timed_out")
    assert not is_alive(pids["hangs"]) and not is_alive(pids["unwanted"])
    assert [run.state for run in home.runs("ends")] == ["running", "ready"]
    (home.path / "ends.go").touch()
    assert home.result(second)["state"] == "succeeded"
    assert home.result(runs["ends"])["state"] == "lost"
    until(lambda: len(list(home.instance.runners.glob("*.journal"))) == 1)


def test_a_frozen_runner_doubles_no_slot(home):
    starts = home.path / "starts"
    home.write_job("a", command=f"echo $SCHEDD_SLOT >>{starts}", schedule="every 1s")
    home.start()
    home.wait_for("a", "succeeded")
    [runner] = home.runner_pids()
    os.kill(runner, signal.SIGSTOP)
    home.wait_for("a", "claimed")
    home.stop()
    home.start()
    os.kill(runner, signal.SIGCONT)
    home.wait_for("a", "succeeded", count=len(home.runs("a", "succeeded")) + 2)
    assert len(set(lines_of(starts))) == len(lines_of(starts))


def test_a_flood_leaves_other_jobs_running_and_memory_flat(home):
    home.write_job("lines", command="yes", log_max_size="1MB", log_keep=1)
    home.write_job("bytes", command="cat /dev/urandom", log_max_size="1MB", log_keep=1)
    home.write_job("tick", command="echo tick", schedule="every 1s", overlap="allow")
    home.start()
    home.wait_for("tick", "succeeded")
    pids = home.daemon.pid, *home.runner_pids()
    before = sum(usage(pid, "VmRSS") for pid in pids)
    floods = home.enqueue("lines"), home.enqueue("bytes")
    home.wait_for("tick", "succeeded", count=len(home.runs("tick")) + 2)
    assert sum(usage(pid, "VmRSS") for pid in pids) - before < 30_000
    for run in floods:
        home.ask("cancel", run=run)
        assert home.result(run)["state"] == "cancelled"
    assert not home.runs("tick", "missed", "skipped", "failed")


def test_a_reaped_stray_does_not_lend_its_status_and_percent_is_literal(home):
    strays = "for i in 1 2 3 4 5; do (sh -c 'sleep 0.05; exit 9' &); done"
    home.write_job("a", command=f"{strays}; sleep 0.1; date -u -d @3720 +%H:%M; exit 4")
    home.start()
    assert home.result(home.enqueue("a"))["exit_code"] == 4
    assert output(home, "a") == ["01:02"]


def test_reloads_and_restarts_in_a_jitter_delay_leave_one_run(home):
    starts = home.path / "starts"
    home.start()
    slot = int(time.time()) + 3
    keys = {"schedule": only_at(slot), "timezone": "UTC", "jitter": "3s"}
    home.write_job("a", command=f"echo x >>{starts}", **keys)
    time.sleep(max(0, slot - time.time()))
    edits = 0
    while not starts.exists():
        edits += 1
        home.write_job("a", command=f"echo x >>{starts}", description=str(edits), **keys)
        home.ask("reload")
        if edits == 2:
            home.stop()
            home.start()
        time.sleep(0.05)
    home.wait_for("a")
    assert [(run.slot, run.state) for run in home.runs("a")] == [(slot, "succeeded")]
    assert lines_of(starts) == ["x"]


def test_a_new_job_waits_for_its_first_slot_and_reboot_means_once(home):
    home.write_job("minutely", command="true", schedule="* * * * *")
    home.write_job("boot", command="true", schedule="@reboot")
    began = time.time()
    home.start()
    home.wait_for("boot")
    home.stop(signal.SIGKILL)
    home.start()
    home.stop()
    assert [run.trigger for run in home.runs("boot")] == ["boot"]
    assert all(run.slot > began for run in home.runs("minutely"))
