"""kill -9 at each step of a diamond with a fan-out. Each run writes down what it was given."""

import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.daemon import crashing
from tests.support import is_alive, lines_of, new_home, scratch_folder, until

pytestmark = pytest.mark.slow

# Step -> how many runs can end while it is held. Of the items, only the last is held.
STEPS = {"top": 0, "each": 4, "side": 4, "join": 5}
# A result and the claims that follow from it share a commit, so these are also between two steps.
POINTS = ("claim written", "claim committed", "launch sent")
POINTS += ("result written", "result committed", "result acknowledged")

CASES = [
    ("nobody", "", ""),
    *(("daemon", f"flow:{step}", point) for step in STEPS for point in POINTS),
    *(("daemon", "flow", point) for point in ("start committed", *POINTS[3:5])),
    *((who, f"flow:{step}", "running") for step in STEPS for who in ("daemon", "runner", "both")),
]

TOP = {"top": [1, 2, 3]}
QUIET = [
    *({"job": "flow:each", "data": n, "results": TOP, "scratch": "kept"} for n in (1, 2, 3)),
    {
        "job": "flow:join",
        "data": None,
        "results": TOP | {"each": [10, 20, 30], "side": "aside"},
        "scratch": "kept",
    },
    {"job": "flow:side", "data": None, "results": TOP, "scratch": "kept"},
    {"job": "flow:top", "data": "asked", "results": {}, "scratch": "kept"},
]


def diamond(home, held):
    """The first attempt of the step `held` waits for the file `go`.

    If its runner has been killed by then, it leaves only a result that no step may get.
    """
    script = home.path / "step"
    script.write_text(f"""
        data=$(cat)
        case $SCHEDD_JOB:$SCHEDD_ATTEMPT:$data in
            flow:each:1:[12]) ;;
            {held}:1:*) touch {home.path}/held; {home.held_until("go")}
                if [ -e {home.path}/orphaned ]; then echo '"unseen"' >"$SCHEDD_RESULT"; exit; fi ;;
        esac
        case $SCHEDD_JOB in
            flow:top) echo kept >"${{SCHEDD_FLOW_DIR:?}}/note"; echo '[1, 2, 3]' ;;
            flow:each) echo "${{data}}0" ;;
            flow:side) echo '"aside"' ;;
        esac >"$SCHEDD_RESULT"
        note=$(cat "$SCHEDD_FLOW_DIR/note")
        echo "[\\"$SCHEDD_JOB\\", ${{data:-null}}, $(cat "$SCHEDD_INPUTS"), \\"$note\\"]" \\
            >>{home.path}/written
    """)
    links = {
        "top": {},
        "each": {"for_each": "top", "concurrency": 2},
        "side": {"after": ["top"]},
        "join": {"after": ["each", "side"]},
    }
    return {step: {"command": f"sh {script}", **keys} for step, keys in links.items()}


def step_runs(home, *states):
    return [run for step in STEPS for run in home.runs(f"flow:{step}", *states)]


def kill_while_it_runs(home, who, job):
    until((home.path / "held").exists, f"{job} to start", timeout=60)
    others = STEPS[job.removeprefix("flow:")]
    until(lambda: len(step_runs(home, "succeeded")) == others, "the other runs", timeout=60)
    home.wait_for(job, "running")
    if who != "runner":
        home.stop(signal.SIGKILL)
    if who == "daemon":
        (home.path / "go").touch()
        until(lambda: not home.runner_pids(), "the step to end with no daemon", timeout=60)
    else:
        [runner] = home.runner_pids()
        os.kill(runner, signal.SIGKILL)
        until(lambda: not is_alive(runner), "the runner to die")
        (home.path / "orphaned").touch()
    if who != "runner":
        home.start()
    (home.path / "go").touch()


def play(who, job, point):
    """Returns what the steps wrote, the flow's run, and the runs of the steps."""
    with scratch_folder() as scratch, new_home(scratch / "home") as home:
        steps = diamond(home, job if point == "running" else "none")
        home.write_job("flow", steps=steps, retries=int(who in ("runner", "both")), retry_delay=0)
        is_rigged = point not in ("", "running")
        if is_rigged:
            command = [sys.executable, crashing.__file__, point, str(home.path / "killed"), who]
            home.start(command, env={"CRASHING_JOB": job})
        else:
            home.start()
        home.enqueue("flow", "asked", delay=0.1)  # so that it is acknowledged before the crash
        if is_rigged:
            assert home.daemon.wait(120) == -signal.SIGKILL
            home.start()
        elif point:
            kill_while_it_runs(home, who, job)
        [flow] = home.wait_for("flow")
        home.stop()
        until(lambda: not home.runner_pids(), "the runners to leave", timeout=60)
        return sorted(lines_of(home.path / "written")), flow, step_runs(home)


@pytest.fixture(scope="module")
def plays(request):
    """They mostly wait, so all that were selected are played a few at a time."""
    chosen = (item for item in request.session.items if item.function is test_a_crash_in_a_flow)
    cases = [item.callspec.params["case"] for item in chosen]
    with ThreadPoolExecutor(3) as pool:
        yield {case: pool.submit(play, *case) for case in cases}
        pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize("case", CASES, ids="-".join)
def test_a_crash_in_a_flow(plays, case):
    who, job, _ = case
    lines, flow, runs = plays[case].result()
    written = [json.loads(line) for line in lines]
    assert [
        {"job": name, "data": data, "results": inputs["results"], "scratch": note}
        for name, data, inputs, note in written
    ] == QUIET
    assert {inputs["data"] for _, _, inputs, _ in written} == {"asked"}
    assert [run.state for run in (flow, *runs)] == ["succeeded"] * 7
    repeated = [run.job for run in (flow, *runs) if run.attempt != 1]
    assert repeated == ([job] if who in ("runner", "both") else [])
