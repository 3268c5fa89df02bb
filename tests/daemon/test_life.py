"""Starting, idling and stopping, and what systemd and the log are told."""

import fcntl
import json
import os
import signal
import socket
import stat
import subprocess
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import pytest

from schedd.errors import DaemonDown
from tests.daemon.helpers import NOBODY, heard_for
from tests.support import SCHEDD, lines_of, new_home, until, usage


def test_ready_means_loaded_and_answering(home):
    for number in range(1000):
        home.write_job(f"job{number}", command="true", schedule="@yearly")
    home.start()
    assert len(home.definitions()) == 1000
    assert home.ask("status")["ready"]


def test_what_systemd_hears(home):
    home.write_job("slow", command=home.held_until("go"))
    home.start()
    home.write_job("отчёт-日報", comand="true")
    assert home.told("STATUS=") == "STATUS=2 jobs; broken: отчёт-日報.toml"
    home.daemon.send_signal(signal.SIGHUP)
    assert "\nMONOTONIC_USEC=" in home.told("RELOADING=1")
    home.told("READY=1")
    home.ask("reload")
    home.told("RELOADING=1")
    home.told("READY=1")
    home.enqueue("slow")
    home.wait_for("slow", "running")
    home.stop(signal.SIGINT)
    assert heard_for(home, 0.1) == ["STOPPING=1", "STATUS=stopped; still running: slow"]
    assert not home.instance.socket.exists()


def test_the_watchdog_is_fed_only_by_the_process_that_it_watches(home):
    as_watched = ["sh", "-c", 'WATCHDOG_PID=$$ exec "$@"', "sh", *SCHEDD]
    home.start(as_watched, env={"WATCHDOG_USEC": "100000"})
    for _ in range(3):
        home.told("WATCHDOG=1")
    home.stop()
    home.start(env={"WATCHDOG_USEC": "100000", "WATCHDOG_PID": str(os.getpid())})
    assert heard_for(home, 0.3) == []


def test_an_unread_socket_holds_nothing_up_and_ready_is_not_lost(home):
    address = str(home.path / "notify")
    home.systemd = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    home.systemd.bind(address)
    home.systemd.settimeout(0.1)
    for _ in range(20):  # a sender's own buffer may fill before the queue does
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as other, suppress(BlockingIOError):
            while True:
                other.sendto(b"X=1", socket.MSG_DONTWAIT, address)
    home.write_job("a", command="true", schedule="every 1s")
    env = home.env | {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "100000"}
    home.daemon = subprocess.Popen([*SCHEDD, "daemon"], env=env)
    home.wait_for("a", "succeeded")
    home.told("READY=1")
    home.systemd.close()
    assert home.result(home.enqueue("a"))["state"] == "succeeded"
    home.stop()


def test_a_second_daemon_is_refused_and_harms_nothing(home):
    pid = home.start().pid
    refusal = home.run("daemon", status=1).stderr
    assert "already running" in refusal and str(home.path) in refusal
    assert home.ask("status")["pid"] == pid


def test_a_long_and_odd_home(scratch):
    with new_home(scratch / ("длинный 'путь' ?#%41 " * 4) / ("x" * 200)) as home:
        home.write_job("a", command="echo hello")
        home.start(env={"LC_ALL": "C"})
        assert home.result(home.enqueue("a"))["state"] == "succeeded"
        assert "hello" in home.instance.job_log("a").read_text()
        assert home.instance.socket.is_socket()


def test_state_and_logs_are_private_whatever_the_umask(home):
    home.write_job("a", command="echo hello", enqueue_users=[str(NOBODY)])
    home.instance.state.mkdir(mode=0o755)
    home.start(umask=0)
    home.result(home.enqueue("a"))
    until(home.events)
    folders = home.instance.state, home.instance.logs
    modes = {path: path.stat().st_mode for top in folders for path in (top, *top.rglob("*"))}
    open_to_others = {path: mode & 0o7 for path, mode in modes.items() if mode & 0o7}
    assert open_to_others == {home.instance.state: stat.S_IXOTH, home.instance.socket: 0o6}
    home.write_job("a", command="true")
    until(lambda: stat.S_IMODE(home.instance.state.stat().st_mode) == 0o700)


def test_idle_means_asleep(home):
    def switches():
        pids = home.daemon.pid, *home.runner_pids()
        threads = [path.name for pid in pids for path in Path(f"/proc/{pid}/task").iterdir()]
        return [usage(thread, "voluntary_ctxt_switches") for thread in threads]

    home.write_settings(max_running=5)
    home.write_job("far", command="true", schedule="at 2099-01-01 09:00")
    home.write_job("broken", comand="true")
    home.write_job("done", command="true")
    home.write_job("asleep", command=["sleep", "1000"], timeout="1h")
    home.start()
    home.result(home.enqueue("done"))
    home.enqueue("done", delay=86400 * 25)
    home.enqueue("asleep")
    home.wait_for("asleep", "running")
    time.sleep(1)
    before = switches()
    for _ in range(6):  # longer than any of its periods but the hourly one
        (home.path.parent / "unrelated").touch()
        time.sleep(1)
    assert switches() == before
    assert home.runs("far") == []


def test_the_log_is_json_and_rotates_and_can_be_deleted(home):
    log = home.instance.daemon_log
    log.parent.mkdir()
    log.write_text(json.dumps({"event": "old", "pad": "x" * 9_999_950}) + "\n")
    for age in range(1, 6):
        Path(f"{log}.{age}").write_text(str(age))
    home.write_job("ночь", entrypoint="fail:main", workdir=str(home.path))
    (home.path / "fail.py").write_text("def main(): raise OSError('\\x1b[2J\\n<0>forged')")
    home.start()
    home.result(home.ask("trigger", job="ночь"))
    until(lambda: any(event["level"] == "error" for event in home.events()))
    assert sorted(path.name for path in log.parent.glob("schedd.log.*"))[-1] == "schedd.log.5"
    assert (Path(f"{log}.1").stat().st_size > 9e6, Path(f"{log}.5").read_text()) == (True, "4")
    assert all(datetime.fromisoformat(event["timestamp"]).tzinfo for event in home.events())
    assert home.events("run started")[0]["job"] == "ночь"
    log.unlink()
    home.stop()
    assert home.events("stopped")
    assert "ночь" in home.stderr() and "\x1b" not in home.stderr()
    assert not any(line.startswith("<0>") for line in home.stderr().splitlines())


def test_lines_for_the_journal_carry_priorities(home):
    stderr = home.path / "daemon.err"
    stderr.touch()
    home.write_job("broken", comand="true", shedule="x")
    home.start(env={"JOURNAL_STREAM": f"{stderr.stat().st_dev}:{stderr.stat().st_ino}"})
    home.stop()
    assert [line[:9] for line in lines_of(stderr)] == ["<3>job fi", "<6>ready ", "<6>stoppe"]


def test_the_journal_takes_the_cause_of_a_failed_start_for_an_error(home):
    home.instance.state.mkdir(exist_ok=True)
    home.instance.database.write_text("This is no database. " * 100)
    with open(home.path / "daemon.err", "w") as stderr:
        status = os.fstat(stderr.fileno())
        env = home.env | {"JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino}"}
        assert subprocess.run([*SCHEDD, "daemon"], env=env, stderr=stderr).returncode == 1
    [line] = lines_of(home.path / "daemon.err")
    assert line.startswith("<3>Error: ") and "is damaged" in line


@pytest.mark.parametrize("is_closed", [False, True], ids=["unread", "closed"])
def test_a_useless_stderr_holds_up_neither_jobs_nor_the_stop(home, is_closed):
    def is_ready():
        with suppress(DaemonDown):
            return home.ask("status")["ready"]

    reading, writing = os.pipe()
    os.write(writing, bytes(fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ)))
    home.write_job("a", command="true")
    env = home.env | {"PYTHONUNBUFFERED": ""}
    home.daemon = subprocess.Popen([*SCHEDD, "daemon"], env=env, stderr=writing)
    os.close(writing)
    with open(reading, "rb") as pipe:
        if is_closed:
            pipe.close()
        until(is_ready)
        assert home.result(home.enqueue("a"))["state"] == "succeeded"
        home.stop()
