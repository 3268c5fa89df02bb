"""`log_to`, and what it does about a reader that is slow or absent."""

import os
import select
import socket
import subprocess
from contextlib import closing, suppress

import pytest

from schedd.runner import forwarding
from schedd.runner.logwrite import Logs
from schedd.runner.loop import Loop
from tests.runner.harness import make_spec
from tests.support import until


class Journal:
    """The runner's logs, and a socket in place of journald's."""

    def __init__(self, folder, loop):
        self.folder, self.loop, self.faults, self.entries = folder, loop, [], []
        self.logs = Logs(loop, self.faults.append)
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)

    def listen(self):
        self.socket.bind(forwarding.JOURNAL_SOCKET)

    def sink(self, job):
        return self.logs.sink(make_spec(self.folder, job, log_to=["journal"]))

    def turn(self):
        self.loop.soon(lambda: None)
        self.loop.turn()

    def read_until(self, message):
        def has_come():
            for _ in range(200):
                self.turn()
                with suppress(BlockingIOError):
                    while entry := self.socket.recv(100_000).decode():
                        self.entries.append(dict(it.split("=", 1) for it in entry.splitlines()))
            return message in self.messages()

        until(has_come, message)

    def messages(self, job=None):
        return [it["MESSAGE"] for it in self.entries if job in (None, it["SCHEDD_JOB"])]


@pytest.fixture
def journal(scratch, monkeypatch):
    monkeypatch.setattr(forwarding, "JOURNAL_SOCKET", str(scratch / "socket"))
    with closing(Loop()) as loop:
        made = Journal(scratch, loop)
        with made.socket:
            yield made


def test_output_cannot_forge_a_field_and_no_file_is_written(journal):
    journal.listen()
    journal.sink("sales/sync").write(7, "err", b"a\rPRIORITY=0\x00\nSCHEDD_JOB=other\n\nend\n")
    journal.read_until("end")
    assert journal.messages() == ["a\\rPRIORITY=0\\x00", "SCHEDD_JOB=other", "", "end"]
    assert journal.entries[-1] == {
        **dict.fromkeys(("SYSLOG_IDENTIFIER", "SCHEDD_JOB"), "sales/sync"),
        "PRIORITY": "6",
        "SCHEDD_RUN_ID": "7",
        "SCHEDD_STREAM": "err",
        "MESSAGE": "end",
    }
    assert not (journal.folder / "logs").exists()


def test_lines_wait_for_an_absent_journal_and_the_fault_is_shown_meanwhile(journal):
    journal.sink("job").write(1, "out", b"one\ntwo\n")
    journal.turn()
    assert "cannot write to the journal" in journal.faults[-1]
    journal.listen()
    journal.read_until("two")
    assert (journal.messages(), journal.faults[-1]) == (["one", "two"], None)


def test_a_flood_loses_only_its_own_oldest_lines_and_says_how_many(journal, monkeypatch):
    monkeypatch.setattr(forwarding, "MOST_WAITING", 20_000)
    journal.listen()
    flood, quiet = journal.sink("flood"), journal.sink("quiet")
    for number in range(2000):
        flood.write(1, "out", b"%d\n" % number)
    quiet.write(2, "out", b"mine\n")
    assert "does not keep up" in journal.faults[-1]
    journal.read_until("1999")
    notice, *kept = journal.messages("flood")
    assert notice.startswith(f"up to {2000 - len(kept)} lines were lost")
    assert kept == [*map(str, range(2000 - len(kept), 2000))]
    assert journal.messages().index("mine") == 1
    assert journal.faults[-1] is None


@pytest.mark.slow
def test_an_unread_stdout_holds_up_no_job_and_gets_every_line_after_a_restart(home):
    (home.path / "key").write_text("hunter2hunter2")
    script = f"seq 50000; printf '%09000d\\n' 0; {home.held_until('go')}; echo $KEY"
    secrets = {"KEY": str(home.path / "key")}
    home.write_job("loud", command=script, log_to=["stdout", "file"], secrets=secrets)
    home.write_job("other", command="echo other")
    daemon = home.start(stdout=subprocess.PIPE)
    home.run("trigger", "loud")
    until(lambda: home.run("logs", "loud", "--grep", "^50000$").stdout)
    home.run("trigger", "other", "--wait")
    home.stop()
    with daemon.stdout:
        first = [daemon.stdout.readline() for _ in range(50_001)]
        home.start()
        (home.path / "go").touch()
        lines = b"".join([*first, daemon.stdout.read()]).decode().splitlines()
    logged = home.run("logs", "loud").stdout.splitlines()
    assert lines == [f"loud {line}" for line in logged]
    assert lines[-2].endswith(" out ***")


@pytest.mark.slow
def test_a_job_that_outlives_the_daemon_does_not_hold_its_stdout_for_nothing(home):
    home.write_job("job", command=home.held_until("never"))
    daemon = home.start(stdout=subprocess.PIPE)
    home.run("trigger", "job")
    home.wait_for("job", "running")
    home.stop()
    with daemon.stdout:
        assert select.select([daemon.stdout], [], [], 60)[0]
        assert os.read(daemon.stdout.fileno(), 100) == b""
    assert home.runner_pids()
