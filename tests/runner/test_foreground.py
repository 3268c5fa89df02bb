"""`run_here`, in a process of its own as `run-once` has."""

import json
import signal
import subprocess
import sys

import pytest

from tests.runner.harness import make_spec
from tests.support import is_alive

CALLER = """
import json, sys
from schedd.runner.foreground import run_here
from schedd.runner.protocol import Attempt
ending = run_here(json.loads(sys.argv[1]), Attempt(0, 1, "", '"data"'))
print("\\n" + json.dumps(ending._asdict()))
"""


def start(folder, **keys):
    command = [sys.executable, "-c", CALLER, json.dumps(make_spec(folder, **keys))]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def finish(process):
    out, err = process.communicate(timeout=60)
    out, _, result = out[:-1].rpartition(b"\n")
    return out, err, json.loads(result)


def test_output_is_unchanged_but_for_secrets(tmp_path):
    script = "cat; printf '\\033[1m\\377 hunter2'; echo oops >&2; exit 3"
    out, err, result = finish(start(tmp_path, script=script, masks=["hunter2"]))
    assert (out, err, result["exit_code"]) == (b'"data"\n\x1b[1m\xff ***', b"oops\n", 3)
    assert list(tmp_path.iterdir()) == []


def test_a_warm_job_runs_once(tmp_path):
    (tmp_path / "app.py").write_text("def main(run): return run.data")
    assert finish(start(tmp_path, entrypoint="app:main", warm="x"))[2]["result"] == '"data"'


def test_timeout(tmp_path):
    assert finish(start(tmp_path, script="sleep 999", timeout=0.1))[2]["outcome"] == "timed_out"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_the_tree(tmp_path, number):
    process = start(tmp_path, script="(setsid sleep 999 & echo $!); sleep 999")
    orphan = int(process.stdout.readline())
    process.send_signal(number)
    result = finish(process)[2]
    assert (result["outcome"], result["reason"]) == (
        "stopped",
        f"interrupted by {number.name}",
    )
    assert not is_alive(orphan)
