"""The daemon as the main process of a container: here, of a PID namespace."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support import SCHEDD, lines_of, need, need_root, until

NAMESPACE = ["unshare", "--pid", "--fork", "--kill-child"]
CONTAINER = [*NAMESPACE, "--mount-proc"]


@pytest.fixture(autouse=True)
def namespaces():
    need_root()
    need(subprocess.run([*CONTAINER, "true"]).returncode == 0, "allow root to make namespaces")


def children(pid):
    return [*map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]


def start(home, *init):
    """Returns the pid, as it is seen from here, of the namespace's PID 1."""
    [first] = children(home.start([*CONTAINER, *init, *SCHEDD]).pid)
    return first


def start_jobs(home, *names):
    for name in names:
        home.ask("trigger", job=name)
        until((home.path / f"{name}.up").exists, name)


def write_job(home, name, on_term, **keys):
    script = f"trap '{on_term}' TERM; touch {name}.up; {home.held_until('never')}"
    home.write_job(name, command=script, workdir=str(home.path), **keys)


def like_tini(home):
    """An init that passes TERM to its one child, and exits with it."""
    (home.path / "tini").symlink_to(shutil.which("sh"))
    return [
        home.path / "tini",
        "-c",
        "\"$@\" & trap 'kill $!; wait $!; exit $?' TERM; wait",
        "tini",
    ]


@pytest.mark.parametrize("init", [lambda home: [], like_tini], ids=["as PID 1", "under tini"])
def test_term_gives_jobs_term_then_kill_after_and_records_the_results(home, init):
    write_job(home, "tidy", "echo TERM >>terms; sleep 0.3; echo tidied; exit 5", kill_after="1m")
    write_job(home, "deaf", "", kill_after="1s")
    first = start(home, *init(home))
    start_jobs(home, "tidy", "deaf")
    os.kill(first, signal.SIGTERM)
    assert home.daemon.wait(60) == 0
    assert lines_of(home.path / "terms") == ["TERM"]
    assert "tidied" in home.instance.job_log("tidy").read_text()
    runs = [*home.runs("tidy"), *home.runs("deaf")]
    assert [(run.state, run.exit_code) for run in runs] == [("failed", 5), ("failed", 137)]
    assert {run.reason for run in runs} == {"the container is stopping"}


def test_the_slowest_job_is_waited_for(home):
    write_job(home, "slow", "sleep 4; exit 5", kill_after="1m")
    first = start(home)
    start_jobs(home, "slow")
    os.kill(first, signal.SIGTERM)
    assert home.daemon.wait(60) == 0
    assert [run.exit_code for run in home.runs("slow")] == [5]


def test_an_enqueued_run_that_was_stopped_runs_in_the_next_container(home):
    script = f"[ -e job.up ] || {{ touch job.up; {home.held_until('never')}; }}"
    home.write_job("job", command=script, workdir=str(home.path))
    first = start(home)
    run = home.enqueue("job")
    until((home.path / "job.up").exists)
    os.kill(first, signal.SIGINT)
    assert home.daemon.wait(60) == 0
    start(home)
    assert home.result(run)["state"] == "succeeded"


def test_when_the_daemon_is_killed_jobs_still_get_term_and_their_result(home):
    write_job(home, "tidy", "sleep 0.3; exit 5", kill_after="1m")
    first = start(home)
    start_jobs(home, "tidy")
    os.kill(children(first)[0], signal.SIGKILL)
    assert home.daemon.wait(60) == 128 + signal.SIGKILL
    start(home)
    assert [run.exit_code for run in home.wait_for("tidy")] == [5]


def test_what_a_finished_job_left_running_gets_term(home):
    script = f"trap 'touch told; exit' TERM; touch job.up; {home.held_until('never')}"
    home.write_job("job", command=f"({script}) >/dev/null 2>&1 &", workdir=str(home.path))
    first = start(home)
    start_jobs(home, "job")
    home.wait_for("job", "succeeded")
    os.kill(first, signal.SIGTERM)
    assert home.daemon.wait(60) == 0
    assert (home.path / "told").exists()


def test_orphans_are_reaped_and_hup_reloads(home):
    orphan = f'({home.held_until("go")}) & exec "$@"'
    first = start(home, "sh", "-c", orphan, "sh")
    oldest = children(first)[0]
    (home.path / "go").touch()
    until(lambda: oldest not in children(first), "the orphan to be reaped")
    os.kill(first, signal.SIGHUP)
    home.told("RELOADING=1")


def test_the_watchdog_that_watches_pid_1_is_fed(home):
    home.env |= {"WATCHDOG_USEC": "100000", "WATCHDOG_PID": "1"}
    start(home)
    home.told("WATCHDOG=1")


def test_the_proc_of_another_namespace_is_refused(home):
    command = [*NAMESPACE, *SCHEDD, "daemon"]
    done = subprocess.run(command, env=home.env, capture_output=True, text=True, timeout=20)
    assert done.returncode == 1 and "/proc" in done.stderr and "Traceback" not in done.stderr
