import json
import os
import pty
import sqlite3
import subprocess
import time
from contextlib import closing, suppress

import pytest

from tests.client.helpers import NOBODY, Gate, as_nobody, background
from tests.support import SCHEDD, need_root

pytestmark = pytest.mark.slow


def test_data_arrives_on_stdin_and_nowhere_else(home):
    seen = home.path / "seen"
    home.write_job("look", command=f"cat > {seen}.in; (env; cat /proc/$$/cmdline) > {seen}.rest")
    home.start()
    data = {"to": f"$(touch {home.path}/ran) `id` MARKER é"}
    done = home.run("enqueue", "look", "--data", json.dumps(data), "--wait")
    assert done.stdout == "1\n"
    assert json.loads(seen.with_suffix(".in").read_text()) == data
    assert "MARKER" not in seen.with_suffix(".rest").read_text()
    assert not (home.path / "ran").exists()


def test_wait_gives_the_result_or_the_failure(home, task):
    task("echo", data={"a": 1, "b": 1})
    home.write_job("bad", command="exit 7")
    home.start()
    lines = home.run("enqueue", "echo", "--data", '{"b": 2}', "--wait").stdout.splitlines()
    assert [json.loads(line) for line in lines] == [1, {"a": 1, "b": 2}]
    report = home.json("enqueue", "echo", "--data", "[5]", "--wait")
    assert (report["id"], report["state"], report["result"]) == (2, "succeeded", [5])
    assert "run 3 failed: exit status 7" in home.run("enqueue", "bad", "--wait", status=7).stderr


@pytest.mark.parametrize(("option", "name"), [("--key", "A key"), ("--id", "An id")])
def test_a_key_that_is_too_long_is_called_what_the_user_calls_it(home, option, name):
    home.write_job("job", command="true")
    error = home.run("enqueue", "job", option, "k" * 1001, status=1).stderr
    assert error == f"Error: {name} is UTF-8 text of 1 to 1,000 characters.\n"


def test_priority_then_age(home):
    order = home.path / "order"
    home.write_job("log", command=f"cat >> {order}")
    home.run("pause", "log")
    home.start()
    for number, priority in enumerate((0, -5, 9, 0)):
        home.run("enqueue", "log", "--data", number, "--priority", priority)
    home.run("resume", "log")
    home.wait_for("log", count=4)
    assert order.read_text().split() == ["2", "0", "3", "1"]


def test_delay_and_time(home):
    home.write_job("job", command="true")
    home.start()
    home.run("enqueue", "job", "--at", "2099-01-01T00:00:00Z")
    home.run("enqueue", "job", "--delay", "1s", "--wait")
    later, soon = home.runs("job")
    assert (later.state, later.due) == ("delayed", 4070908800)
    assert soon.started >= soon.created + 1


def test_an_id_adds_one_run_even_after_it_ended(home):
    home.write_job("job", command="true")
    home.start()
    assert home.json("enqueue", "job", "--id", "order-7") == {"id": 1, "added": True}
    home.wait_for("job")
    blocked = {"id": 1, "added": False, "state": "succeeded"}
    assert home.json("enqueue", "job", "--id", "order-7") == blocked
    assert "has this id (succeeded)" in home.run("enqueue", "job", "--id", "order-7").stderr
    assert len(home.runs("job")) == 1


def test_refusals_add_nothing(home):
    home.write_job("mail", command="true")
    (home.instance.jobs / "broken.toml").write_text("command = ")
    home.start()
    for arguments, status, words in (
        (["mail", "--data", "{to: 1}"], 1, "not valid JSON"),
        (["mail", "--data", ""], 1, "not valid JSON"),
        (["mail", "--data", "NaN"], 1, "not a finite number"),
        (["mail", "--data", "[" * 65 + "]" * 65], 1, "nested more than 64"),
        (["mial"], 1, 'Did you mean "mail"?'),
        (["broken"], 1, "broken.toml"),
        (["mail", "--priority", 2**31], 1, "A priority is a whole number from"),
        (["mail", "--delay", "soon"], 2, "expected a duration"),
        (["mail", "--at", "whenever"], 2, "is not a time"),
        (["mail", "--delay", "1s", "--at", "now"], 2, "not both"),
        (["mail", "--from", "-", "--id", "x"], 2, "for one run"),
    ):
        assert words in home.run("enqueue", *arguments, status=status, input="").stderr
    assert home.runs("mail") == []


def test_lines_as_they_are_saved(home):
    home.write_job("job", command="true", enabled=False)
    home.start()
    source = home.path / "runs.jsonl"
    source.write_bytes('\ufeff{"a": "é\u2028"}\r\n\r\n  [2] \r\n\ufeff3'.encode())
    assert home.run("enqueue", "job", "--from", source).stdout == "1\n2\n3\n"
    assert [json.loads(run.data) for run in home.runs("job")] == [{"a": "é\u2028"}, [2], 3]
    assert home.run("enqueue", "job", "--from", "-", input="").stdout == ""


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (b'{"a": 1,}', "not valid JSON"),
        (b'"caf\xe9"', "not UTF-8"),
        (b'"' + b"x" * 2**21 + b'"', "1 MiB"),
        (b"[" * 100_000, "nested"),
    ],
    ids=["syntax", "encoding", "size", "depth"],
)
def test_a_bad_line_is_named_and_nothing_is_added(home, bad, words):
    home.write_job("job", command="true")
    home.start()
    source = home.path / "runs.jsonl"
    source.write_bytes(b"1\n" * 6000 + b"\n" + bad + b"\n2\n")
    error = home.run("enqueue", "job", "--from", source, status=1).stderr
    assert "runs.jsonl, line 6002" in error and words in error
    assert home.runs("job") == []


def test_a_batch_fails_if_one_run_does(home):
    home.write_job("job", command="read code; exit $code")
    home.start()
    done = home.run("enqueue", "job", "--from", "-", "--wait", input="0\n4\n0\n", status=1)
    assert "run 2 failed: exit status 4" in done.stderr and "2 succeeded, 1 failed" in done.stderr


def test_a_terminal_gets_a_progress_bar(home, task):
    task("echo")
    home.start()
    (source := home.path / "runs.jsonl").write_text("0\n" * 2500)
    ours, theirs = pty.openpty()
    command = [*SCHEDD, "enqueue", "echo", "--from", source, "--wait"]
    with subprocess.Popen(command, env=home.env, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how a terminal ends
            while True:
                shown += os.read(ours, 4096)
    os.close(ours)
    assert process.returncode == 0
    assert b"ids 1 to 2500" in shown and b"2500/2500" in shown and b"2,500 succeeded" in shown


@pytest.mark.parametrize("options", [["--per-key", "2"], ["--key", "k", "--per-key", "0"]])
def test_an_error_in_per_key_names_the_option(home, options):
    error = home.run("enqueue", "job", *options, status=2).stderr
    assert "--per-key" in error and "per_key" not in error


def test_it_does_not_wait_for_a_daemon_that_stopped_long_ago(home):
    home.write_job("job", command="true")
    home.instance.state.mkdir()
    os.utime(home.instance.state, (0, time.time() - 3600))
    error = home.run("enqueue", "job", status=1).stderr
    assert f"To start it: schedd --home {home.path} daemon" in error and "waiting" not in error


def test_it_waits_for_a_daemon_that_has_just_stopped(home):
    home.write_job("job", command="true")
    home.start()
    home.stop()
    with background(home, "enqueue", "job") as process:
        assert "waiting for the daemon" in process.stderr.readline()
        home.start()
        assert (process.stdout.read(), process.wait()) == ("1\n", 0)


def test_runs_pruned_during_a_wait_do_not_fail_the_batch(home, client):
    gate = Gate(home)
    home.write_job(
        "job", command=f"read slow; test $slow = 0 || {{ {gate.command}; }}", concurrency=2
    )
    home.start()
    (source := home.path / "runs.jsonl").write_text("1\n0\n0\n")
    with background(home, "enqueue", "job", "--from", source, "--wait", "--json") as process:
        home.wait_for("job", "succeeded", count=2)
        # Retention spares a run for a minute, which is too long to wait here.
        with closing(sqlite3.connect(home.instance.database, timeout=60)) as database, database:
            database.execute("DELETE FROM runs WHERE id = 2")
        gate.open()
        assert json.load(process.stdout)["states"] == {"succeeded": 2, "pruned": 1}
        assert process.wait() == 0
    assert [run and run["id"] for run in client.wait(range(1, 4))] == [1, None, 3]


def test_enqueue_users_may_enqueue_and_wait_and_no_more(home, task):
    need_root()
    task("echo", enqueue_users=["nobody"])
    home.write_job("other", command="true")
    home.start()
    done = as_nobody(home, "enqueue", "echo", "--data", "41", "--wait", "--json")
    assert json.loads(done.stdout)["result"] == 41
    assert home.runs("echo")[0].owner == NOBODY.pw_uid
    as_nobody(home, "enqueue", "echo", "--from", "-", "--wait", input="1\n2\n")

    home.run("enqueue", "echo", "--id", "roots", "--data", '"private"', "--wait")
    for arguments in (
        ["enqueue", "other"],
        ["enqueue", "echo", "--id", "roots", "--wait"],
        *([command, "echo"] for command in ("trigger", "pause", "resume", "cancel", "retry")),
        ["reload"],
    ):
        done = as_nobody(home, *arguments, status=1)
        assert "Permission denied" in done.stderr and "private" not in done.stdout
    assert home.runs("other") == []


def test_other_users_are_turned_away(home):
    home.write_job("job", command="true", enqueue_users=["daemon"])
    home.start()
    assert "enqueue_users" in as_nobody(home, "enqueue", "job", status=1).stderr
    home.stop()
    assert "sudo" in as_nobody(home, "pause", "job", status=1).stderr
    assert home.runs("job") == []
