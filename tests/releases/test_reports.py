"""Programs that read the JSON, the API or the metrics of 0.1.0 find the same in this release."""

import json
import re
import subprocess
from contextlib import contextmanager

import pytest

from tests.support import SCHEDD, until
from tests.web.server import Server

pytestmark = pytest.mark.slow

JOBS = {
    "backup": {"command": "echo saved", "schedule": "30 2 29 2 *", "env": {"KEY": "secret"}},
    "fails": {"command": "exit 3"},
    "retrying": {"command": "exit 4", "retries": 1, "retry_delay": "1h"},
    "python": {"entrypoint": "builtins:repr", "worker": "warm"},
    "queue": {"command": "true"},
    "joined": {"command": "true", "depends_on": ["backup", "fails"]},
    "off": {"command": "true", "enabled": False},
    "typo": {"comand": "true"},
}
READING = [
    "status",
    "list",
    "list --only trouble",
    "history",
    "history --state waiting",
    "logs backup",
    "why fails",
    "why joined",
    "why queue --run 5",
    "next",
    "next backup",
    "check",
    "run-once backup --dry-run",
    "reload",
    *(f"status {job}" for job in ("backup", "fails", "retrying", "queue", "joined", "typo")),
]
CHANGING = [
    "pause off",
    "resume off",
    "import-crontab crontab --dry-run",
    "run-once fails --dry-run",
    "trigger backup --wait",
    "enqueue fails --wait",
    "enqueue queue --id k",
    "enqueue off",
    "cancel off",
    "retry fails",
]
PATHS = ["status", "jobs", "jobs/queue", "runs", "runs/2", "runs/1/log", "jobs/backup/log"]
POSTS = ["off/enqueue", "off/pause", "off/resume", "off/cancel", "fails/retry", "backup/trigger"]

# These belong to the daemon's process or to the moment of asking, and so keep only their type.
MOVING = r"\.daemon\.(pid|since|version)$|why joined.json.time|(retrying.json|queues\[1\]).held_by"
MOVING += "|why joined.json.details"  # sentences about the rule for joins, which has changed


def differences(old, new, where, *, are_values_kept=True):
    """Where `new` lacks something that `old` has."""
    if isinstance(old, dict) and isinstance(new, dict):
        pairs = [(value, new.get(key, KeyError), f"{where}.{key}") for key, value in old.items()]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = [(old[n], new[n], f"{where}[{n}]") for n in range(len(old))]
    else:
        is_exact = are_values_kept and not re.search(MOVING, where)
        is_same = old == new if is_exact else type(old) is type(new)
        return [] if is_same else [f"{where}: {old!r} is now {new!r}"]
    return [it for pair in pairs for it in differences(*pair, are_values_kept=are_values_kept)]


@contextmanager
def serving(home, command):
    errors, options = home.path / "web.err", ["--port", "0", "--allow-control"]
    with errors.open("wb") as stderr:
        web = subprocess.Popen([*command, "web", *options], env=home.env, stderr=stderr)
    try:
        yield Server(home, web, errors)
    finally:
        web.terminate()
        web.wait(60)


def ask(home, command, line):
    name, *rest = line.split()
    command = [*command, name, "--json", *rest]
    done = subprocess.run(command, env=home.env, cwd=home.path, capture_output=True)
    assert done.stdout, (line, done.stderr)
    return {"status": done.returncode, "json": json.loads(done.stdout)}


def read_everything(home, command):
    answers = {line: ask(home, command, line) for line in READING}
    with serving(home, command) as server:
        answers |= {path: server.get(f"/api/{path}") for path in PATHS}
        samples = [line for line in server.get("/metrics").splitlines() if line[:1] != "#"]
    pairs = (line.rsplit(" ", 1) for line in samples)
    return answers | {"metrics": {name: float(value) for name, value in pairs}}


def change_everything(home, command):
    answers = {line: ask(home, command, line) for line in CHANGING}
    with serving(home, command) as server:
        return answers | {path: server.post(f"/api/jobs/{path}") for path in POSTS}


def prepare(home, released):
    for name, keys in JOBS.items():
        home.write_job(name, **keys)
    (home.path / "crontab").write_text("0 3 * * * echo hello\n")
    released.start(home)
    home.result(home.ask("trigger", job="backup"))
    home.result(home.enqueue("fails", {"n": 1}))
    home.result(home.enqueue("python"))
    home.enqueue("retrying")
    home.ask("pause", job="queue", reason="for now")
    home.enqueue("queue", 1, key="k", priority=3)
    home.enqueue("queue", 2, delay=3600)
    home.ask("cancel", run=home.enqueue("queue"))
    until(lambda: home.runs("retrying")[0].due, "the first attempt")


def test_the_same_state_reads_the_same(released, home):
    prepare(home, released)
    old = read_everything(home, released.command)
    home.stop()
    home.start()
    found = differences(old, read_everything(home, SCHEDD), "")
    assert not found, "\n".join(found)


def test_commands_that_act_answer_with_the_same_fields(released, home):
    prepare(home, released)
    old = change_everything(home, released.command)
    home.stop()
    home.start()
    new = change_everything(home, SCHEDD)
    found = differences(old, new, "", are_values_kept=False)
    assert not found, "\n".join(found)
    assert [old[line]["status"] for line in CHANGING] == [new[line]["status"] for line in CHANGING]
