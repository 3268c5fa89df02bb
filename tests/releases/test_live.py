"""Processes of 0.1.0 that are still running when this release is installed."""

import json
import shutil
import signal
import subprocess
import time
from datetime import datetime

import pytest

from tests.releases.released import Released, format_of, stored
from tests.support import is_alive, lines_of, until

pytestmark = pytest.mark.slow

TASKS = """
import os, time

def work(run):
    with open("warm.trace", "a") as trace:
        print(run.data, file=trace)
    while run.data == 50 and not os.path.exists("go"):
        time.sleep(0.05)
    return run.data
"""

APPLICATION = """
import json, sys
import schedd

with schedd.Client(sys.argv[1]) as client:
    held = client.enqueue("held")
    print(schedd.__file__, flush=True)
    runs = [client.wait(held), *client.wait(client.enqueue_many("echo", range(6000)))[-2:]]
    keyed = client.enqueue("echo", "later", id="k", delay=600, priority=2)
    assert client.enqueue("echo", id="k") == keyed
    assert client.pause("echo") and client.cancel(keyed) == 1 and client.resume("echo")
    runs.append(client.wait(keyed))
    assert client.retry(keyed) == 1
    runs += client.wait(keyed), client.wait(client.trigger("fails"))
    print(json.dumps([(run["state"], run["exit_code"], run["result"]) for run in runs]))
"""


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stop", "kill"])
def test_a_running_runner_is_taken_over(scratch, home, how):
    def job(name, command, **keys):
        home.write_job(name, command=command, workdir=str(home.path), **keys)

    def trace(name):
        return lines_of(home.path / f"{name}.trace")

    gate = home.held_until("go")
    job("long", f"echo >> long.trace; echo before; {gate}; echo after; exit 4", lock="db")
    job("locked", "echo >> locked.trace; test -e go", lock="db")
    job("stubborn", f"trap '' TERM; echo >> stubborn.trace; {gate}", kill_after="1h", retries=1)
    job("unwanted", "echo >> unwanted.trace; sleep 600")
    job("tick", "echo $SCHEDD_SLOT >> tick.trace", schedule="* * * * * *", catch_up="all",
        overlap="allow")  # fmt: skip
    (home.path / "tasks.py").write_text(TASKS)
    home.write_job("warm", entrypoint="tasks:work", worker="warm", workdir=str(home.path))
    (released := Released(scratch / "code")).start(home)
    runs = {name: home.enqueue(name) for name in ("long", "stubborn", "unwanted")}
    home.ask("enqueue", job="warm", items=[str(n) for n in range(100)])
    until(lambda: all(map(trace, [*runs, "tick"])) and "50" in trace("warm"), "the jobs to start")
    runs["locked"] = home.enqueue("locked")
    home.ask("cancel", job="stubborn")
    (old_runner,) = home.runner_pids()
    until(lambda: stored(home, "SELECT 1 FROM job_states WHERE claim"), "an armed slot")
    home.stop(how)
    shutil.rmtree(released.folder)  # an upgrade takes the runner's files from under it

    running = {run["job"] for run in home.json("status", status=1)["running"]}
    assert running >= {"long", "stubborn", "unwanted"}
    home.start()
    home.ask("cancel", job="unwanted")
    assert home.result(runs["unwanted"])["state"] == "cancelled"
    assert (trace("locked"), trace("warm")[-1], is_alive(old_runner)) == ([], "50", True)
    (home.path / "go").touch()

    results = {name: home.result(run) for name, run in runs.items()}
    assert (results["long"]["exit_code"], results["locked"]["exit_code"]) == (4, 0)
    assert results["stubborn"]["attempt"] == 1
    assert [len(trace(name)) for name in runs] == [1, 1, 1, 1]
    output = [it["text"] for it in home.json("logs", "long") if it["stream"] == "out"]
    assert output == ["before", "after"]
    warm = home.wait_for("warm", "succeeded", count=100)
    assert [run.result for run in warm] == trace("warm") == [str(n) for n in range(100)]
    until(lambda: not is_alive(old_runner), "the old runner to leave")

    def slots():
        return sorted(int(datetime.fromisoformat(it).timestamp()) for it in trace("tick"))

    wanted = list(range(slots()[0], int(time.time()) + 1))
    until(lambda: set(wanted) <= set(slots()), "every slot")
    assert slots()[: len(wanted)] == wanted


def test_the_released_client_works_through_the_upgrade_and_after(released, home):
    home.write_job("held", command=home.held_until("go"))
    home.write_job("echo", entrypoint="tasks:echo", worker="warm", workdir=str(home.path))
    home.write_job("fails", command="exit 3")
    (home.path / "tasks.py").write_text("def echo(run): return run.data")
    released.start(home)
    command = [*released.python, "-c", APPLICATION, home.path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as application:
        try:
            assert application.stdout.readline().startswith(str(released.folder))
            home.stop()
            home.start()
            (home.path / "go").touch()
            output = application.communicate(timeout=90)[0]
        finally:
            application.kill()
    assert json.loads(output) == [
        ["succeeded", 0, None],
        ["succeeded", 0, 5998],
        ["succeeded", 0, 5999],
        ["cancelled", None, None],
        ["succeeded", 0, "later"],
        ["failed", 3, None],
    ]


def test_the_new_commands_leave_a_running_0_1_0_its_database(released, home):
    home.write_job("echo", command="echo hello; cat")
    home.write_job("fails", command="exit 3")
    released.start(home)
    home.result(home.enqueue("fails"))
    home.run("enqueue", "echo", "--data", "7")
    home.wait_for("echo")
    assert home.json("status")["failing"][0]["job"] == "fails"
    assert [job["last_state"] for job in home.json("list")] == ["succeeded", "failed"]
    assert home.json("history", "fails")[0]["exit_code"] == 3
    assert "hello" in home.run("logs", "echo").stdout
    assert "exit status 3" in home.run("why", "fails").stdout
    assert home.run("run-once", "echo", input="").stdout == "hello\n"
    home.run("pause", "echo")
    home.run("enqueue", "echo")
    home.run("cancel", "echo")
    home.run("resume", "echo")
    home.run("reload")
    home.run("check")
    assert "already running" in home.run("daemon", status=1).stderr
    assert "Restart" in home.run("retry", "fails", "--dry-run", status=1).stderr
    for newer in (
        ("trigger", "echo", "--slot", "yesterday"),
        ("trigger", "echo", "--data", "1"),
        ("retry", "fails", "--from", "fails"),
        ("backfill", "echo", "--from", "yesterday", "--to", "now"),
        ("approve", "echo"),
    ):
        assert "Restart" in home.run(*newer, status=1).stderr
    assert "Run 4 was added" in home.run("trigger", "echo", "--wait", status=1).stderr
    assert "Run 5 was added" in home.run("enqueue", "fails", "--wait", status=1).stderr
    home.result(4)
    history = released.json(home, "history", "echo")
    assert [run["state"] for run in history] == ["succeeded", "cancelled", "succeeded"]

    # A daemon that has lost its socket still has the database.
    home.instance.socket.unlink()
    home.run("pause", "echo", status=1)
    assert format_of(home) == 1


def test_0_1_0_refuses_a_migrated_database_and_leaves_it_alone(released, home):
    home.start()
    home.stop()
    before = home.instance.database.read_bytes()
    assert "newer schedd" in released.run(home, "daemon", status=1).stderr
    assert home.instance.database.read_bytes() == before


def test_a_backup_that_0_1_0_has_gone_on_from_is_upgraded_whole(released, home, scratch):
    """The admin takes it with the new command, goes back to 0.1.0 with it, and upgrades again."""
    home.write_job("held", command="true")
    released.start(home)
    home.ask("pause", job="held")
    home.run("backup", scratch / "backup.db")
    home.stop()
    for path in home.instance.state.glob("schedd.db*"):
        path.unlink()
    shutil.copy(scratch / "backup.db", home.instance.database)
    released.start(home)
    run = home.enqueue("held")
    home.stop(signal.SIGKILL)
    home.start()
    assert [it.id for it in home.runs("held", "waiting")] == [run]
    assert home.enqueue("held") == run + 1
