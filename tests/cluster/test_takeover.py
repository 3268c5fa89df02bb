"""Real daemons that lose a flow at each step of a diamond, judged by what the steps wrote."""

import json
import signal
from collections import Counter

import pytest

from tests.support import lines_of, until

pytestmark = pytest.mark.slow

# Each step notes its start, and waits on the first host if it is the one to be interrupted.
STEP = """
import json, os, sys, time

folder, held = sys.argv[1:]
job, host = os.environ["SCHEDD_JOB"], os.environ["HOST"]
step, item = job.partition(":")[2], json.loads(sys.stdin.read() or "null")
with open(os.environ["SCHEDD_INPUTS"]) as file:
    inputs = json.load(file)
name = step if step != "each" else f"each {item}"
with open(f"{folder}/{held}.trace", "a") as trace:
    print(json.dumps([name, host, os.environ["SCHEDD_FLOW_ID"], inputs]), file=trace)
while host == "a" and name in (held, f"{held} 2") and os.path.isdir(folder):
    time.sleep(0.05)
results = inputs["results"]
if step == "list":
    result = inputs["data"]["numbers"]
elif step == "each":
    result = item * 10
else:
    result = sum(results["each"]) + results["side"] if step == "sum" else len(results)
with open(os.environ["SCHEDD_RESULT"], "w") as file:
    json.dump(result, file)
"""
LINKS = {
    "list": {},
    "each": {"for_each": "list"},
    "side": {"after": ["list"]},
    "sum": {"after": ["each", "side"]},
    "tidy": {"when": "always"},
}
DATA = {"numbers": [1, 2, 3]}
RESULTS = {"list": [1, 2, 3], "each": [10, 20, 30], "side": 1, "sum": 61}


@pytest.mark.parametrize("accident", ["kill", "freeze", "cut"])
def test_the_results_are_those_of_a_quiet_run(group, server, accident):
    def traces(held):
        return [json.loads(line) for line in lines_of(group.path / f"{held}.trace")]

    def define(host):
        for held in LINKS:
            command = f"python3 {group.path}/step.py {group.path} {held}"
            steps = {step: {"command": command, **keys} for step, keys in LINKS.items()}
            host.write_job(f"at-{held}", steps=steps, retries=5, retry_delay="0.1s")
        group.reload([host])

    def is_settled(held):
        """Whether only the held step is running, and Redis has heard of all the rest."""
        running = a.rows(
            "SELECT job FROM runs WHERE state != 'succeeded' AND job GLOB ?", f"at-{held}:*"
        )
        wanted = [(f"at-{held}:{held}",)] * (2 if held == "each" else 1)
        has_begun = {held, f"{held} 2"} & {name for name, *_ in traces(held)}
        return has_begun and running == wanted and not a.rows("SELECT 1 FROM outbox")

    (group.path / "step.py").write_text(STEP)
    proxy = group.proxy(server)
    a, b = group.add(proxy.url, lease=8), group.add(server.url)
    group.start()
    define(a)
    for held in LINKS:
        a.ask("trigger", job=f"at-{held}", data=json.dumps(DATA))
    until(lambda: all(map(is_settled, LINKS)), "the flows to reach their steps", timeout=90)
    define(b)
    if accident == "kill":
        a.close()
    elif accident == "freeze":
        a.daemon.send_signal(signal.SIGSTOP)
    else:
        proxy.mode = "cut"
    before = {held: len(traces(held)) for held in LINKS}
    try:
        for held in LINKS:
            assert [run.result for run in b.wait_for(f"at-{held}")] == ["61"]
    finally:
        proxy.mode = "open"
        if accident == "freeze":
            a.daemon.send_signal(signal.SIGCONT)
    if accident == "kill":
        a.start()

    for held in LINKS:
        assert [run.result for run in a.wait_for(f"at-{held}")] == ["61"]
        early, late = traces(held)[: before[held]], traces(held)[before[held] :]
        done = {name for name, *_ in early} - {held, f"{held} 2"}
        every = {"list", "each 1", "each 2", "each 3", "side", "sum", "tidy"}
        assert Counter((name, host) for name, host, *_ in late) == {
            (name, "b"): 1 for name in every - done
        }
        assert len({flow for _, _, flow, _ in early + late}) == 1
        assert late[-1][3] == {"data": DATA, "results": RESULTS}
    until(lambda: not [it for it in server.key_names() if it.startswith(("flow", "inputs"))])
