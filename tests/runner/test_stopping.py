"""Timeouts, stops, deadlines and shutdown."""

import os
import signal
import time
from pathlib import Path

from tests.support import is_alive, until

# Each child notes its pid once it is as hard to reach as it will get.
TREE = """
note='echo $$ >>pids; exec sleep 999'
sh -c "$note" &
setsid sh -c "$note" &
(env -i setsid sh -c "trap '' TERM; $note" >/dev/null 2>&1 &)
wait
"""


def grown_tree(runner):
    pids = runner.path / "pids"
    until(lambda: pids.exists() and len(pids.read_text().split()) == 3)
    return [int(pid) for pid in pids.read_text().split()]


def test_stop_ends_the_whole_tree_and_no_other(runner):
    other = runner.start(runner.launch(script="(setsid sleep 999 & echo $! >other); sleep 999"))
    run = runner.launch(script=TREE, kill_after=0.3)
    pids = grown_tree(runner)
    asked = time.time()
    runner.send("stop", [[run], "cancelled\nby root"])
    result = runner.result(run)
    assert (result.outcome, result.exit_code) == ("stopped", 143)
    assert result.reason == "cancelled by root" and result.finished >= asked + 0.3
    assert not any(map(is_alive, pids))
    assert is_alive(other.pid) and is_alive(int(until((runner.path / "other").read_text)))


def test_timeout(runner):
    result = runner.run(script="sleep 999; echo went on", timeout=0.2, kill_after=999)
    assert (result.outcome, result.exit_code) == ("timed_out", 143)
    assert result.finished - result.started >= 0.2 and runner.output(result.run) == ""


def test_a_job_that_ended_in_time_is_not_stopped_by_a_late_runner(runner):
    start = runner.start(runner.launch(script="until [ -e go ]; do sleep 0.02; done"))
    os.kill(runner.pid, signal.SIGSTOP)
    until(lambda: b") T" in Path(f"/proc/{runner.pid}/stat").read_bytes())
    runner.send("stop", [[start.run], "cancelled"])
    (runner.path / "go").touch()
    until(lambda: not is_alive(start.pid))
    os.kill(runner.pid, signal.SIGCONT)
    assert runner.result(start.run).outcome == "succeeded"


def test_a_child_may_clean_up_before_the_run_ends(runner):
    child = "trap 'sleep 0.2; echo tidy; exit' TERM; touch up; while :; do sleep 0.05; done"
    run = runner.launch(script=f'sh -c "{child}"; true', kill_after=999)
    until((runner.path / "up").exists)
    runner.send("stop", [[run], "cancelled"])
    runner.result(run)
    assert runner.output(run) == "tidy\n"


def test_a_job_that_stops_itself(runner):
    stopped = runner.launch(script="kill -STOP $$", timeout=0.5, kill_after=999)
    assert runner.run(script="true").outcome == "succeeded"
    assert runner.result(stopped).outcome == "timed_out"


def test_a_job_that_signals_its_group_spares_the_runner(runner):
    assert runner.run(script="kill -KILL 0").exit_code == 137


def test_deadline_cuts_the_grace_short_unless_renewed(runner):
    runs = [runner.launch(script="trap '' TERM; sleep 999", kill_after=999) for _ in range(2)]
    armed = runner.launch(script="true", at=time.time() + 999)
    now = time.clock_gettime(time.CLOCK_BOOTTIME)
    runner.link.send("deadline", [[*runs, armed], now + 2, "lease lost"])
    runner.send("deadline", [runs[1:], now + 999, "lease lost"])
    for run in (runs[0], armed):
        assert (runner.result(run).outcome, runner.result(run).reason) == (
            "stopped",
            "lease lost",
        )
    assert is_alive(runner.start(runs[1]).pid) and runs[1] not in runner.results


def test_term_stops_the_jobs_and_records_their_ends(runner):
    running = runner.launch(script=TREE, kill_after=0.3)
    armed = runner.launch(script="true", at=time.time() + 999)
    pids = grown_tree(runner)
    os.kill(runner.pid, signal.SIGTERM)
    until(lambda: not runner.is_alive())
    outcomes = {result.run: result.outcome for result in runner.journal().ended}
    assert outcomes == {running: "stopped", armed: "unstarted"}
    assert not any(map(is_alive, pids))
