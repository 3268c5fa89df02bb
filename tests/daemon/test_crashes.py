"""kill -9 at each step from arming a run to storing its result. The job counts its own starts."""

import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.daemon import crashing
from tests.daemon.crashing import DAEMON_STEPS, RUNNER_STEPS
from tests.support import lines_of, new_home, only_at, scratch_folder, until

pytestmark = pytest.mark.slow

AFTER_THE_JOB = {*list(DAEMON_STEPS)[5:], *list(RUNNER_STEPS)[6:]}
# Step -> how often the job had started when its runner took the result to the grave.
UNKNOWABLE = {"opening journalled": 0, "gate opened": 1, "start reported": 1, "process reaped": 1}

CASES = [
    *(("daemon", step, trigger) for step in DAEMON_STEPS for trigger in ("slot", "enqueue")),
    *(("runner", step, trigger) for step in RUNNER_STEPS for trigger in ("slot", "enqueue")),
    *(("both", step, "slot") for step in ("slot reached", *UNKNOWABLE, "result journalled")),
]


def start_rigged(home, who, step):
    marker = home.path / "killed"
    home.start([sys.executable, crashing.__file__, step, str(marker), who])
    return marker


def play(who, step, trigger):
    """Returns the attempt of each start, and the job's history."""
    with scratch_folder() as scratch, new_home(scratch / "home") as home:
        starts, go = home.path / "starts", home.path / "go"
        command = f"echo $SCHEDD_ATTEMPT >>{starts}; {home.held_until('go')}"
        marker = start_rigged(home, who, step)
        if trigger == "slot":
            schedule = only_at(time.time() + 4)
            home.write_job("job", command=command, schedule=schedule, timezone="UTC")
        else:
            home.write_job("job", command=command)
            home.enqueue("job", delay=0.5)  # so that it is acknowledged before the crash
        if step in AFTER_THE_JOB:
            home.wait_for("job", "running")
            go.touch()
        until(marker.exists, step, timeout=60)
        if who != "runner":
            assert home.daemon.wait(60) == -signal.SIGKILL
            home.start()
        go.touch()
        home.wait_for("job")
        home.stop()
        home.start()  # nothing that was left on disk may bring the run back
        home.stop()
        until(lambda: not home.runner_pids(), "the runners to leave")
        return lines_of(starts), home.runs("job")


@pytest.fixture(scope="module")
def plays(request):
    """They mostly wait, so all that were selected are played a few at a time."""
    chosen = (item for item in request.session.items if item.function is test_a_crash)
    cases = [item.callspec.params["case"] for item in chosen]
    with ThreadPoolExecutor(4) as pool:
        yield {case: pool.submit(play, *case) for case in cases}
        pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize("case", CASES, ids="-".join)
def test_a_crash(plays, case):
    _, step, trigger = case
    starts, [run] = plays[case].result()
    if step not in UNKNOWABLE:
        assert (starts, run.state, run.attempt, run.exit_code) == (["1"], "succeeded", 1, 0)
    elif trigger == "slot":
        assert (starts, run.state) == (["1"] * UNKNOWABLE[step], "lost")
    else:
        assert (starts, run.state) == (["1"] * UNKNOWABLE[step] + ["2"], "succeeded")


def test_an_ending_that_a_dead_runner_still_holds_is_not_charged_to_the_retry(home):
    starts = home.path / "starts"
    home.write_job(
        "job",
        command=f"echo $SCHEDD_ATTEMPT >>{starts}; [ $SCHEDD_ATTEMPT = 2 ]",
        retries=1,
        retry_delay=0,
    )
    marker = start_rigged(home, "runner", "acknowledgement heard")
    run = home.result(home.enqueue("job"))
    assert marker.exists()
    assert (lines_of(starts), run["state"]) == (["1", "2"], "succeeded")
