"""`run-once` of a file of steps, and of one step or linked job alone."""

import json
import os
import pty
import signal
import subprocess
from datetime import datetime
from itertools import chain
from pathlib import Path

import pytest

from schedd.config.job import Job
from schedd.config.slots import named_slot
from schedd.errors import InvalidRequest
from tests.client.helpers import Gate, as_nobody, background
from tests.support import SCHEDD, is_alive, lines_of, need_root, until

pytestmark = pytest.mark.slow


def flow(home, steps, **top):
    """A step is its command, or all its keys."""
    tables = {name: {"command": it} if isinstance(it, str) else it for name, it in steps.items()}
    return home.write_job("etl", **top, steps=tables)


def printed(text):
    """Each label's lines."""
    found = {}
    for line in text.splitlines():
        label, bar, rest = line.partition(" | ")
        if bar:
            found.setdefault(label.strip(), []).append(rest)
    return found


def summary(done):
    rows = (line for line in done.stderr.splitlines() if line[:2] == "  " and line[2] != " ")
    return dict(row.split()[:2] for row in rows)


DIAMOND = {
    "list": 'echo "[1, 2, 3]" > $SCHEDD_RESULT; echo kept > ${SCHEDD_FLOW_DIR:?}/file',
    "double": {
        "for_each": "list",
        "concurrency": 2,
        "command": "n=$(cat); echo item $n; echo $((2 * n)) > $SCHEDD_RESULT",
    },
    "side": {"after": "list", "command": "cat ${SCHEDD_FLOW_DIR:?}/file; printf 'a\\033b' >&2"},
    "join": {"after": ["double", "side"], "command": "cat $SCHEDD_INPUTS | tee $SCHEDD_RESULT"},
}


def test_steps_pass_results_and_files_and_leave_nothing(home):
    flow(home, DIAMOND, data={"a": 1}, notify="mail:root", schedule="every 1s", enabled=False)
    done = home.run("run-once", "etl", "--data", '{"b": 2}')
    out = printed(done.stdout)
    assert json.loads(out.pop("join")[0]) == {
        "data": {"a": 1, "b": 2},
        "results": {"list": [1, 2, 3], "double": [2, 4, 6], "side": None},
    }
    assert out == {"side": ["kept"], **{f"double[{n}]": [f"item {n + 1}"] for n in range(3)}}
    assert printed(done.stderr) == {"side": ["a\\x1bb"]}
    assert summary(done) == dict.fromkeys(DIAMOND, "succeeded")
    assert {path.suffix for path in home.path.rglob("*") if path.is_file()} == {".toml"}


def test_a_trial_gives_what_the_daemon_gives_and_logs_shows_each_flow(home):
    flow(home, DIAMOND)
    tried = home.run("run-once", "etl")
    home.start()
    first, _ = (home.run("trigger", "etl").stdout.strip() for _ in range(2))
    until(lambda: [run.state for run in home.runs("etl")] == ["succeeded"] * 2)
    logged = [it for it in home.json("logs", "--run", first) if it["stream"] == "out"]
    assert sorted(it["text"] for it in logged) == sorted(chain(*printed(tried.stdout).values()))
    assert logged[-1]["job"] == "etl:join"
    assert len(printed(home.run("logs", "etl").stdout)["list"]) == 4  # two starts and two ends
    assert list(printed(home.run("logs", "etl", "-n", 2).stdout)) == ["join"]


def test_steps_run_side_by_side_within_their_concurrency(home):
    trace, gates = home.path / "trace", [Gate(home, name) for name in "ab"]
    item = f"mkdir {home.path}/alone && echo $SCHEDD_RUN_ID >> {trace} && rmdir {home.path}/alone"
    steps = {
        name: {"command": gate.command, "after": []} for name, gate in zip("ab", gates, strict=True)
    }
    steps["list"] = {"command": "echo [1,2,3,4] > $SCHEDD_RESULT", "after": []}
    flow(home, steps | {"each": {"for_each": "list", "command": item}})
    with background(home, "run-once", "etl") as process:
        assert all(is_alive(gate.pid()) for gate in gates)
        until(lambda: len(set(lines_of(trace))) == 4)
        for gate in gates:
            gate.open()
        assert process.wait() == 0


@pytest.mark.parametrize(
    ("keys", "status", "words"),
    [
        ({"command": "exit 3", "retries": 5, "retry_delay": "1h"}, 3, "exit status 3"),
        ({"command": "sleep 600", "timeout": "100ms"}, 124, "timed out"),
        ({"command": "echo no > $SCHEDD_RESULT"}, 1, "JSON"),
        ({"command": "true", "env_file": "/no/file"}, 126, "/no/file"),
        ({"command": "true", "only_if": "false", "wait_up_to": "1s"}, 1, "only_if"),
    ],
)
def test_a_failure_holds_back_what_follows_and_gives_the_status(home, keys, status, words):
    mend = {"command": "true", "when": "failure"}
    flow(home, {"bad": keys, "next": "echo wrong", "mend": mend})
    done = home.run("run-once", "etl", status=status)
    assert (done.stdout, summary(done)["next"], summary(done)["mend"]) == ("", "held", "succeeded")
    assert "step bad" in done.stderr.splitlines()[-1] and words in done.stderr.splitlines()[-1]


def test_a_flow_that_its_condition_skips(home):
    flow(home, {"a": "echo wrong", "b": "echo wrong"}, only_if="false")
    assert home.run("run-once", "etl", status=75).stdout == ""


def test_a_step_is_prepared_when_it_starts(home):
    made = home.path / "made.env"
    flow(home, {"a": f"echo X=late > {made}", "b": {"command": "echo $X", "env_file": str(made)}})
    first, second = home.json("run-once", "etl", "--dry-run")["steps"]
    assert (first["after"], first["command"][-1]) == ([], f"echo X=late > {made}")
    assert second["after"] == ["etl:a"] and str(made) in second["problem"]
    assert "etl:b" in home.run("run-once", "etl", "--dry-run").stdout
    assert not made.exists()
    assert printed(home.run("run-once", "etl").stdout) == {"b": ["late"]}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_everything(home, number):
    gates = [Gate(home, name) for name in "ab"]
    steps = {
        "a": f"echo $SCHEDD_FLOW_DIR; setsid sh -c '{gates[0].command}' & wait",
        "b": {"command": gates[1].command, "after": []},
        "tidy": {"command": "echo wrong", "when": "always"},
    }
    flow(home, steps)
    with background(home, "run-once", "etl") as process:
        pids = [gate.pid() for gate in gates]
        process.send_signal(number)
        out = printed(process.communicate()[0])
        assert process.returncode == 128 + number
    assert not any(map(is_alive, pids))
    assert list(out) == ["a"] and not Path(out["a"][0]).exists()


APPROVED = {"a": "true", "b": {"command": "echo ran", "approve": True}}


@pytest.mark.parametrize("target", ["etl", "etl:b"])
def test_with_no_terminal_only_the_flag_approves(home, target):
    flow(home, APPROVED)
    done = home.run("run-once", target, input="y\n", status=1)
    assert done.stdout == "" and "--approve" in done.stderr
    assert "ran" in home.run("run-once", target, "--approve", input="").stdout


@pytest.mark.parametrize("target", ["etl", "etl:b"])
@pytest.mark.parametrize(("answer", "status"), [(b"y\n", 0), (b"\n", 1), (None, 130)])
def test_approval_is_asked_on_the_terminal(home, target, answer, status):
    flow(home, APPROVED)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\n")  # typed before the question
    pipes = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*SCHEDD, "run-once", target], env=home.env, **pipes) as process:
        question = b"schedd: approve etl:b? [y/N] "
        assert process.stderr.read(len(question)) == question
        os.write(keyboard, answer) if answer else process.send_signal(signal.SIGINT)
        out = process.communicate()[0]
    os.close(keyboard)
    os.close(terminal)
    assert (process.returncode, b"ran" in out) == (status, status == 0)


@pytest.mark.parametrize("is_down", [False, True])
def test_it_does_not_start_beside_a_live_flow(home, is_down):
    gate = Gate(home)
    flow(home, {"a": "echo first", "b": gate.command})
    home.start()
    home.run("trigger", "etl")
    gate.pid()
    if is_down:
        home.stop()
    done = home.run("run-once", "etl", status=1)
    assert done.stdout == "" and "cannot start now" in done.stderr
    gate.open()


def test_a_step_waits_for_a_lock_and_no_flow_starts_beside_it(home):
    gate = Gate(home)
    home.write_job("long", command=gate.command, lock="db")
    flow(home, {"a": "true", "b": {"command": "true", "lock": "db"}})
    home.start()
    home.run("trigger", "long")
    gate.pid()
    with background(home, "run-once", "etl") as process:
        assert 'waiting for lock "db", held by run 1' in process.stderr.readline()
        home.run("trigger", "etl")
        assert [run.state for run in home.runs("etl")] == ["ready"]
        gate.open()
        assert process.wait() == 0
    home.wait_for("etl", "succeeded")


def test_each_step_runs_as_its_user_and_all_share_the_folder(home):
    need_root()
    first = {"command": "id -un | tee ${SCHEDD_FLOW_DIR:?}/who", "user": "nobody"}
    flow(home, {"a": first, "b": "cat ${SCHEDD_FLOW_DIR:?}/who; id -un"})
    assert printed(home.run("run-once", "etl").stdout) == {"a": ["nobody"], "b": ["nobody", "root"]}
    assert "--as-me" in as_nobody(home, "run-once", "etl", status=1).stderr
    assert printed(as_nobody(home, "run-once", "etl", "--as-me").stdout)["b"] == ["nobody"] * 2


def test_one_step_alone(home):
    show = "cat; cat $SCHEDD_INPUTS; ls -A $SCHEDD_FLOW_DIR"
    flow(home, {"a": "echo wrong", "b": show, "c": {"for_each": "a", "command": show}})

    def seen(*arguments):
        return [*map(json.loads, home.run("run-once", *arguments).stdout.splitlines())]

    inputs = {"data": None, "results": {"a": [7]}}
    assert seen("etl", "--step", "b", "--inputs", '{"a": [7]}') == [inputs]
    (copy := home.path / "copy.json").write_text(json.dumps(inputs))
    assert seen("etl:c", "--data", "7", "--inputs", f"@{copy}") == [7, inputs]
    for arguments, status, words in [
        (["etl:c"], 2, "--data"),
        (["etl", "--step", "bb"], 1, 'Did you mean "b"?'),
        (["etl", "--inputs", "{}"], 2, "--step"),
        (["etl:b", "--inputs", "[1]"], 2, "by name"),
        (["etl:b", "--inputs", "@/no/file"], 2, "/no/file"),
    ]:
        assert words in home.run("run-once", *arguments, status=status).stderr


def test_only_a_linked_job_gets_a_folder_and_inputs(home):
    command = 'test -d "$SCHEDD_FLOW_DIR" && cat $SCHEDD_INPUTS'
    home.write_job("parent", command=command)
    home.run("run-once", "parent", status=1)
    home.write_job("child", command=command, depends_on="parent")
    for job in ("parent", "child"):
        assert json.loads(home.run("run-once", job).stdout) == {"data": None, "results": {}}


@pytest.mark.parametrize("target", ["etl", "etl:a"])
def test_a_past_slot(home, target):
    steps = {"a": "echo $SCHEDD_SLOT $SCHEDD_PREVIOUS_SLOT"}
    flow(home, steps, schedule="at 09:00", timezone="Europe/Berlin")
    out = home.run("run-once", target, "--slot", "2024-03-31").stdout
    assert out.endswith("2024-03-31T09:00:00+02:00 2024-03-30T09:00:00+01:00\n")


@pytest.mark.parametrize(
    ("schedule", "typed", "expected"),
    [
        (["at 09:00"], "2024-03-01", "2024-03-01T09:00Z"),
        (["at 09:00"], "yesterday", "2024-03-09T09:00Z"),
        (["@hourly"], "2024-03-01 04:00", "2024-03-01T04:00Z"),
        ([], "2024-03-01 04:05", "2024-03-01T04:05Z"),
        (["@hourly"], "2024-03-01", "several slots"),
        (["at 09:00"], "2024-03-01 10:00", "Try 2024-03-01T09:00:00.00:00 or 2024-03-02T09"),
        (["at 09:00"], "today", "in the past"),
        (["at 09:00"], "soon", "not a time"),
    ],
)
def test_the_slot_that_a_time_names(schedule, typed, expected):
    job = Job("job", "", {"schedule": schedule, "timezone": "UTC"})
    now = datetime.fromisoformat("2024-03-10T08:00Z").timestamp()
    if expected.endswith("Z"):
        assert named_slot(job, typed, now) == datetime.fromisoformat(expected).timestamp()
    else:
        with pytest.raises(InvalidRequest, match=expected):
            named_slot(job, typed, now)


def test_following_a_flow_shows_later_steps_and_ends_with_it(home):
    gate = Gate(home)
    flow(home, {"a": f"echo one; {gate.command}", "b": "echo two"})
    home.start()
    run = home.run("trigger", "etl").stdout.strip()
    with background(home, "logs", "-f", "--run", run) as process:
        assert any(line.endswith(" out one\n") for line in process.stdout)
        gate.open()
        assert printed(process.stdout.read())["b"][1].endswith(" out two")
        assert process.wait() == 0


def test_python_steps(home):
    (home.path / "steps.py").write_text(
        "def first(run): return [1, 2]\n"
        "def each(run): return run.data + len(run.inputs['results']['a'])\n"
    )
    steps = {"a": {"entrypoint": "steps:first"}, "b": {"entrypoint": "steps:each", "for_each": "a"}}
    flow(home, steps, worker="warm", workdir=str(home.path))
    assert home.run("run-once", "etl").stderr.endswith("schedd: result: [3,4]\n")
